"""Statistical routines on NumPy arrays, independent of models and reports."""
