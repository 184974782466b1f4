"""Folds, hyperparameter tuning, nested cross-validation and the executors that run it."""
