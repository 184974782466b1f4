"""The items of the points score, and its table from total to risk."""

import numpy as np

from riskflock.inference.schema import Predictor
from riskflock.model_selection.records import ModelRecord
from riskflock.models.points.score import PointsItem, PointsScore
from riskflock.report.data import ReportData
from riskflock.report.document import ReportTable, Section
from riskflock.report.sections.selection import count_selections

ITEM_NOTE = (
    "Add the points of every condition that a patient meets; one predictor can have several. The "
    "last column counts the validation splits whose own score used the predictor."
)
MIN_SHOWN_RISK = 0.001


def build_points_section(study: ReportData) -> Section | None:
    """Return the score that was fitted on the whole cohort, or None if the study has none."""
    for record in study.records.values():
        if score := record.points_score:
            blocks = [_build_item_table(study, record, score), _build_risk_table(study, score)]
            return Section("points", "Points score", blocks)
    return None


def _build_item_table(study: ReportData, record: ModelRecord, score: PointsScore) -> ReportTable:
    predictors = {predictor.name: predictor for predictor in study.cohort.schema.predictors}
    selection_counts = count_selections(record)
    rows = []
    for item in score.items:
        name = record.predictors[item.index]
        missing_points = item.compute_points(np.array(score.fill_values[item.index]))
        rows.append(
            [
                name,
                _describe_condition(item, predictors[name]),
                str(item.points),
                str(missing_points),
                f"{selection_counts[name]} of {len(record.folds)}",
            ]
        )
    return ReportTable(
        "Points",
        "The items of the points score, fitted on the whole cohort.",
        ["Predictor", "Condition", "Points", "Points if missing", "Splits"],
        rows,
        ITEM_NOTE,
        text_column_count=2,
    )


def _describe_condition(item: PointsItem, predictor: Predictor) -> str:
    if not item.is_level:
        if predictor.is_checkbox:
            return "no" if item.is_negated else "yes"
        value = f"{item.value:.10g} {predictor.unit or ''}".strip()
        return f"below {value}" if item.is_negated else f"{value} or more"
    levels = predictor.level_names
    level = levels[int(item.value)]
    if not item.is_negated:
        return level
    if len(predictor.named_levels) == len(levels) == 2:
        return levels[1 - int(item.value)]
    return f"not {level}"


def _build_risk_table(study: ReportData, score: PointsScore) -> ReportTable:
    totals = score.list_totals()
    risks = score.compute_risks(np.array(totals))
    note = (
        f"The model predicts {study.outcome.describe_target()}. The risk is 1 / (1 + exp(-z)), "
        f"where z = {score.intercept:.6g} {'-' if score.slope < 0 else '+'} "
        f"{abs(score.slope):.6g} * total. The performance tables validate the procedure that "
        "built this score, which was repeated in each split."
    )
    return ReportTable(
        "Risk by total",
        "The predicted risk for each total of points.",
        ["Total", "Risk"],
        [[str(total), _format_risk(risk)] for total, risk in zip(totals, risks, strict=True)],
        note,
    )


def _format_risk(risk: float) -> str:
    if risk < MIN_SHOWN_RISK:
        return f"<{MIN_SHOWN_RISK:.1%}"
    return f">{1 - MIN_SHOWN_RISK:.1%}" if risk > 1 - MIN_SHOWN_RISK else f"{risk:.1%}"
