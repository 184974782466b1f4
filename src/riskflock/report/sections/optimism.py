"""Optimism and prediction stability, from bootstrap refits of the whole procedure."""

from riskflock.evaluation.formatting import (
    choose_decimal_places,
    count_decimal_places,
    format_decimal,
)
from riskflock.evaluation.optimism import MIN_OPTIMISM_RESAMPLES, BootstrapRefits, OptimismEstimate
from riskflock.outcomes.metrics import Metric, list_table_metrics
from riskflock.report.data import ReportData
from riskflock.report.document import Block, Chart, ReportTable, Section
from riskflock.report.panels import Panel

# For a metric without units, a correction with a larger Monte Carlo standard error is not shown.
MAX_OPTIMISM_STANDARD_ERROR = 0.1
OPTIMISM_NOTE = (
    f"A correction is not estimable if fewer than {MIN_OPTIMISM_RESAMPLES} resamples define it, or "
    f"if the measure has no units and the Monte Carlo SE exceeds {MAX_OPTIMISM_STANDARD_ERROR}."
)


def build_optimism_section(study: ReportData) -> Section | None:
    """Return the section, or None if the study has no bootstrap refits."""
    if not study.refits:
        return None
    best_refits = study.refits[study.best_model]
    blocks: list[Block] = [
        "The entire modelling procedure, including hyperparameter tuning, was repeated in "
        f"{best_refits.resample_count} bootstrap resamples of patients. Optimism is the mean "
        "difference between a bootstrap model's performance in its own resample and in the "
        "original cohort (Harrell et al.). This method underestimates optimism for models that "
        "fit their training data almost perfectly, such as random forests.",
        _build_optimism_table(study),
        _build_stability_table(study),
        _build_stability_chart(study.best_model, best_refits),
    ]
    return Section("optimism", "Optimism and stability", blocks)


def _build_optimism_table(study: ReportData) -> ReportTable:
    rows = []
    for model, refits in study.refits.items():
        estimates = refits.compute_optimism()
        for metric in list_table_metrics("optimism"):
            if estimate := estimates.get(metric.key):
                rows.append([model, metric.heading, *format_optimism_cells(estimate, metric)])
    columns = ["Model", "Measure", "Apparent", "Optimism", "Monte Carlo SE", "Corrected"]
    caption = "Apparent and optimism-corrected performance."
    return ReportTable("Optimism", caption, columns, rows, OPTIMISM_NOTE, text_column_count=2)


def format_optimism_cells(estimate: OptimismEstimate, metric: Metric) -> list[str]:
    """Return the apparent value, the optimism, its standard error and the corrected value."""
    decimal_places = choose_decimal_places(metric, estimate.apparent)
    is_imprecise = (
        not metric.has_outcome_units and estimate.standard_error > MAX_OPTIMISM_STANDARD_ERROR
    )
    if is_imprecise or estimate.resample_count < MIN_OPTIMISM_RESAMPLES:
        return [format_decimal(estimate.apparent, decimal_places), "", "", "not estimable"]
    values = (estimate.apparent, estimate.optimism, estimate.standard_error, estimate.corrected)
    return [format_decimal(value, decimal_places) for value in values]


def _build_stability_table(study: ReportData) -> ReportTable:
    columns = ["Model", "Mean absolute difference"]
    if study.outcome.is_classification:
        columns.append("Classification changed")
    rows = []
    for model, refits in study.refits.items():
        instability = refits.compute_instability()
        cells = [model, format_decimal(instability, count_decimal_places(instability, 3))]
        if study.outcome.is_classification:
            cells.append(f"{refits.compute_label_instability():.1%}")
        rows.append(cells)
    caption = (
        "Instability of individual predictions: bootstrap models compared with the final model."
    )
    return ReportTable("Stability", caption, columns, rows)


def _build_stability_chart(model: str, refits: BootstrapRefits) -> Chart:
    center, low, high = refits.compute_stability_band()
    panel = Panel(
        "lines",
        f"Stability, {model}",
        "Prediction of the final model",
        "Predictions of the bootstrap models",
        {"": (center, center)},
        bands={"": (low, high)},
    )
    caption = (
        "Prediction instability. The band spans the 2.5th to 97.5th percentiles of each patient's "
        "bootstrap predictions, averaged within quantile groups of the final model's predictions."
    )
    return Chart("stability", caption, [panel])
