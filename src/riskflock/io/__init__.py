"""Readers that turn a file into a typed table, and the CSV writer."""
