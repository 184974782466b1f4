"""The conclusions and the section on drift, for external validation and monitoring."""

from collections.abc import Sequence

from riskflock.evaluation.formatting import format_decimal
from riskflock.report.document import Chart, Conclusion, ReportTable, Section
from riskflock.report.panels import build_range_panel
from riskflock.stats.profile import MODERATE_DRIFT, Drift
from riskflock.utils.formatting import format_count, format_list

MAX_TABULATED_PREDICTORS = 200
MAX_PLOTTED_VARIABLES = 20
METHOD_NOTE = (
    "The population stability index compares the proportions of values in up to ten bins, and of "
    "missing values. Drift is classed as moderate from 0.1 and large from 0.25, provided that "
    "p < 0.01 in Pearson's test, after correction for the number of predictors (Bonferroni) and "
    "for repeated rows of a patient. Predictions are compared with the held-out predictions of the "
    "development cohort. Those came from the folds' models, so drift in the predictions also "
    "requires a mean shift of 0.2 SDs and a significant change in a predictor."
)


def describe_drift(
    predictor_drift: Sequence[Drift], prediction_drift: Sequence[Drift]
) -> list[Conclusion]:
    """Return one conclusion on the predictors, and one on the predictions."""
    drifted_names = [drift.name for drift in predictor_drift if drift.size != "none"]
    total = format_count(len(predictor_drift), "predictor")
    details = f"{format_list(drifted_names)}." if drifted_names else ""
    largest = max(prediction_drift, key=lambda drift: (drift.size != "none", drift.stability_index))
    size = "No" if largest.size == "none" else largest.size.capitalize()
    index_details = f"Population stability index {format_decimal(largest.stability_index)}"
    if largest.size == "none" and largest.stability_index >= MODERATE_DRIFT:
        index_details += ", which chance or the refitting of the model can explain"
    return [
        Conclusion(f"Drift in {len(drifted_names)} of {total}.", details),
        Conclusion(f"{size} drift in the predictions.", f"{index_details}."),
    ]


def build_drift_section(
    predictor_drift: Sequence[Drift], prediction_drift: Sequence[Drift], cohort_label: str
) -> Section:
    """Return the table and the chart of drift. `cohort_label` names the new rows in a header."""
    drifts = [*prediction_drift, *predictor_drift[:MAX_TABULATED_PREDICTORS]]
    columns = [
        "Variable",
        "Drift",
        "Stability index",
        "Mean shift (SDs)",
        "Missing, development",
        f"Missing, {cohort_label}",
        "Outside the development range",
    ]
    caption = "Differences in distribution (drift) from the development cohort."
    rows = [_format_drift_row(drift) for drift in drifts]
    table = ReportTable("Drift", caption, columns, rows, METHOD_NOTE, text_column_count=2)
    plotted = drifts[:MAX_PLOTTED_VARIABLES]
    panel = build_range_panel(
        "",
        "Population stability index",
        [drift.name for drift in plotted],
        [drift.stability_index for drift in plotted],
        reference_value=MODERATE_DRIFT,
    )
    chart_caption = (
        "Drift in the predictions, and in the predictors that drifted most. The dotted line is the "
        "cut-off for moderate drift."
    )
    return Section("drift", "Drift", [table, Chart("drift", chart_caption, [panel])])


def _format_drift_row(drift: Drift) -> list[str]:
    return [
        drift.name,
        drift.size,
        format_decimal(drift.stability_index),
        "" if drift.shift is None else format_decimal(drift.shift, 2, "+"),
        f"{drift.gaps_before:.1%}",
        f"{drift.gaps:.1%}",
        "" if drift.outside is None else f"{drift.outside:.1%}",
    ]
