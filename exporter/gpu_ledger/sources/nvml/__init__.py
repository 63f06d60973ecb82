"""NVIDIA cards, read through NVML in a helper process."""
