"""Scoring over HTTP, and through MLflow's pyfunc interface."""
