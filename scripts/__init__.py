"""Tools for developing the project. They are not installed with it."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
