"""The audit, which reports columns that would bias a study. It does not modify the cohort."""

from collections.abc import Iterator

import numpy as np

from riskflock.cohort.builder import CohortBuildResult
from riskflock.cohort.cohort import Cohort
from riskflock.cohort.follow_up import detect_follow_up_times
from riskflock.cohort.leakage import detect_target_leakage
from riskflock.cohort.patients import select_first_rows
from riskflock.cohort.similarity import has_similar_rows, select_informative_columns
from riskflock.cohort.values import ValueChecker, has_category_codes, has_serial_dates
from riskflock.utils.findings import Finding, make_note, make_stop, make_warning
from riskflock.utils.formatting import format_count, format_list, quote_value

# A larger cohort is audited on a sample of about this many rows, but with its true extremes.
SAMPLE_ROWS = 5000
MIN_SAMPLE_ROWS_PER_CLASS = 1000

MIN_COLLINEAR_CORRELATION = 0.95
MIN_COLLINEAR_ROWS = 10
MAX_COLLINEAR_COLUMNS = 2_000
MAX_LISTED_PAIRS = 5
MAX_LISTED_COLUMNS = 30


def audit_cohort(build_result: CohortBuildResult) -> list[Finding]:
    """Return the findings about leakage, suspicious values and collinearity."""
    cohort = build_result.cohort
    sample = cohort
    if len(cohort.y) > SAMPLE_ROWS:
        sample = cohort.select_rows(_sample_row_indices(cohort))
    findings = list(detect_target_leakage(sample, build_result.kept_names))
    findings += detect_follow_up_times(sample, build_result.kept_names)
    if build_result.settings.similar_rows is None:
        findings += _check_similar_rows(cohort)
    numeric_indices = sorted(set(range(cohort.X.shape[1])) - set(cohort.schema.category_indices))
    names = [cohort.schema.predictors[index].name for index in numeric_indices]
    columns = {name: cohort.X[:, index] for name, index in zip(names, numeric_indices, strict=True)}
    findings += _check_values(build_result, columns)
    findings += _check_codes(columns, build_result.kept_names)
    findings += _check_collinearity(sample.X[:, numeric_indices], names)
    # A column that is to be dropped must be in no other setting, so it needs no other finding.
    drop_findings = {f.column: f for f in reversed(findings) if "table.drop" in f.settings}
    return [
        finding for finding in findings if drop_findings.get(finding.column, finding) is finding
    ]


def _sample_row_indices(cohort: Cohort) -> np.ndarray:
    """Return a deterministic sample of the rows, which includes all rows of a rare class."""
    row_count = len(cohort.y)
    probabilities = np.full(row_count, SAMPLE_ROWS / row_count)
    if cohort.schema.outcome.is_classification and row_count > SAMPLE_ROWS:
        for codes in cohort.y.reshape(row_count, -1).T:
            class_probabilities = MIN_SAMPLE_ROWS_PER_CLASS / np.bincount(codes).clip(1)
            probabilities = np.maximum(probabilities, class_probabilities[codes])
    return np.flatnonzero(np.random.default_rng(0).random(row_count) < probabilities)


def _check_similar_rows(cohort: Cohort) -> Iterator[Finding]:
    """Yield a stop if rows that are in different groups still resemble one patient's."""
    rows = select_first_rows(cohort.groups)
    matrix = cohort.X[rows]
    column_indices = select_informative_columns(cohort.X)
    if len(column_indices) < matrix.shape[1]:
        matrix = matrix[:, column_indices]
    if has_similar_rows(matrix, cohort.targets[rows]):
        message = (
            "Rows come in small sets with similar predictors and outcomes, as one patient's visits "
            "do. Split between folds, they would inflate performance. Give the patient identifier "
            "to --group. Without one, set table.similar_rows to group; if every row is a different "
            "patient, to independent."
        )
        yield make_stop("similar_rows", message, settings={"table.similar_rows": "group"})


def _check_values(
    build_result: CohortBuildResult, predictor_columns: dict[str, np.ndarray]
) -> Iterator[Finding]:
    """Check the values of the numeric outcome columns and of `predictor_columns`."""
    cohort = build_result.cohort

    def locate_row(row_index: int) -> str:
        return build_result.table.locate(int(cohort.rows[row_index]))

    def build_checker(name: str, values: np.ndarray) -> ValueChecker:
        is_verified = name in build_result.verified_names
        limits = build_result.table.detection_limits.get(name, ())
        return ValueChecker(name, values, locate_row, is_verified, limits, cohort.groups)

    for name in cohort.schema.outcome.columns:
        column = build_result.frame[name]
        if column.dtype == float:
            yield from build_checker(name, column.to_numpy()).check_outcome()
    for name, values in predictor_columns.items():
        yield from build_checker(name, values).check_predictor()


def _check_codes(columns: dict[str, np.ndarray], kept_names: set[str]) -> Iterator[Finding]:
    """Report the numeric predictors that may be dates or categories rather than quantities."""
    coded_names = []
    for name, values in columns.items():
        if name in kept_names:
            continue
        if has_category_codes(values):
            coded_names.append(name)
        elif has_serial_dates(values):
            message = (
                f"{quote_value(name)} looks like dates stored as Excel's day numbers. Give it to "
                "--drop, or to --keep if it is a measurement (table.drop and table.keep in "
                "params.yaml)."
            )
            yield make_stop("serial_dates", message, name, {"table.drop": [name]})
    if coded_names:
        message = (
            f"Small integers, used as quantities: {format_list(coded_names, MAX_LISTED_COLUMNS)}. "
            "If one holds codes with no order, such as of ethnicity, give it to --category."
        )
        yield make_note("category_codes", message)


def _check_collinearity(matrix: np.ndarray, names: list[str]) -> Iterator[Finding]:
    """Report the highly correlated pairs of columns of `matrix`, shape (n_rows, len(names))."""
    if len(names) > MAX_COLLINEAR_COLUMNS:
        message = (
            f"Only the first {MAX_COLLINEAR_COLUMNS:,} numeric predictors were checked for "
            "collinearity."
        )
        yield make_note("collinear", message)
        matrix = matrix[:, :MAX_COLLINEAR_COLUMNS]
    present_mask = ~np.isnan(matrix)
    indicators = present_mask.astype(np.float32)
    with np.errstate(all="ignore"):
        means = np.nansum(matrix, axis=0) / present_mask.sum(axis=0)
        centered = np.where(present_mask, matrix - means, 0)
        # Single precision is twice as fast, and cannot overflow on this scale.
        centered = (centered / np.abs(centered).max(axis=0)).astype(np.float32)
        sums_of_squares = np.square(centered).T @ indicators  # over each pair's complete rows
        correlations = np.abs(centered.T @ centered) / np.sqrt(sums_of_squares * sums_of_squares.T)
    has_enough_rows = indicators.T @ indicators >= MIN_COLLINEAR_ROWS
    pairs = np.argwhere(np.triu((correlations >= MIN_COLLINEAR_CORRELATION) & has_enough_rows, 1))
    if len(pairs):
        examples = [
            f"{names[first]} ~ {names[second]}" for first, second in pairs[:MAX_LISTED_PAIRS]
        ]
        message = (
            f"Nearly collinear (|r| >= {MIN_COLLINEAR_CORRELATION}): "
            f"{format_count(len(pairs), 'pair')}, such as {format_list(examples)}. Predictions are "
            "not affected, but the predictors' separate effects cannot be estimated."
        )
        yield make_warning("collinear", message)
