"""Predictor importance and partial dependence in the best model."""

from dataclasses import replace

import numpy as np

from riskflock.evaluation.aggregation import MeanAndRange, aggregate_values, rank_importances
from riskflock.model_selection.explanation import MAX_PERMUTED_PREDICTORS
from riskflock.report.data import ReportData
from riskflock.report.document import Chart, Section
from riskflock.report.panels import Panel, build_range_panel
from riskflock.report.styles import BLUE

MAX_RANKED_PREDICTORS = 20
MAX_DEPENDENCE_PANELS = 6
MAX_DEPENDENCE_CURVES = 7
# A predictor is ranked only if at least this fraction of the folds evaluated it.
MIN_FOLD_FRACTION = 0.5


def build_predictors_section(study: ReportData) -> Section | None:
    """Return the section, or None if it would be empty."""
    folds = study.records[study.best_model].folds
    ranking = rank_importances(
        [fold.importances for fold in folds if fold.importances], MIN_FOLD_FRACTION
    )
    optional_blocks = [
        _build_importance_chart(study, ranking),
        _build_dependence_chart(study, ranking.index_values[:MAX_DEPENDENCE_PANELS]),
    ]
    blocks = [block for block in optional_blocks if block]
    return Section("predictors", "Predictors", blocks) if blocks else None


def _build_importance_chart(study: ReportData, ranking: MeanAndRange) -> Chart | None:
    if not ranking.index_values:
        return None
    top = MeanAndRange._make(values[:MAX_RANKED_PREDICTORS] for values in ranking)
    axis_label = f"Increase in {study.outcome.loss_metric.label} after permutation"
    panel = build_range_panel(
        study.best_model,
        axis_label,
        top.index_values,
        top.mean,
        (top.low, top.high),
        reference_value=0,
    )
    caption = (
        "Permutation importance on held-out rows: mean and range over folds. The importance of "
        "correlated predictors can be underestimated, and importance does not imply causation."
    )
    if study.cohort.X.shape[1] > MAX_PERMUTED_PREDICTORS:
        caption += (
            f" Each fold evaluated the {MAX_PERMUTED_PREDICTORS} predictors most strongly "
            "correlated with the outcome in its training data."
        )
    return Chart("importance", caption, [panel])


def _build_dependence_chart(study: ReportData, predictor_names: list[str]) -> Chart | None:
    panels = [panel for name in predictor_names if (panel := _build_dependence_panel(study, name))]
    if not panels:
        return None
    caption = (
        f"Partial dependence of {study.best_model}: the mean prediction for held-out rows when one "
        "predictor is fixed at each value, with the range over folds."
    )
    if len(study.outcome.score_names) > MAX_DEPENDENCE_CURVES:
        caption += f" The first {MAX_DEPENDENCE_CURVES} {study.outcome.score_noun} are shown."
    # All panels have the same limits, so that the sizes of the effects can be compared.
    bounds = np.concatenate([np.ravel(band) for panel in panels for band in panel.bands.values()])
    margin = 0.05 * np.ptp(bounds) or 0.01
    limits = (bounds.min() - margin, bounds.max() + margin)
    return Chart("partial_dependence", caption, [replace(panel, limits=limits) for panel in panels])


def _build_dependence_panel(study: ReportData, name: str) -> Panel | None:
    folds = study.records[study.best_model].folds
    fold_curves = [fold.dependence[name] for fold in folds if name in fold.dependence]
    if not fold_curves:
        return None
    predictors = study.cohort.schema.predictors
    level_names = next(predictor.level_names for predictor in predictors if predictor.name == name)
    grid = fold_curves[0].grid
    x = [level_names[int(code)] for code in grid] if level_names else grid
    fold_means = np.array([curve.means for curve in fold_curves])  # (n_folds, n_points, n_scores)
    labels = [""]
    if fold_means.shape[2] > 1:
        labels = study.outcome.score_names[:MAX_DEPENDENCE_CURVES]
    series = {}
    bands = {}
    for score_index, label in enumerate(labels):
        summary = aggregate_values(x, fold_means[..., score_index])
        series[label] = (summary.index_values, summary.mean)
        bands[label] = (summary.low, summary.high)
    value_label = "Mean predicted risk" if study.outcome.is_classification else "Mean prediction"
    styles = {"": {"color": BLUE}}
    if level_names:
        return Panel("ranges", "", value_label, name, series, bands=bands, styles=styles)
    return Panel("lines", "", name, value_label, series, bands=bands, styles=styles)
