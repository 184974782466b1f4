"""Rendering of results as figures, tables and HTML.

The output contains only aggregates, because it is copied into MLflow.
"""
