"""The models' performance on held-out rows."""

from collections.abc import Iterable, Mapping, Sequence

from riskflock.evaluation.confusion import compute_confusion_matrix, compute_label_confusion_counts
from riskflock.evaluation.formatting import format_decimal, format_interval
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import Estimates
from riskflock.outcomes import Outcome
from riskflock.outcomes.metrics import ExtraTable, Metric, MetricGroup, list_table_metrics
from riskflock.report.data import ReportData
from riskflock.report.document import Block, ReportTable, Section
from riskflock.report.figures import PredictionsByModel, build_performance_charts
from riskflock.report.sections.thresholds import build_threshold_table

MAX_CONFUSION_MATRIX_CLASSES = 12
CALIBRATION_NOTE = (
    "The ideal value is 0 for the intercept (calibration-in-the-large), and 1 for the other "
    "measures. A slope below 1 indicates that predictions are too extreme."
)


def build_performance_section(study: ReportData) -> Section:
    """Return the tables and charts of every model's performance."""
    blocks = build_performance_blocks(
        study.evaluation.estimates,
        study.predictions,
        study.by_class,
        study.outcome,
        describe_threshold(study),
        study.seed,
    )
    return Section("performance", "Performance", blocks, checklist_items=("23a",))


def describe_threshold(study: ReportData) -> str:
    """Return a noun phrase that says how the risk threshold was determined."""
    if study.tuning.target is None and study.threshold is None:
        subject = "each label's" if study.outcome.is_multilabel else "the outcome's"
        return f"a risk threshold equal to {subject} prevalence in the training data of each split"
    if study.tuning.target is None:
        return f"the prespecified risk threshold of {study.threshold:g}"
    metric_name, target = study.tuning.target
    return (
        "a risk threshold selected in the training data of each split, to achieve a "
        f"{metric_name} of {100 * target:g}%"
    )


def build_performance_blocks(
    estimates: Mapping[str, Estimates],
    predictions_by_model: PredictionsByModel,
    class_estimates: Mapping[str, Estimates],
    outcome: Outcome,
    threshold_description: str,
    seed: int = 0,
) -> list[Block]:
    """Return the performance tables and charts.

    `estimates` and `predictions_by_model` are in order of rank. `class_estimates` holds the first
    model's one-versus-rest estimates, by class or label. `seed` is that of the bootstrap.
    """
    best_model, predictions = next(iter(predictions_by_model.items()))
    overall_caption = "Overall performance and discrimination."
    overall_note = _format_overall_note(predictions)
    blocks: list[Block] = [
        _build_metric_table("Performance", overall_caption, estimates, "overall", overall_note),
        _build_metric_table(
            "Calibration", "Calibration.", estimates, "calibration", CALIBRATION_NOTE
        ),
    ]
    if outcome.is_classification:
        caption = _format_classification_caption(outcome, threshold_description)
        blocks.append(_build_metric_table("Labels", caption, estimates, "classification"))
        if len(outcome.score_columns) <= MAX_CONFUSION_MATRIX_CLASSES:
            blocks.append(_build_confusion_table(best_model, predictions, outcome))
    if outcome.has_single_event:
        blocks.append(build_threshold_table(best_model, predictions, seed))
    if class_estimates:
        caption = (
            f"One-versus-rest performance of {best_model} for each of the {outcome.score_noun}."
        )
        blocks.append(
            _build_metric_table(
                "By class", caption, class_estimates, "by_class", row_heading="Outcome"
            )
        )
    return [*blocks, *build_performance_charts(predictions_by_model)]


def list_estimated_metrics(
    table: MetricGroup | ExtraTable, estimates: Iterable[Estimates]
) -> list[Metric]:
    """Return those metrics of `table` that are in any of `estimates`."""
    keys = {key for row_estimates in estimates for key in row_estimates}
    return [metric for metric in list_table_metrics(table) if metric.key in keys]


def format_metric_cells(estimates: Estimates, metrics: Sequence[Metric]) -> list[str]:
    """Return the estimate and confidence interval of each of `metrics`."""
    return [format_interval(estimates.get(metric.key), metric) for metric in metrics]


def _format_overall_note(predictions: OutOfFoldPredictions) -> str:
    note = (
        "Values in parentheses are 95% confidence intervals, from "
        f"{predictions.resample_count:,} bootstrap resamples of patients."
    )
    if predictions.within_folds:
        note += (
            " The AUC and average precision are computed within folds, because pooling folds "
            "with few events or unequal prevalence biases them. The other measures pool the folds."
        )
    if score_noun := predictions.outcome_type.score_noun:
        note += (
            " The AUC, average precision and calibration measures are unweighted one-versus-rest "
            f"means over the {score_noun}."
        )
    return note


def _format_classification_caption(outcome: Outcome, threshold_description: str) -> str:
    if not outcome.has_threshold:
        return "Classification performance, assigning the class with the highest predicted risk."
    caption = f"Classification performance at {threshold_description}."
    if outcome.score_noun:
        caption += f" All {outcome.score_noun} are pooled."
    return caption


def _build_metric_table(
    name: str,
    caption: str,
    estimates: Mapping[str, Estimates],
    table: MetricGroup | ExtraTable,
    note: str = "",
    row_heading: str = "Model",
) -> ReportTable:
    metrics = list_estimated_metrics(table, estimates.values())
    columns = [row_heading, *(metric.heading for metric in metrics)]
    rows = [
        [label, *format_metric_cells(row_estimates, metrics)]
        for label, row_estimates in estimates.items()
    ]
    return ReportTable(name, caption, columns, rows, note)


def _build_confusion_table(
    model: str, predictions: OutOfFoldPredictions, outcome: Outcome
) -> ReportTable:
    if outcome.has_exclusive_classes:
        names = [str(label) for label in outcome.classes[0]]
        columns = [f"Observed {outcome.columns[0]}", *(f"Predicted {name}" for name in names)]
        counts = compute_confusion_matrix(predictions)
    else:
        names = outcome.columns
        columns = ["Label", "True positive", "False negative", "False positive", "True negative"]
        counts = compute_label_confusion_counts(predictions)
    decimal_places = 0
    note = ""
    if predictions.repeat_count > 1:
        decimal_places = 1
        note = f"Counts are means over {predictions.repeat_count} repeats."
    rows = [
        [name, *(format_decimal(count, decimal_places) for count in row_counts)]
        for name, row_counts in zip(names, counts, strict=True)
    ]
    return ReportTable("Confusion matrix", f"Confusion matrix of {model}.", columns, rows, note)
