"""The charts of predictive performance, and the panels of a model's summary figure."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from riskflock.evaluation import curves
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.model_selection.records import ModelRecord
from riskflock.report.document import Chart
from riskflock.report.history import build_swarm_panel, build_training_panel, build_tuning_panel
from riskflock.report.panels import Panel
from riskflock.report.styles import (
    BLUE,
    REFERENCE_LINE_STYLE,
    VERMILION,
    assign_model_styles,
)
from riskflock.stats.curves import Curve

# In order of rank.
type PredictionsByModel = Mapping[str, OutOfFoldPredictions]

# The performance charts that are also in each model's summary figure.
SUMMARY_CHART_NAMES = ("roc", "calibration")
# The height of the calibration chart's histogram, relative to that of its curves.
HISTOGRAM_HEIGHT_FRACTION = 0.12


def build_performance_charts(models: PredictionsByModel) -> list[Chart]:
    """Return the charts that the outcome type names."""
    _, predictions = _get_best(models)
    return [CHART_BUILDERS[name](models) for name in predictions.outcome_type.chart_names]


def build_model_panels(record: ModelRecord, predictions: OutOfFoldPredictions) -> list[Panel]:
    """Return the panels of one model's summary figure, which is logged to its MLflow run."""
    panels: list[Panel | None] = []
    for name in SUMMARY_CHART_NAMES:
        if name in predictions.outcome_type.chart_names:
            panels += CHART_BUILDERS[name]({record.model: predictions}).panels
    panels += [
        build_tuning_panel([record], predictions.outcome_type.loss_metric),
        build_swarm_panel([record]),
        build_training_panel([record]),
    ]
    return [panel for panel in panels if panel]


def _build_roc_chart(models: PredictionsByModel) -> Chart:
    _, predictions = _get_best(models)
    title = _format_averaged_title("ROC", predictions)
    panel = _overlay_models(
        models, curves.compute_mean_roc_curve, title, "1 - specificity", "Sensitivity"
    )
    metric = predictions.outcome_type.discrimination_metric
    labels = {
        model: f"{model}, {metric.label} {values.compute_primary_values()[metric.key]:.3f}"
        for model, values in models.items()
    }
    panel = replace(
        panel,
        series={label: panel.series[model] for model, label in labels.items()},
        styles={label: panel.styles[model] for model, label in labels.items()},
    )
    caption = (
        "Receiver operating characteristic (ROC) curves. The grey line indicates no discrimination."
    )
    return Chart("roc", caption, [_add_series(panel, "", ([0, 1.0], [0, 1.0]))])


def _build_precision_recall_chart(models: PredictionsByModel) -> Chart:
    _, predictions = _get_best(models)
    panel = _overlay_models(
        models,
        curves.compute_mean_precision_recall_curve,
        _format_averaged_title("Precision-recall", predictions),
        "Recall (sensitivity)",
        "Precision (positive predictive value)",
    )
    caption = "Precision-recall curves."
    if not predictions.within_folds:
        prevalence = curves.compute_prevalence(predictions)
        panel = _add_series(panel, "", ([0, 1.0], [prevalence, prevalence]))
        caption += " The grey line is the outcome prevalence."
    return Chart("precision_recall", caption, [replace(panel, limits=(0, 1.02))])


def _build_calibration_chart(models: PredictionsByModel) -> Chart:
    best_model, predictions = _get_best(models)
    is_classification = predictions.outcome_type.is_classification
    panel = _overlay_models(
        models,
        curves.compute_calibration_curve,
        _format_pooled_title("Calibration", predictions),
        "Predicted risk" if is_classification else "Predicted value",
        "Observed proportion" if is_classification else "Mean observed value",
    )
    x_values = np.concatenate([x for x, _ in panel.series.values()])
    diagonal = [0.0 if is_classification else x_values.min(), x_values.max()]
    panel = _add_series(panel, "", (diagonal, diagonal))
    point_style = {**panel.styles[best_model], "linestyle": "none", "marker": "o", "markersize": 4}
    points = curves.compute_calibration_points(predictions)
    panel = _add_series(panel, f"{best_model}, grouped", points, point_style)
    low, high = curves.compute_calibration_band(predictions, panel.series[best_model])
    panel = replace(panel, bands={best_model: (low, high)})
    panel = _add_prediction_histogram(panel, best_model, predictions)
    caption = (
        "Calibration curves (lowess) over the central 98% of predictions. The grey line indicates "
        "perfect calibration. Each point is a quantile group of at least ten predictions. "
        f"For {best_model}, the band is a pointwise 95% confidence interval, and the histogram is "
        "the distribution of the predictions."
    )
    return Chart("calibration", caption, [panel])


def _add_prediction_histogram(panel: Panel, model: str, predictions: OutOfFoldPredictions) -> Panel:
    """Return `panel` with the histogram of the predictions of `model` at its bottom."""
    values = np.concatenate([*(y for _, y in panel.series.values()), *panel.bands[model]])
    height = HISTOGRAM_HEIGHT_FRACTION * np.ptp(values)
    baseline = values.min()
    edges, proportions = curves.compute_prediction_histogram(predictions)
    tops = baseline + height * np.repeat(proportions / proportions.max(), 2)
    label = f"{model}, histogram"
    style = {"color": "0.4", "linestyle": "-", "linewidth": 0.6}
    panel = _add_series(panel, label, (np.repeat(edges, 2)[1:-1], tops), style)
    return replace(panel, bands={**panel.bands, label: (baseline, tops)})


