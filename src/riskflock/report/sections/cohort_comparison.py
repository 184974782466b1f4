"""The development and validation cohorts side by side, from the aggregates stored with a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from typing import Self

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.evaluation.formatting import format_decimal
from riskflock.evaluation.results import EvaluationResult
from riskflock.inference.document import ModelDocument
from riskflock.inference.levels import is_withheld_level
from riskflock.inference.schema import Predictor
from riskflock.report.data import SourceTable
from riskflock.report.document import ReportTable
from riskflock.report.sections.characteristics import MAX_PREDICTORS
from riskflock.stats.effect_sizes import compute_count_difference, compute_moment_difference
from riskflock.stats.profile import MIN_SUMMARY_COUNT, Profile
from riskflock.stats.summaries import (
    MAX_REPORTED_LEVELS,
    MIN_LEVEL_PATIENTS,
    Moments,
    count_patients,
    format_count_share,
    format_moments,
)

COLUMNS = ("Characteristic", "Development", "Validation", "SMD")
NOTE = (
    "Values are mean ± SD, or number (percentage of non-missing values; for missing values, of all "
    "rows). They describe rows, not patients. SMD is the absolute standardised difference between "
    "the cohorts; above 0.1, it is usually taken as an imbalance."
)

type Rows = list[list[str]]


@dataclass(frozen=True)
class DevelopmentCohort:
    """The stored aggregates of the `row_count` rows on which a model was developed.

    Attributes
    ----------
    predictors : in the order of the model's schema.
    outcomes : by score name; empty if the study did not record them.
    """

    row_count: int
    predictors: Sequence[Profile]
    outcomes: Mapping[str, Moments]

    @classmethod
    def from_stored(cls, document: ModelDocument, evaluation: EvaluationResult | None) -> Self:
        """Read the aggregates of a registered model, and of the `evaluation` stored with it."""
        profiles = [Profile.model_validate(values) for values in document.training["predictors"]]
        outcomes = evaluation.training_outcomes if evaluation else {}
        return cls(document.training["rows"], profiles, outcomes)


def build_cohort_comparison_table(
    development: DevelopmentCohort, source: SourceTable
) -> ReportTable:
    """Return the outcome and the predictors in both cohorts, in the order of `source`'s file."""
    cohort = source.cohort
    rows = [["Rows", f"{development.row_count:,}", f"{len(cohort.y):,}"]]
    rows += _build_outcome_rows(development, cohort)
    for index in source.list_predictor_indices()[:MAX_PREDICTORS]:
        rows += _build_predictor_rows(
            cohort.schema.predictors[index],
            development.predictors[index],
            development.row_count,
            cohort.X[:, index],
            cohort.patients,
        )
    note = NOTE
    omitted_count = cohort.X.shape[1] - MAX_PREDICTORS
    if omitted_count > 0:
        note += f" Further predictors not shown: {omitted_count:,}."
    return ReportTable(
        "Cohorts",
        "Characteristics of the development and validation cohorts.",
        COLUMNS,
        [row + [""] * (len(COLUMNS) - len(row)) for row in rows],
        note,
        navigation_label="Development and validation",
        checklist_items=("20c",),
    )


def _build_outcome_rows(development: DevelopmentCohort, cohort: Cohort) -> Rows:
    outcome = cohort.schema.outcome
    rows = []
    for name, values in zip(outcome.score_names, cohort.targets.T, strict=True):
        label = f"Outcome: {name}"
        stored = development.outcomes.get(name)
        if not outcome.is_classification:
            moments = Moments.from_values(values)
            cells = ["not recorded", format_moments(moments)]
            if stored:
                cells = _format_moment_cells(stored, moments)
        elif stored:
            counts = _count_zeros_and_ones(stored.mean, development.row_count)
            pair = np.array([counts, _count_zeros_and_ones(values.mean(), len(values))])
            cells = [*_format_count_cells(pair, 1), _format_count_difference(pair)]
        else:
            cells = ["not recorded", format_count_share(int(values.sum()), len(values))]
        rows.append([label, *cells])
    return rows


def _build_predictor_rows(
    predictor: Predictor,
    profile: Profile,
    development_row_count: int,
    values: np.ndarray,
    patients: np.ndarray,
) -> Rows:
    """Return the rows of `predictor`, which has `values` in the validation cohort."""
    *bin_counts, missing_count = (round(p * development_row_count) for p in profile.proportions)
    value_count = development_row_count - missing_count
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    present_patients = patients[is_present]
    if predictor.level_names:
        rows = _build_level_rows(
            predictor.name, predictor.level_names, bin_counts, present_values, present_patients
        )
    elif _is_indicator(profile, value_count) and np.isin(present_values, (0, 1)).all():
        counts = _count_zeros_and_ones(profile.mean or 0, value_count)
        rows = _build_level_rows(
            predictor.name, ["0", "1"], counts, present_values, present_patients
        )
    else:
        rows = [[predictor.name, *_summarize_numbers(profile, present_values, present_patients)]]
    if missing_count or not is_present.all():
        rows.append(
            [
                "    missing",
                format_count_share(missing_count, development_row_count),
                format_count_share(len(values) - len(present_values), len(values)),
            ]
        )
    return rows


