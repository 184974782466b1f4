"""The table of participant characteristics. No row of it describes only one or two patients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.evaluation.formatting import format_decimal, format_p_value
from riskflock.inference.schema import Predictor
from riskflock.report.data import SourceTable
from riskflock.report.document import ReportTable
from riskflock.stats.effect_sizes import (
    compute_categorical_difference,
    compute_standardized_difference,
)
from riskflock.stats.profile import MIN_SUMMARY_COUNT
from riskflock.stats.summaries import (
    MIN_LEVEL_PATIENTS,
    count_patients,
    find_common_levels,
    find_common_values,
    format_mean,
    format_proportion,
    format_quartiles,
)
from riskflock.stats.univariate import MEAN_TESTS, compare_groups

MAX_PREDICTORS = 100
# With more classes than this, the table has no column for each class.
MAX_CLASS_COLUMNS = 4
# A number with at most this many distinct values is a code or a score, and is counted by value.
MAX_DISCRETE_VALUES = 6


class Variable(NamedTuple):
    """A predictor as the table shows it. With `labels`, `values` are indices into them, or NaN."""

    name: str
    values: np.ndarray
    labels: Sequence[str] = ()


def build_characteristics_table(source: SourceTable) -> ReportTable:
    """Return each predictor's distribution, overall and by outcome class, in the file's order."""
    cohort = source.cohort
    group_masks = _build_group_masks(cohort)
    masks = list(group_masks.values())
    has_differences = cohort.schema.outcome.has_single_event
    has_tests = has_differences and not cohort.has_visits
    columns = ["Characteristic", *group_masks]
    if has_differences:
        columns.append("SMD")
    if has_tests:
        columns += ["p", "Test"]

    rows = [["Rows", *(f"{mask.sum():,}" for mask in masks)]]
    if len(masks) == 1:
        rows += _build_outcome_rows(cohort)
    for index in source.list_predictor_indices()[:MAX_PREDICTORS]:
        predictor = cohort.schema.predictors[index]
        variable = _build_variable(predictor, cohort.X[:, index], cohort.patients)
        if variable is None:
            has_common_value = find_common_values(cohort.X[:, index], cohort.patients)
            text = "near-constant" if has_common_value else "too few"
            rows.append([predictor.name, *(text for _ in masks)])
            continue
        comparison = None
        if has_tests:
            comparison = compare_groups(variable.values, cohort.y, bool(variable.labels))
        if variable.labels:
            variable_rows = _build_count_rows(variable, masks)
        else:
            is_normal = comparison is not None and comparison.test in MEAN_TESTS
            formatter = format_mean if is_normal else format_quartiles
            variable_rows = [_build_summary_row(variable, masks, cohort.patients, formatter)]
        if has_differences:
            variable_rows[0].append(_format_standardized_difference(variable, cohort))
        if comparison:
            variable_rows[0] += [format_p_value(comparison.p), comparison.test]
        rows += variable_rows
    return ReportTable(
        "Characteristics",
        "Characteristics of the cohort.",
        columns,
        [row + [""] * (len(columns) - len(row)) for row in rows],
        _format_note(cohort, has_tests),
        navigation_label="Baseline table",
        checklist_items=("20b",),
    )


def _build_group_masks(cohort: Cohort) -> dict[str, np.ndarray]:
    """Return the rows that each column of the table describes, by its heading."""
    outcome = cohort.schema.outcome
    masks = {"All": np.ones(len(cohort.y), bool)}
    if outcome.has_exclusive_classes and len(outcome.classes[0]) <= MAX_CLASS_COLUMNS:
        for code, label in enumerate(outcome.classes[0]):
            masks[f"{outcome.columns[0]} = {label}"] = cohort.y == code
    return masks


def _build_outcome_rows(cohort: Cohort) -> list[list[str]]:
    outcome = cohort.schema.outcome
    all_rows = np.ones(len(cohort.y), bool)
    rows = []
    for name, values in zip(outcome.score_names, outcome.expand_targets(cohort.y).T, strict=True):
        if outcome.is_classification:
            summary = format_proportion(values == 1, all_rows)
        else:
            summary = format_quartiles(values)
        rows.append([f"Outcome: {name}", summary])
    return rows


def _build_variable(
    predictor: Predictor, values: np.ndarray, patients: np.ndarray
) -> Variable | None:
    """Return the predictor with its rare levels pooled, or None if it has under two common ones."""
    level_names = predictor.level_names
    codes = values
    if not level_names:
        distinct_values = np.unique(values[~np.isnan(values)])
        if len(distinct_values) > MAX_DISCRETE_VALUES:
            return Variable(predictor.name, values)
        if len(distinct_values) > 2 and len(find_common_values(values, patients)) < 2:
            return Variable(predictor.name, values)  # a measurement that few patients have
        level_names = [f"{value:g}" for value in distinct_values]
        codes = np.where(np.isnan(values), np.nan, distinct_values.searchsorted(values))
    common_codes = find_common_levels(codes, patients)
    if len(common_codes) < 2:
        return None
    level_masks = _merge_rare_levels(level_names, codes, common_codes, patients)
    indices = np.select(list(level_masks.values()), range(len(level_masks)), np.nan)
    return Variable(predictor.name, indices, list(level_masks))


def _merge_rare_levels(
    level_names: Sequence[str], codes: np.ndarray, common_codes: list[int], patients: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the rows of each level that is shown, by its label.

    Rare levels are pooled. If they have too few patients, they join the rarest common level.
    """
    masks = {level_names[code]: codes == code for code in common_codes}
    is_rare = ~np.isnan(codes) & ~np.isin(codes, common_codes)
    if count_patients(is_rare, patients) >= MIN_LEVEL_PATIENTS:
        masks["other levels"] = is_rare
    elif is_rare.any():
        rarest = min(masks, key=lambda level: masks[level].sum())
        masks[f"{rarest}, or a rarer level"] = masks.pop(rarest) | is_rare
    return masks


