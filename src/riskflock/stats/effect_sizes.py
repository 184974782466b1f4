"""Absolute standardised differences between two groups, as in R's tableone."""

import numpy as np

from riskflock.stats.summaries import Moments


def compute_standardized_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the difference in means over the root mean variance. Neither array contains NaN."""
    return compute_moment_difference(Moments.from_values(first), Moments.from_values(second))


def compute_moment_difference(first: Moments, second: Moments) -> float:
    """Return the standardised difference of two groups from their means and SDs."""
    pooled_variance = (np.square(first.sd) + np.square(second.sd)) / 2
    with np.errstate(all="ignore"):
        return float(abs(first.mean - second.mean) / np.sqrt(pooled_variance))


def compute_categorical_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the standardised difference between two arrays of a category's codes."""
    levels = np.union1d(first, second)
    counts = [(codes[:, None] == levels).sum(axis=0) for codes in (first, second)]
    return compute_count_difference(*counts)


def compute_count_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Mahalanobis distance between two groups' proportions, from each level's counts.

    This is Yang and Dalton's (2012) difference. It is infinite if the groups share no level.
    """
    if not np.minimum(first, second).any():
        return np.inf
    proportions = [counts[1:] / counts.sum() for counts in (first, second)]
    covariance = sum(np.diag(shares) - np.outer(shares, shares) for shares in proportions) / 2
    difference = proportions[0] - proportions[1]
    return float(np.sqrt(difference @ np.linalg.pinv(covariance) @ difference))
