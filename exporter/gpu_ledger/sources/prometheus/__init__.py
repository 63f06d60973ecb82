"""What the agents saw, read back from Prometheus."""
