"""Validation designs. No split has one patient's rows in both its training and its test set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError
from riskflock.evaluation.optimism import MIN_OPTIMISM_RESAMPLES
from riskflock.model_selection.settings import ValidationSettings
from riskflock.model_selection.temporal import (
    has_patients_in_both_periods,
    iter_temporal_splits,
    select_latest_rows,
)
from riskflock.stats.splits import assign_folds, select_holdout
from riskflock.utils.formatting import format_count, quote_value

DEFAULT_TEMPORAL_HOLDOUT_FRACTION = 0.3
MAX_SITES = 100
MIN_SAMPLED_PATIENTS_PER_CLASS = 100
MIN_PATIENTS_PER_CLASS = 2  # in a training set, and among the held-out rows of a repeat

# The first element of a seed's key selects an independent random stream for each kind of fit.
ALL_ROWS_STREAM = 0
OUTER_FOLD_STREAM = 1
BOOTSTRAP_STREAM = 2


@dataclass(frozen=True)
class Fold:
    """One split: `train` and `test` are row indices into the cohort.

    If `is_resampled`, `train` is bootstrap sample `number` and `test` is every row. Sample 0 is
    the original cohort.
    """

    repeat: int
    number: int
    train: np.ndarray
    test: np.ndarray
    is_resampled: bool = False

    @property
    def spawn_key(self) -> tuple[int, ...]:
        """The `SeedSequence` key of this fit. Bootstrap sample 0 has the final model's key."""
        if not self.is_resampled:
            return (OUTER_FOLD_STREAM, self.repeat, self.number)
        if self.number == 0:
            return (ALL_ROWS_STREAM,)
        return (BOOTSTRAP_STREAM, self.number)

    def select_training_rows(self, cohort: Cohort) -> Cohort:
        """Return the training rows of `cohort`.

        Bootstrap copies of a row form one group, so that no inner split separates them.
        """
        training = cohort.select_rows(self.train)
        if self.is_resampled and self.number > 0 and training.groups is None:
            return replace(training, groups=self.train)
        return training


def describe_design(cohort: Cohort, settings: ValidationSettings) -> str:
    """Return a phrase for the validation design, such as "5 folds, grouped"."""
    if cohort.sites is not None:
        return f"leaving out each of {len(np.unique(cohort.sites))} sites"
    if cohort.times is not None:
        fraction = _get_temporal_fraction(settings)
        phrase = f"holding out the latest {fraction:.0%}"
        is_late = select_latest_rows(cohort.times, fraction) if np.ptp(cohort.times) else None
        if is_late is not None and has_patients_in_both_periods(cohort.patients, is_late):
            phrase += f", in {settings.folds} folds of patients"
        return phrase
    if settings.holdout:
        parts = [f"a {settings.holdout:.0%} hold-out"]
    else:
        parts = [f"{settings.folds} folds"]
    if cohort.groups is not None:
        parts.append("grouped")
    repeat_count = settings.resolve_repeat_count(cohort)
    if repeat_count > 1:
        parts.append(f"{repeat_count} repeats")
    return ", ".join(parts)


def make_outer_folds(
    cohort: Cohort, settings: ValidationSettings, inner_fold_count: int, seed: int
) -> list[Fold]:
    """Return the outer folds of every repeat, which all models share.

    Raise `RiskflockError` if a class has too few patients for the design, or for
    `inner_fold_count` folds within a training set.
    """
    is_deterministic = cohort.sites is not None or cohort.times is not None
    repeat_count = settings.resolve_repeat_count(cohort)
    if is_deterministic and repeat_count > 1:
        raise RiskflockError(
            f"validation.repeats: must be 1 with table.site or table.time, but is {repeat_count}."
        )
    if cohort.sites is not None and settings.holdout:
        raise RiskflockError("validation.holdout: cannot be combined with table.site.")
    if 0 < settings.bootstrap < MIN_OPTIMISM_RESAMPLES:
        raise RiskflockError(
            f"validation.bootstrap: must be 0 or at least {MIN_OPTIMISM_RESAMPLES}, but is "
            f"{settings.bootstrap}. An optimism correction from fewer resamples is dominated by "
            "sampling error; 200 is usual."
        )
    min_count = settings.folds
    if is_deterministic or settings.holdout:
        min_count = 2 * MIN_PATIENTS_PER_CLASS
    design = describe_design(cohort, settings)
    _check_patient_counts(cohort, slice(None), min_count, "The table", design)

    folds = [
        fold
        for repeat in range(repeat_count)
        for fold in _make_repeat_folds(cohort, settings, repeat, seed)
    ]
    if not cohort.schema.outcome.is_multilabel:  # a rare label may be absent from a split
        min_count = max(inner_fold_count, MIN_PATIENTS_PER_CLASS)
        for fold in folds:
            _check_patient_counts(
                cohort, fold.train, min_count, "A training set", "tuning and fitting"
            )
    for repeat in range(repeat_count):
        held_out = np.concatenate([fold.test for fold in folds if fold.repeat == repeat])
        _check_patient_counts(
            cohort, held_out, MIN_PATIENTS_PER_CLASS, "The held-out set", "computing metrics"
        )
    return folds


def make_inner_folds(cohort: Cohort, fold_count: int, seed: int) -> list[Fold]:
    """Return `fold_count` stratified folds of the patients in `cohort`."""
    test_masks = _iter_stratified_masks(cohort, fold_count, seed)
    return [_build_fold(cohort, 0, number, mask) for number, mask in enumerate(test_masks)]


