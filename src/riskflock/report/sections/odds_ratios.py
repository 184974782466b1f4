"""The adjusted odds ratios, or the reason for their omission."""

from riskflock.evaluation.associations import (
    MAX_TERMS,
    AdjustedOddsRatios,
    Term,
    build_terms,
    estimate_adjusted_odds_ratios,
    find_omission_reason,
)
from riskflock.report.data import ReportData
from riskflock.report.document import Block, ReportTable, Section


def build_odds_ratio_section(study: ReportData) -> Section | None:
    """Return the section, or None for a continuous outcome."""
    if not study.outcome.is_classification:
        return None
    return Section("odds-ratios", "Odds ratios", [_build_block(study)])


def _build_block(study: ReportData) -> Block:
    cohort = study.cohort
    if not study.outcome.has_single_event:
        return _format_omission("they require a single yes/no outcome")
    if cohort.has_visits:
        return _format_omission(
            "patients have repeated observations, and the regression requires independent rows"
        )
    predictors = cohort.schema.predictors
    selected_names = set(study.records[study.best_model].predictors)
    indices = [
        index
        for index in study.source.list_predictor_indices()
        if predictors[index].name in selected_names
    ]
    if len(indices) > MAX_TERMS:
        return _format_omission(f"there are more than {MAX_TERMS} predictors")
    terms = build_terms([predictors[index] for index in indices], cohort.X[:, indices])
    if reason := find_omission_reason(len(terms), cohort.y):
        return _format_omission(reason)

    odds_ratios = estimate_adjusted_odds_ratios(terms, cohort.y)
    rows = []
    for ratio in odds_ratios.ratios:
        text = "not estimable (separation)"
        if ratio.is_estimable:
            text = f"{ratio.value:#.4g} ({ratio.low:#.4g} to {ratio.high:#.4g})"
        rows.append(_format_row(ratio.term, text))
    for term in odds_ratios.collinear_terms:
        rows.append(_format_row(term, "not estimable (collinear)"))
    columns = ["Predictor", "Comparison", "Odds ratio (95% CI)"]
    note = _format_note(odds_ratios, is_selection=len(indices) < len(predictors))
    caption = "Adjusted odds ratios."
    return ReportTable("Odds ratios", caption, columns, rows, note, text_column_count=2)


def _format_omission(reason: str) -> str:
    return f"Odds ratios are omitted, because {reason}."


def _format_row(term: Term, text: str) -> list[str]:
    return [", ".join(term.predictor_names), term.contrast, text]


def _format_note(odds_ratios: AdjustedOddsRatios, is_selection: bool) -> str:
    interval_method = "profile-likelihood" if odds_ratios.uses_profile_likelihood else "Wald"
    note = (
        "From an unpenalised multivariable logistic regression on the whole cohort, with "
        f"{interval_method} confidence intervals. This regression is descriptive, and is not one "
        'of the compared models. The reference level follows "vs", and is the most frequent level '
        "of a category. Missing values are compared with the median or the reference level. Terms "
        "that apply to fewer than three patients are adjusted for, but not shown."
    )
    if odds_ratios.collinear_terms:
        note += " A collinear term is determined by the others, and was left out of the regression."
    if is_selection:
        note += (
            " The predictors were selected using the same data, so the confidence intervals are "
            "too narrow."
        )
    return note
