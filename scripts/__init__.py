"""Tools for developing the project. They are not installed with it."""