def make_bootstrap_folds(cohort: Cohort, sample_count: int, seed: int) -> list[Fold]:
    """Return a fold of all rows, then `sample_count` stratified bootstrap samples of patients.

    The list is empty if `sample_count` is 0.
    """
    if not sample_count:
        return []
    patient_indices, strata = _assign_strata(cohort)
    rng = np.random.default_rng([seed, BOOTSTRAP_STREAM])
    row_indices = np.arange(len(patient_indices))
    patients_by_stratum = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    folds = [Fold(0, 0, row_indices, row_indices, is_resampled=True)]
    for number in range(1, sample_count + 1):
        sampled_patients = np.concatenate(
            [rng.choice(patients, len(patients)) for patients in patients_by_stratum]
        )
        copy_counts = np.bincount(sampled_patients, minlength=len(strata))[patient_indices]
        train_indices = np.repeat(row_indices, copy_counts)
        folds.append(Fold(0, number, train_indices, row_indices, is_resampled=True))
    return folds


def sample_patients(cohort: Cohort, row_count: int | None, seed: int) -> Cohort:
    """Return a stratified sample of whole patients with about `row_count` rows, or all if None.

    The sample is enlarged to keep `MIN_SAMPLED_PATIENTS_PER_CLASS` patients in the rarest class.
    """
    if row_count is None or len(cohort.y) <= row_count:
        return cohort
    patient_indices, strata = _assign_strata(cohort)
    min_class_size = len(strata)
    if cohort.schema.outcome.is_classification:
        min_class_size = int(np.unique_counts(strata).counts.min())
    fraction = max(row_count / len(cohort.y), MIN_SAMPLED_PATIENTS_PER_CLASS / min_class_size)
    if fraction >= 1:
        return cohort
    return cohort.select_rows(select_holdout(strata, fraction, seed)[patient_indices])


def _get_temporal_fraction(settings: ValidationSettings) -> float:
    return settings.holdout or DEFAULT_TEMPORAL_HOLDOUT_FRACTION


def _make_repeat_folds(
    cohort: Cohort, settings: ValidationSettings, repeat: int, study_seed: int
) -> list[Fold]:
    seed = int(np.random.SeedSequence([study_seed, repeat]).generate_state(1)[0])
    if cohort.sites is None and cohort.times is not None:
        is_late = select_latest_rows(cohort.times, _get_temporal_fraction(settings))
        splits = iter_temporal_splits(*_assign_strata(cohort), is_late, settings.folds, seed)
        return [
            Fold(repeat, number, np.flatnonzero(train_mask), np.flatnonzero(test_mask))
            for number, (train_mask, test_mask) in enumerate(splits)
        ]
    test_masks = _iter_test_masks(cohort, settings, seed)
    return [_build_fold(cohort, repeat, number, mask) for number, mask in enumerate(test_masks)]


def _iter_test_masks(
    cohort: Cohort, settings: ValidationSettings, seed: int
) -> Iterator[np.ndarray]:
    """Yield a mask of the held-out rows for each split of one repeat."""
    if cohort.sites is not None:
        sites = np.unique(cohort.sites)
        if not 2 <= len(sites) <= MAX_SITES:
            raise RiskflockError(
                f"table.site must have 2 to {MAX_SITES} distinct values, but has {len(sites)}."
            )
        yield from (cohort.sites == site for site in sites)
    elif settings.holdout:
        patient_indices, strata = _assign_strata(cohort)
        yield select_holdout(strata, settings.holdout, seed)[patient_indices]
    else:
        yield from _iter_stratified_masks(cohort, settings.folds, seed)


def _iter_stratified_masks(cohort: Cohort, fold_count: int, seed: int) -> Iterator[np.ndarray]:
    patient_indices, strata = _assign_strata(cohort)
    if len(strata) < fold_count:
        raise RiskflockError(
            f"Cannot split {format_count(len(strata), 'patient')} into {fold_count} folds."
        )
    fold_numbers = assign_folds(strata, fold_count, seed)[patient_indices]
    return (fold_numbers == number for number in range(fold_count))


def _assign_strata(cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's patient index, and each patient's stratum."""
    return cohort.schema.outcome.assign_strata(cohort.y, cohort.groups)


def _build_fold(cohort: Cohort, repeat: int, number: int, test_mask: np.ndarray) -> Fold:
    """Return a fold whose training set excludes every patient with a row in `test_mask`."""
    excluded_mask = test_mask
    if cohort.groups is not None:
        excluded_mask = np.isin(cohort.groups, cohort.groups[test_mask])
    return Fold(repeat, number, np.flatnonzero(~excluded_mask), np.flatnonzero(test_mask))


def _check_patient_counts(
    cohort: Cohort, row_indices: np.ndarray | slice, min_count: int, subject: str, purpose: str
) -> None:
    """Require `min_count` patients in each class of the selected rows, and twice that in total.

    `subject` names the rows in the error message, and `purpose` what they are too few for.
    """
    outcome = cohort.schema.outcome
    y = cohort.y[row_indices].reshape(-1, len(outcome.columns))

    def check_count(row_mask: np.ndarray, qualifier: str, required_count: int) -> None:
        if cohort.groups is None:
            patient_count = int(np.count_nonzero(row_mask))
        else:
            patient_count = len(pd.unique(cohort.groups[row_indices][row_mask]))
        if patient_count < required_count:
            raise RiskflockError(
                f"{subject} has {format_count(patient_count, 'patient')}{qualifier}: too few for "
                f"{purpose} (at least {required_count}). Merge rare classes, or reduce "
                "validation.folds or tuning.inner_folds."
            )

    for name, classes, codes in zip(outcome.columns, outcome.classes, y.T, strict=False):
        for code, label in enumerate(classes):
            qualifier = f" with {quote_value(name)} = {quote_value(label)}"
            check_count(codes == code, qualifier, min_count)
    check_count(np.ones(len(y), bool), "", 2 * min_count)
