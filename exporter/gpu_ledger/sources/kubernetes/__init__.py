"""Nodes and pods from the API server."""
