"""python3 dev.py benchmark. docs/performance.md has the figures and their method."""
