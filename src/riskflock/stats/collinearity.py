"""Collinearity diagnostics for a matrix of predictors, shape (n_rows, n_columns)."""

import numpy as np

MAX_CORRELATION = 0.8
MAX_INFLATION = 10.0
DIAGONAL_OFFSET = 1e-10  # Makes a singular correlation matrix invertible.


def compute_inflation_factors(X: np.ndarray) -> np.ndarray:
    """Return each column's VIF, 1 / (1 - R^2), which is about 1e10 under exact collinearity."""
    correlations = _compute_correlations(X)
    return np.linalg.inv(correlations + DIAGONAL_OFFSET * np.eye(len(correlations))).diagonal()


def find_correlated_pairs(X: np.ndarray, limit: float = MAX_CORRELATION) -> np.ndarray:
    """Return the index pairs of columns with Pearson |r| >= `limit`, shape (n_pairs, 2)."""
    is_correlated = np.abs(_compute_correlations(X)) >= limit
    return np.argwhere(np.triu(is_correlated, k=1))


def _compute_correlations(X: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.corrcoef(X, rowvar=False))
