"""Panels of the loss during hyperparameter tuning, swarm search and back-propagation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from riskflock.evaluation.aggregation import aggregate_curves, compute_running_minimum
from riskflock.model_selection.records import FitRecord, ModelRecord
from riskflock.outcomes.metrics import Metric
from riskflock.report.panels import Panel
from riskflock.report.styles import assign_model_styles


def list_fits(record: ModelRecord) -> list[FitRecord]:
    """Return the fit on all rows, followed by the fit of each fold."""
    return [record, *record.folds]


def build_tuning_panel(records: Sequence[ModelRecord], loss_metric: Metric) -> Panel | None:
    """Return the lowest inner-fold loss by trial, or None if no model was tuned."""
    panel = _build_history_panel(
        records,
        lambda fit: compute_running_minimum([trial.loss for trial in fit.trials]),
        "Hyperparameter tuning",
        "Trial",
        f"Lowest inner-fold {loss_metric.label}",
    )
    if panel and len(panel.series) > 1:
        return replace(panel, bands={})  # the ranges of several models would overlap
    return panel


def build_swarm_panel(records: Sequence[ModelRecord]) -> Panel | None:
    """Return the swarm's lowest loss by iteration, or None if no model has a swarm."""
    get_curve = partial(_get_recorded_curve, name="swarm_fitness")
    return _build_history_panel(
        records, get_curve, "Swarm search", "Iteration", "Lowest training loss"
    )


def build_training_panel(records: Sequence[ModelRecord]) -> Panel | None:
    """Return the training loss by epoch, or None if no model is a network."""
    get_curve = partial(_get_recorded_curve, name="training_loss")
    return _build_history_panel(
        records, get_curve, "Back-propagation", "Epoch", "Penalised training loss"
    )


def _get_recorded_curve(fit: FitRecord, name: str) -> pd.Series:
    return pd.Series(dict(fit.curves.get(name, [])), dtype=float)


def _build_history_panel(
    records: Sequence[ModelRecord],
    get_curve: Callable[[FitRecord], pd.Series],
    title: str,
    x_label: str,
    y_label: str,
) -> Panel | None:
    """Return each model's mean curve over its fits, with their range, or None if all are empty."""
    series = {}
    bands = {}
    for record in records:
        summary = aggregate_curves([get_curve(fit) for fit in list_fits(record)])
        if summary:
            series[record.model] = (summary.index_values, summary.mean)
            bands[record.model] = (summary.low, summary.high)
    if not series:
        return None
    styles = assign_model_styles(record.model for record in records)
    return Panel("lines", title, x_label, y_label, series, bands=bands, styles=styles)
