"""A simulated cluster behind the real analysis and exporter."""