def _is_indicator(profile: Profile, value_count: int) -> bool:
    """Return whether all `value_count` values were 0 or 1: within [0, 1], and E[x²] = E[x]."""
    if profile.mean is None or profile.sd is None or (profile.low, profile.high) != (0, 1):
        return False
    variance = profile.sd**2 * (value_count - 1) / value_count
    return isclose(variance, profile.mean * (1 - profile.mean))


def _count_zeros_and_ones(mean: float, value_count: int) -> list[int]:
    one_count = round(mean * value_count)
    return [value_count - one_count, one_count]


def _summarize_numbers(profile: Profile, values: np.ndarray, patients: np.ndarray) -> list[str]:
    """Return the cells of a numeric predictor. `values` has no NaN."""
    stored = None
    if profile.mean is not None and profile.sd is not None:
        stored = Moments(profile.mean, profile.sd)
    stored_cell = format_moments(stored) if stored else "too few"
    if len(np.unique(patients)) < MIN_SUMMARY_COUNT:
        return [stored_cell, "too few"]
    # The mean would disclose the values of the few patients who differ from the median.
    if 0 < count_patients(values != np.median(values), patients) < MIN_LEVEL_PATIENTS:
        return [stored_cell, "near-constant"]
    moments = Moments.from_values(values)
    if stored is None:
        return [stored_cell, format_moments(moments)]
    return _format_moment_cells(stored, moments)


def _format_moment_cells(development: Moments, validation: Moments) -> list[str]:
    difference = format_decimal(compute_moment_difference(development, validation), 2)
    return [format_moments(development), format_moments(validation), difference]


def _build_level_rows(
    name: str,
    level_names: Sequence[str],
    development_counts: Sequence[int],
    codes: np.ndarray,
    patients: np.ndarray,
) -> Rows:
    """Return the rows of a category. `codes` index `level_names` in the validation cohort."""
    if min(sum(development_counts), len(np.unique(patients))) < MIN_SUMMARY_COUNT:
        return [[name, "too few", "too few"]]
    level_counts = np.array(
        [development_counts, np.bincount(codes.astype(int), minlength=len(level_names))]
    )
    groups = _group_levels(level_names, level_counts, codes, patients)
    if len(groups) < 2:
        return [[name, "near-constant in a cohort"]]
    counts = np.column_stack([level_counts[:, group].sum(axis=1) for group in groups.values()])
    difference = _format_count_difference(counts)
    if list(groups) == ["0", "1"]:
        return [[f"{name} = 1", *_format_count_cells(counts, 1), difference]]
    rows = [[name, "", "", difference]]
    for index, label in enumerate(groups):
        rows.append([f"    {label}", *_format_count_cells(counts, index)])
    return rows


def _group_levels(
    level_names: Sequence[str], level_counts: np.ndarray, codes: np.ndarray, patients: np.ndarray
) -> dict[str, list[int]]:
    """Return the codes of each row by its label, so that none has one or two patients in a cohort.

    `level_counts` has shape (2, n_levels). Rare levels are pooled, and the least frequent of the
    others join them until the pool is large enough.
    """

    def is_disclosive(group: list[int]) -> bool:
        counts = level_counts[0, group].sum(), count_patients(np.isin(codes, group), patients)
        return any(0 < count < MIN_LEVEL_PATIENTS for count in counts)

    by_frequency = np.argsort(-level_counts.sum(axis=0), kind="stable").tolist()
    occupied = [code for code in by_frequency if level_counts[:, code].any()]
    shown = [
        code
        for code in occupied[:MAX_REPORTED_LEVELS]
        if not is_withheld_level(level_names[code]) and not is_disclosive([code])
    ]
    pooled = [code for code in occupied if code not in shown]
    while shown and is_disclosive(pooled):
        pooled.append(shown.pop())
    groups = {level_names[code]: [code] for code in sorted(shown)}
    if pooled:
        groups["(other levels)"] = pooled
    return groups


def _format_count_cells(counts: np.ndarray, index: int) -> list[str]:
    """Return each cohort's cell for the level at `index`. `counts` has shape (2, n_levels)."""
    return [format_count_share(row[index], row.sum()) for row in counts]


def _format_count_difference(counts: np.ndarray) -> str:
    return format_decimal(compute_count_difference(*counts), 2)
