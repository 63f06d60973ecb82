"""How a holder is stopped for good, and what else that does."""
