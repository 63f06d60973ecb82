"""The source of the JSON files beside it. Run: python3 dev.py generate"""
