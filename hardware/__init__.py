"""The hardware check: python3 dev.py hardware"""
