"""GPU Ledger: who waits for a GPU, why, and who holds one without using it."""

__version__ = "0.3.0"
