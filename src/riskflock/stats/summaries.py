"""Descriptive statistics for a table of baseline characteristics."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from riskflock.stats.profile import MIN_SUMMARY_COUNT

MAX_REPORTED_LEVELS = 10
MIN_LEVEL_PATIENTS = 3  # A value with fewer patients could identify them.


class Moments(NamedTuple):
    """A variable's mean and sample standard deviation."""

    mean: float
    sd: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Return the moments of `values`, which contain no NaN."""
        return cls(float(values.mean()), float(values.std(ddof=1)))


def format_quartiles(values: np.ndarray) -> str:
    """Format the non-missing `values` as "median (Q1 to Q3)", to four significant digits."""
    non_missing = values[~np.isnan(values)]
    if len(non_missing) < MIN_SUMMARY_COUNT:
        return "too few"
    quartiles = np.quantile(non_missing, [0.25, 0.5, 0.75])
    lower, median, upper = (float(f"{quartile:.4g}") for quartile in quartiles)
    return f"{median:,g} ({lower:,g} to {upper:,g})"


def format_mean(values: np.ndarray) -> str:
    """Format `values`, which contain no NaN, as "mean ± SD"."""
    return format_moments(Moments.from_values(values))


def format_moments(moments: Moments) -> str:
    """Format `moments` as "mean ± SD", to four and three significant digits."""
    mean = float(f"{moments.mean:.4g}")
    standard_deviation = float(f"{moments.sd:.3g}")
    return f"{mean:,g} ± {standard_deviation:,g}"


def format_proportion(event_mask: np.ndarray, group_mask: np.ndarray) -> str:
    """Format the number of rows of `group_mask` that are in `event_mask`, as in "12 (4.5%)"."""
    count = np.count_nonzero(event_mask & group_mask)
    return format_count_share(int(count), int(np.count_nonzero(group_mask)))


def format_count_share(count: int, group_size: int) -> str:
    """Format `count` with its percentage of `group_size`."""
    return f"{count:,} ({count / (group_size or 1):.1%})"


def count_patients(rows: np.ndarray, patients: np.ndarray) -> int:
    """Return the number of distinct identifiers in `patients[rows]`."""
    return len(np.unique(patients[rows]))


def find_common_values(values: np.ndarray, patients: np.ndarray) -> list[float]:
    """Return the `values` that at least `MIN_LEVEL_PATIENTS` patients have, most frequent first."""
    pairs = pd.DataFrame({"value": values, "patient": patients}).dropna().drop_duplicates()
    counts = pairs["value"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return counts.index[counts >= MIN_LEVEL_PATIENTS].tolist()


def find_common_levels(codes: np.ndarray, patients: np.ndarray) -> list[int]:
    """Return at most `MAX_REPORTED_LEVELS` of the most frequent common `codes`, sorted by code."""
    return sorted(map(int, find_common_values(codes, patients)[:MAX_REPORTED_LEVELS]))
