"""The paired differences between models."""

from riskflock.evaluation.formatting import format_difference, format_p_value
from riskflock.evaluation.results import EvaluationResult
from riskflock.outcomes.metrics import METRIC_REGISTRY, Metric
from riskflock.report.document import Chart, ReportTable, Section
from riskflock.report.panels import Panel, build_range_panel
from riskflock.utils.formatting import format_count

CAPTION = "Paired differences in performance, with simultaneous 95% confidence intervals."


def build_comparisons_section(evaluation: EvaluationResult) -> Section | None:
    """Return a table and a forest plot of the differences, or None if there are none."""
    if not evaluation.differences:
        return None
    panels = [_build_panel(evaluation, metric) for metric in _list_metrics(evaluation)]
    table = build_difference_table(evaluation)
    return Section("comparisons", "Comparisons", [table, Chart("differences", CAPTION, panels)])


def describe_comparison_test(split_count: int) -> str:
    """Return the sentence that names the statistical test for `split_count` splits."""
    if split_count == 1:
        return (
            "With a single split, differences were tested by a paired bootstrap of the held-out "
            "patients, which does not account for variability in the training data."
        )
    return (
        "Each difference was tested both by a paired bootstrap of the held-out patients and by "
        f"the corrected resampled t-test of Nadeau and Bengio over the {split_count} splits, which "
        "accounts for the overlap between training sets. The confidence interval spans those of "
        "both tests, and the p-value is the larger."
    )


def _list_metrics(evaluation: EvaluationResult) -> list[Metric]:
    keys = dict.fromkeys(difference.metric for difference in evaluation.differences)
    return [METRIC_REGISTRY[key] for key in keys]


def build_difference_table(evaluation: EvaluationResult) -> ReportTable:
    """Return a row for each pair of `evaluation.differences`."""
    metrics = _list_metrics(evaluation)
    pairs = dict.fromkeys(
        (difference.model, difference.reference_model) for difference in evaluation.differences
    )
    columns = ["Comparison"]
    for metric in metrics:
        columns += [metric.heading, "Adjusted p"]
    rows = []
    for model, reference in pairs:
        cells = [f"{model} minus {reference}"]
        for metric in metrics:
            if difference := evaluation.find_difference(model, reference, metric.key):
                cells += [format_difference(difference), format_p_value(difference.p)]
            else:
                cells += ["undefined", ""]
        rows.append(cells)
    note = (
        f"{describe_comparison_test(evaluation.splits)} Confidence intervals and p-values are "
        f"Bonferroni-adjusted for {format_count(len(pairs), 'comparison')} on "
        f"{format_count(len(metrics), 'measure')}. An interval that includes 0 does not establish "
        "equivalence: any difference within it is compatible with the data."
    )
    return ReportTable("Differences", CAPTION, columns, rows, note)


def _build_panel(evaluation: EvaluationResult, metric: Metric) -> Panel:
    differences = [
        difference for difference in evaluation.differences if difference.metric == metric.key
    ]
    return build_range_panel(
        "",
        f"Difference in {metric.label} ({metric.direction} is better)",
        [f"{difference.model} - {difference.reference_model}" for difference in differences],
        [difference.value for difference in differences],
        band=(
            [difference.low for difference in differences],
            [difference.high for difference in differences],
        ),
        reference_value=0,
    )
