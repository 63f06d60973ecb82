"""Answers for people and for programs: sentences, tables and JSON."""