def _build_decision_curve_chart(models: PredictionsByModel) -> Chart:
    _, predictions = _get_best(models)
    thresholds = curves.choose_decision_thresholds(predictions)
    panel = _overlay_models(
        models,
        partial(curves.compute_decision_curve, thresholds=thresholds),
        _format_pooled_title("Decision curve", predictions),
        "Threshold probability",
        "Net benefit",
    )
    treat_all = curves.compute_treat_all_curve(predictions, thresholds)
    treat_none = (thresholds, np.zeros(len(thresholds)))
    panel = _add_series(panel, "Treat all", treat_all, REFERENCE_LINE_STYLE | {"color": "0.45"})
    panel = _add_series(panel, "Treat none", treat_none, REFERENCE_LINE_STYLE | {"linestyle": "--"})
    prevalence = curves.compute_prevalence(predictions)  # the maximum possible net benefit
    panel = replace(
        panel,
        marks={"Threshold": curves.compute_median_threshold(predictions)},
        limits=(-0.15 * prevalence, 1.1 * prevalence),
    )
    caption = (
        "Decision curves. A model has clinical utility at the thresholds where its net benefit "
        "exceeds that of both treating all patients and treating none."
    )
    return Chart("decision_curve", caption, [panel])


def _build_risk_distribution_chart(models: PredictionsByModel) -> Chart:
    best_model, predictions = _get_best(models)
    histograms = {
        "Without the outcome": curves.compute_risk_histogram(predictions, has_event=False),
        "With the outcome": curves.compute_risk_histogram(predictions, has_event=True),
    }
    panel = _build_histogram_panel(
        histograms, f"Risk by outcome, {best_model}", "Predicted risk", "Proportion of the group"
    )
    if predictions.outcome_type.has_threshold:
        panel = replace(panel, marks={"Threshold": curves.compute_median_threshold(predictions)})
    caption = "Distribution of predicted risk in patients with and without the outcome."
    if score_noun := predictions.outcome_type.score_noun:
        caption += f" All {score_noun} are pooled."
    return Chart("risk_by_outcome", caption, [panel])


def _build_residual_chart(models: PredictionsByModel) -> Chart:
    best_model, predictions = _get_best(models)
    histograms = {"": curves.compute_residual_histogram(predictions)}
    panel = _build_histogram_panel(
        histograms, f"Residuals, {best_model}", "Observed minus predicted", "Proportion of rows"
    )
    caption = "Distribution of residuals, from the 1st to the 99th percentile."
    return Chart("errors", caption, [replace(panel, marks={"": 0})])


CHART_BUILDERS: dict[str, Callable[[PredictionsByModel], Chart]] = {
    "roc": _build_roc_chart,
    "precision_recall": _build_precision_recall_chart,
    "calibration": _build_calibration_chart,
    "decision_curve": _build_decision_curve_chart,
    "risk_by_outcome": _build_risk_distribution_chart,
    "errors": _build_residual_chart,
}


def _get_best(models: PredictionsByModel) -> tuple[str, OutOfFoldPredictions]:
    return next(iter(models.items()))


def _format_averaged_title(title: str, predictions: OutOfFoldPredictions) -> str:
    dimensions = []
    if score_noun := predictions.outcome_type.score_noun:
        dimensions.append(score_noun)
    if predictions.within_folds:
        dimensions.append("folds")
    return f"{title}, mean over {' and '.join(dimensions)}" if dimensions else title


def _format_pooled_title(title: str, predictions: OutOfFoldPredictions) -> str:
    score_noun = predictions.outcome_type.score_noun
    return f"{title}, {score_noun} pooled" if score_noun else title


def _overlay_models(
    models: PredictionsByModel,
    compute_curve: Callable[[OutOfFoldPredictions], Curve],
    title: str,
    x_label: str,
    y_label: str,
) -> Panel:
    series = {model: compute_curve(predictions) for model, predictions in models.items()}
    return Panel("lines", title, x_label, y_label, series, styles=assign_model_styles(models))


def _add_series(
    panel: Panel,
    label: str,
    points: tuple[object, object],
    style: Mapping[str, object] = REFERENCE_LINE_STYLE,
) -> Panel:
    return replace(
        panel, series={**panel.series, label: points}, styles={**panel.styles, label: style}
    )


def _build_histogram_panel(
    histograms: Mapping[str, curves.Histogram], title: str, x_label: str, y_label: str
) -> Panel:
    """Return one or two `histograms` as filled step lines."""
    series = {}
    bands = {}
    styles = {}
    for (label, histogram), colour in zip(histograms.items(), (BLUE, VERMILION), strict=False):
        heights = np.repeat(histogram.proportions, 2)
        series[label] = (np.repeat(histogram.edges, 2)[1:-1], heights)
        bands[label] = (0, heights)
        styles[label] = {
            "color": colour,
            "linestyle": "--" if len(series) < len(histograms) else "-",
        }
    return Panel("lines", title, x_label, y_label, series, bands=bands, styles=styles)