def _build_count_rows(variable: Variable, group_masks: list[np.ndarray]) -> list[list[str]]:
    masks = [mask & ~np.isnan(variable.values) for mask in group_masks]

    def format_cells(index: int) -> list[str]:
        return [format_proportion(variable.values == index, mask) for mask in masks]

    if variable.labels == ["0", "1"]:
        return [[f"{variable.name} = 1", *format_cells(1)]]
    rows = [[variable.name, *("" for _ in masks)]]
    for index, label in enumerate(variable.labels):
        rows.append([f"    {label}", *format_cells(index)])
    return rows


def _build_summary_row(
    variable: Variable,
    group_masks: list[np.ndarray],
    patients: np.ndarray,
    formatter: Callable[[np.ndarray], str],
) -> list[str]:
    cells = [variable.name]
    for group_mask in group_masks:
        mask = group_mask & ~np.isnan(variable.values)
        is_disclosive = count_patients(mask, patients) < MIN_SUMMARY_COUNT
        cells.append("too few" if is_disclosive else formatter(variable.values[mask]))
    return cells


def _format_standardized_difference(variable: Variable, cohort: Cohort) -> str:
    masks = [~np.isnan(variable.values) & (cohort.y == code) for code in (0, 1)]
    if min(count_patients(mask, cohort.patients) for mask in masks) < MIN_SUMMARY_COUNT:
        return ""
    compute = compute_categorical_difference if variable.labels else compute_standardized_difference
    return format_decimal(compute(*(variable.values[mask] for mask in masks)), 2)


def _format_note(cohort: Cohort, has_tests: bool) -> str:
    note = "Values are median (interquartile range), or number (percentage of non-missing values)."
    if has_tests:
        note += (
            " Where the Shapiro-Wilk test does not reject normality in either group, they are mean "
            "± SD, with Student's or Welch's t-test. The p-values are not adjusted for multiple "
            "testing."
        )
    if cohort.schema.outcome.has_single_event:
        note += " SMD is the absolute standardised difference between the outcome groups."
    if cohort.has_visits:
        note += (
            " The values describe rows, not patients. Tests are omitted because patients have "
            "repeated observations."
        )
    omitted_count = cohort.X.shape[1] - MAX_PREDICTORS
    if omitted_count > 0:
        note += f" Further predictors not shown: {omitted_count:,}."
    return note
