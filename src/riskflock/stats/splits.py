"""Stratified assignment of patients to folds and holdout sets."""

import numpy as np
import pandas as pd


def assign_deciles(values: np.ndarray) -> np.ndarray:
    """Return the decile, 0 to 9, of each of `values`. Ties are broken by position."""
    ranks = values.argsort(kind="stable").argsort()
    return ranks * 10 // len(values)


def assign_patient_strata(
    y: np.ndarray, groups: np.ndarray | None, continuous: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's patient index, (n_rows,), and each patient's stratum, (n_patients,).

    A patient's outcome is the maximum of `y` over the rows with that value of `groups`. The stratum
    is its decile if `continuous`, otherwise its class or its rarest label.
    """
    outcomes = y.reshape(len(y), -1)
    patient_indices = np.arange(len(y))
    if groups is not None:
        _, patient_indices = np.unique(groups, return_inverse=True)
        outcomes = pd.DataFrame(outcomes).groupby(patient_indices).max().to_numpy()
    if continuous:
        return patient_indices, assign_deciles(outcomes[:, 0])
    n_labels = outcomes.shape[1]
    if n_labels == 1:
        return patient_indices, outcomes[:, 0]
    # The rarest label is the one most likely to be absent from a fold.
    labels_by_rarity = outcomes[:, outcomes.sum(axis=0).argsort(kind="stable")]
    has_label = labels_by_rarity.any(axis=1)
    return patient_indices, np.where(has_label, labels_by_rarity.argmax(axis=1), n_labels)


def shuffle_within_strata(strata: np.ndarray, seed: int) -> np.ndarray:
    """Return the patient indices sorted by `strata`, in random order within each stratum."""
    order = np.random.default_rng(seed).permutation(len(strata))
    return order[strata.astype(np.int16)[order].argsort(kind="stable")]


def assign_folds(strata: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Return each patient's fold index. StratifiedGroupKFold takes minutes on a large cohort."""
    folds = np.empty(len(strata), np.int32)
    folds[shuffle_within_strata(strata, seed)] = np.arange(len(strata), dtype=np.int32) % n_folds
    return folds


def select_holdout(strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return a boolean mask, (n_patients,), that selects `fraction` of each of the `strata`."""
    cumulative_counts = np.round(np.arange(len(strata) + 1) * fraction)
    is_selected = np.empty(len(strata), bool)
    is_selected[shuffle_within_strata(strata, seed)] = np.diff(cumulative_counts) > 0
    return is_selected


def make_patient_folds(
    strata: np.ndarray, groups: np.ndarray | None, n_folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return (train, test) row indices for at most `n_folds` folds that never split a patient.

    `strata` and the patient identifiers `groups` have shape (n_rows,).
    """
    patient_ids = np.arange(len(strata)) if groups is None else groups
    _, first_rows, patient_indices = np.unique(patient_ids, return_index=True, return_inverse=True)
    row_folds = assign_folds(strata[first_rows], n_folds, seed)[patient_indices]
    return [
        (np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold))
        for fold in np.unique(row_folds)
    ]
