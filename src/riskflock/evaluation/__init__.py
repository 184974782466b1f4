"""Estimates, comparisons and the promotion gate, computed from models' predictions."""
