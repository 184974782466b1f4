"""Temporal validation: train on the earlier rows, and evaluate on the later rows."""

from collections.abc import Iterator

import numpy as np

from riskflock.errors import RiskflockError
from riskflock.stats.splits import assign_folds


def select_latest_rows(times: np.ndarray, fraction: float) -> np.ndarray:
    """Return a mask of the latest rows, as close to `fraction` as tied `times` allow."""
    unique_times, row_counts = np.unique(times, return_counts=True)
    if len(unique_times) < 2:
        raise RiskflockError("table.time has the same value in every row.")
    later_fractions = 1 - row_counts.cumsum()[:-1] / row_counts.sum()
    return times > unique_times[np.abs(later_fractions - fraction).argmin()]


def has_patients_in_both_periods(patients: np.ndarray, is_late: np.ndarray) -> bool:
    """Return whether any patient has rows both inside and outside the mask `is_late`."""
    return bool(np.isin(patients[is_late], patients[~is_late]).any())


def iter_temporal_splits(
    patient_indices: np.ndarray, strata: np.ndarray, is_late: np.ndarray, fold_count: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield masks of the training and the test rows. Each row of `is_late` is tested once.

    `patient_indices` and `is_late` have shape (n_rows,), and `strata` has shape (n_patients,).
    If a patient has rows in both periods, all patients are divided at random into `fold_count`
    folds. A fold's later rows are predicted from the earlier rows of the other folds. Removing
    only the patients with later rows would train on those who died or left, a biased sample.
    """
    if not has_patients_in_both_periods(patient_indices, is_late):
        yield ~is_late, is_late
        return
    has_late_rows = np.bincount(patient_indices, is_late) > 0
    period_strata = strata + has_late_rows * (strata.max() + 1)
    fold_numbers = assign_folds(period_strata, fold_count, seed)[patient_indices]
    for number in np.unique(fold_numbers[is_late]):
        in_fold = fold_numbers == number
        yield ~is_late & ~in_fold, is_late & in_fold
