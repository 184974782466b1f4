"""Two-sample tests of one variable, selected by the variable's distribution."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from riskflock.stats.profile import MIN_SUMMARY_COUNT

PRETEST_SIGNIFICANCE_LEVEL = 0.05  # Of the Shapiro-Wilk and Levene tests.
MIN_SHAPIRO_SIZE = 3
MAX_SHAPIRO_SIZE = 5000  # The p-value is inaccurate for larger samples.
MIN_EXPECTED_COUNT = 5  # For Pearson's chi-square test.
MEAN_TESTS = ("Student", "Welch")  # The tests that compare means.
SUPPRESSED_SUMMARY = "too few to show"


class Comparison(NamedTuple):
    """The name of the `test`, its p-value, and `summaries` of the non-event and event groups."""

    test: str
    p: float
    summaries: tuple[str, str]


def compare_groups(values: np.ndarray, event: np.ndarray, category: bool) -> Comparison | None:
    """Compare the non-missing `values` between rows with `event` 0 and 1, both of shape (n_rows,).

    `values` are level codes if `category` is true. Returns None if they are constant or if either
    group is empty.
    """
    is_present = ~np.isnan(values)
    controls = values[is_present & (event == 0)]
    cases = values[is_present & (event == 1)]
    if not len(controls) or not len(cases) or np.ptp(np.concatenate([controls, cases])) == 0:
        return None
    if category:
        return _compare_categorical(controls, cases)
    return _compare_numeric(controls, cases)


def _compare_numeric(controls: np.ndarray, cases: np.ndarray) -> Comparison:
    if _passes_normality_test(controls) and _passes_normality_test(cases):
        levene_result = stats.levene(controls, cases, center="median")
        has_equal_variances = levene_result.pvalue >= PRETEST_SIGNIFICANCE_LEVEL
        result = stats.ttest_ind(controls, cases, equal_var=has_equal_variances)
        test_name = "Student" if has_equal_variances else "Welch"
        summaries = _summarize_groups(controls, cases, _format_mean)
    else:
        result = stats.mannwhitneyu(controls, cases, method="asymptotic")
        test_name = "Mann-Whitney"
        summaries = _summarize_groups(controls, cases, _format_median)
    return Comparison(test_name, float(result.pvalue), summaries)


def _passes_normality_test(values: np.ndarray) -> bool:
    stride = len(values) // (MAX_SHAPIRO_SIZE + 1) + 1
    sample = values[::stride]
    if len(sample) < MIN_SHAPIRO_SIZE or np.ptp(sample) == 0:
        return False
    return stats.shapiro(sample).pvalue >= PRETEST_SIGNIFICANCE_LEVEL


def _compare_categorical(controls: np.ndarray, cases: np.ndarray) -> Comparison:
    levels = np.union1d(controls, cases)

    def count_levels(codes: np.ndarray) -> np.ndarray:
        return (codes[:, None] == levels).sum(axis=0)

    def format_counts(codes: np.ndarray) -> str:
        return " / ".join(f"{count} ({count / len(codes):.0%})" for count in count_levels(codes))

    summaries = _summarize_groups(controls, cases, format_counts)
    table = np.array([count_levels(controls), count_levels(cases)])
    pearson_result = stats.chi2_contingency(table, correction=False)
    if pearson_result.expected_freq.min() >= MIN_EXPECTED_COUNT:
        return Comparison("chi-square", float(pearson_result.pvalue), summaries)
    method = None if len(levels) == 2 else stats.MonteCarloMethod(rng=np.random.default_rng(0))
    return Comparison("Fisher", float(stats.fisher_exact(table, method=method).pvalue), summaries)


def _summarize_groups(
    controls: np.ndarray, cases: np.ndarray, formatter: Callable[[np.ndarray], str]
) -> tuple[str, str]:
    """Apply `formatter` to each group that has at least `MIN_SUMMARY_COUNT` values."""

    def summarize_group(values: np.ndarray) -> str:
        return formatter(values) if len(values) >= MIN_SUMMARY_COUNT else SUPPRESSED_SUMMARY

    return summarize_group(controls), summarize_group(cases)


def _format_mean(values: np.ndarray) -> str:
    return f"{values.mean():.4g} ± {values.std(ddof=1):.3g}"


def _format_median(values: np.ndarray) -> str:
    lower, median, upper = np.percentile(values, [25, 50, 75])
    return f"{median:.4g} ({lower:.4g} to {upper:.4g})"
