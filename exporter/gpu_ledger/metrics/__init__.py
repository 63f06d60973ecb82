"""The metric catalogue, and analysis results as samples of it."""
