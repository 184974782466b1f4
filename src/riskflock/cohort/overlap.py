"""Estimation, from values alone, of the patients that two cohorts share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from riskflock.cohort.cohort import Cohort
from riskflock.cohort.patients import find_duplicate_rows

SIGNIFICANCE_LEVEL = 0.001
MAX_CONCLUSIVE_MATCH_RATE = 0.5
# Up to the larger of these, matching rows can be excluded, and the others count as independent.
MAX_EXCLUDED_ROWS = 2
MAX_EXCLUDED_FRACTION = 0.01
# A near match is closer to one training patient than all but this fraction of training patients.
NEAR_MATCH_RATE = 0.02
MAX_SAMPLED_PATIENTS = 1000
MAX_DISTANCE_CELLS = 4_000_000
# A squared distance up to this is rounding error.
DISTANCE_TOLERANCE = 1e-9
MIN_NEIGHBOR_PATIENTS = 3


class Overlap(NamedTuple):
    """What an external cohort's values have in common with a training cohort's.

    Attributes
    ----------
    duplicate_mask : the external rows that equal a training row in values too unusual for chance.
    excess_count : the number of rows by which exact or near matches exceed chance, or 0 if the
        excess is not significant.
    is_conclusive : false if at least half of the training patients are equal in every column to
        another patient.
    """

    duplicate_mask: np.ndarray
    excess_count: int
    is_conclusive: bool


def estimate_overlap(external: Cohort, training: Cohort) -> Overlap:
    """Compare the rows of `external` with those of `training`, which has the same schema."""
    row_count = len(external.y)
    duplicate_codes = find_duplicate_rows(np.concatenate([external.X, training.X]))
    external_codes, training_codes = np.split(duplicate_codes, [row_count])
    duplicate_mask = (external_codes >= 0) & np.isin(external_codes, training_codes)

    match_mask, chance_mask = _match_rows(
        np.column_stack([external.X, external.y]),
        np.column_stack([training.X, training.y]),
        training.patients,
    )
    excess_fractions = [
        _estimate_excess_fraction(match_mask, chance_mask),
        _estimate_near_match_fraction(external, training),
    ]
    # With a longer follow-up, a training patient has the same predictors and another outcome.
    predictor_mask, predictor_chance_mask = _match_rows(external.X, training.X, training.patients)
    if _is_conclusive(predictor_chance_mask):
        excess_fractions.append(_estimate_excess_fraction(predictor_mask, predictor_chance_mask))
    excess_count = round(max(excess_fractions) * row_count)
    return Overlap(duplicate_mask, excess_count, _is_conclusive(chance_mask))


def count_overlapping_rows(match_mask: np.ndarray, excess_count: int) -> int:
    """Return the estimated number of training patients' rows, or 0 if the cohort is independent.

    It is independent, once the rows in `match_mask` are excluded, if they are few and there is no
    `excess_count`.
    """
    row_count = len(match_mask)
    match_count = int(match_mask.sum())
    max_excluded_count = max(MAX_EXCLUDED_ROWS, MAX_EXCLUDED_FRACTION * row_count)
    if not excess_count and match_count <= min(max_excluded_count, row_count - 1):
        return 0
    return min(max(match_count, excess_count), row_count)


def _match_rows(
    external_rows: np.ndarray, training_rows: np.ndarray, training_patients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which external rows equal a training row, and which training rows equal another's.

    A new patient matches about as often as a training patient matches another (Good-Turing).
    """
    training_hashes = _hash_rows(training_rows)
    patient_rows = pd.DataFrame({"hash": training_hashes, "patient": training_patients})
    chance_mask = patient_rows.drop_duplicates()["hash"].duplicated(keep=False).to_numpy()
    return np.isin(_hash_rows(external_rows), training_hashes), chance_mask


def _is_conclusive(chance_mask: np.ndarray) -> bool:
    return bool(chance_mask.mean() < MAX_CONCLUSIVE_MATCH_RATE)


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(rows + 0.0)  # adding 0 turns -0 into 0
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _estimate_excess_fraction(match_mask: np.ndarray, chance_mask: np.ndarray) -> float:
    """Return the fraction of `match_mask` that the rate in `chance_mask` does not explain.

    It is 0 unless Fisher's exact test finds the two rates different.
    """
    match_count = match_mask.sum()
    total_count = len(match_mask) + len(chance_mask)
    total_match_count = match_count + chance_mask.sum()
    p_value = hypergeom.sf(match_count - 1, total_count, total_match_count, len(match_mask))
    if p_value >= SIGNIFICANCE_LEVEL:
        return 0.0
    return float((match_mask.mean() - chance_mask.mean()) / (1 - chance_mask.mean()))


def _estimate_near_match_fraction(external: Cohort, training: Cohort) -> float:
    """Return the fraction of external patients that appear to be other visits of training patients.

    Such a visit is much closer to one training patient than to the next. The ratio of those two
    distances depends little on the density of rows, so drift does not produce near matches.
    """
    if training.patient_count < MIN_NEIGHBOR_PATIENTS:
        return 0.0
    training_points = _standardize_predictors(training.X, training)
    own_indices = _sample_patient_rows(training)
    chance_ratios = _compute_distance_ratios(
        training_points[own_indices], training.patients[own_indices], training_points, training
    )
    external_points = _standardize_predictors(external.X[_sample_patient_rows(external)], training)
    no_patients = np.full(len(external_points), -1)
    ratios = _compute_distance_ratios(external_points, no_patients, training_points, training)
    cutoff = np.quantile(chance_ratios, NEAR_MATCH_RATE, method="higher")
    return _estimate_excess_fraction(ratios < cutoff, chance_ratios <= cutoff)


def _sample_patient_rows(cohort: Cohort) -> np.ndarray:
    """Return the index of one row for each of at most `MAX_SAMPLED_PATIENTS` patients."""
    row_indices = np.unique(cohort.patients, return_index=True)[1]
    return np.random.default_rng(0).permutation(row_indices)[:MAX_SAMPLED_PATIENTS]


def _standardize_predictors(X: np.ndarray, training: Cohort) -> np.ndarray:
    """Return `X` in the standard deviations of `training`, with 0 for a missing value."""
    training_frame = pd.DataFrame(training.X)
    standard_deviations = training_frame.std().replace(0, 1).to_numpy()
    return np.nan_to_num((X - training_frame.mean().to_numpy()) / standard_deviations)


def _compute_distance_ratios(
    points: np.ndarray, own_patients: np.ndarray, training_points: np.ndarray, training: Cohort
) -> np.ndarray:
    """Return each point's squared distance to the nearest training patient, over that to the next.

    The rows of a point's own patient are skipped. An exact match, which is counted elsewhere, has
    the ratio 1.
    """
    training_patients = training.patients
    training_norms = np.square(training_points).sum(axis=1)
    batch_size = max(1, MAX_DISTANCE_CELLS // len(training_points))
    ratios = []
    for start in range(0, len(points), batch_size):
        batch = points[start : start + batch_size]
        distances = training_norms - 2 * batch @ training_points.T
        distances += np.square(batch).sum(axis=1, keepdims=True)
        distances[own_patients[start : start + batch_size, None] == training_patients] = np.inf
        nearest = distances.min(axis=1)
        nearest_patients = training_patients[distances.argmin(axis=1)]
        distances[nearest_patients[:, None] == training_patients] = np.inf
        second_nearest = distances.min(axis=1).clip(DISTANCE_TOLERANCE)
        ratios.append(np.where(nearest > DISTANCE_TOLERANCE, nearest / second_nearest, 1))
    return np.concatenate(ratios)
