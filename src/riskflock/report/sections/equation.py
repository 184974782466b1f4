"""The full equation of the study's regression model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from riskflock.evaluation.comparison import BASELINE_MODEL
from riskflock.evaluation.equation import EquationTerm, recover_equation
from riskflock.inference.levels import is_withheld_level
from riskflock.inference.schema import Predictor
from riskflock.report.data import ReportData
from riskflock.report.document import Block, ReportTable, Section

MAX_EQUATION_PREDICTORS = 100
MAX_EQUATION_SCORES = 8
# A risk nearer than this to 0 or 1 has too few significant digits to check the equation against.
MIN_PRECISE_RISK = 1e-8


class Link(NamedTuple):
    """The map from a model's predictions to its linear scores, and a sentence on the inverse."""

    compute_scores: Callable[[np.ndarray], np.ndarray]
    description: str


def _compute_logits(risks: np.ndarray) -> np.ndarray:
    return logit(np.where(np.minimum(risks, 1 - risks) < MIN_PRECISE_RISK, np.nan, risks))


def _compute_log_ratios(risks: np.ndarray) -> np.ndarray:
    log_risks = np.log(np.where(risks > 0, risks, np.nan))
    return log_risks - log_risks[:, :1]


LINKS = {
    "identity": Link(np.asarray, "The prediction is the score."),
    "logistic": Link(_compute_logits, "The risk is 1 / (1 + exp(-score))."),
    "softmax": Link(
        _compute_log_ratios,
        "A class's risk is exp(score), divided by the sum of exp(score) over the classes.",
    ),
}


def build_equation_section(study: ReportData) -> Section | None:
    """Return the section, or None if the study has no regression model."""
    if study.predict_baseline is None:
        return None
    return Section("equation", "Equation", [_build_block(study, study.predict_baseline)])


def _build_block(study: ReportData, predict: Callable[[np.ndarray], np.ndarray]) -> Block:
    outcome = study.outcome
    predictors = study.cohort.schema.predictors
    omission = f"The equation of {BASELINE_MODEL} is omitted, because"
    if len(predictors) > MAX_EQUATION_PREDICTORS or len(outcome.score_names) > MAX_EQUATION_SCORES:
        return f"{omission} it has too many coefficients to print."
    link = LINKS[outcome.link]
    equation = recover_equation(
        lambda X: link.compute_scores(predict(X)), predictors, study.cohort.X
    )
    if equation is None:
        return f"{omission} its preprocessing is not additive in the predictors."

    positions = np.argsort(study.source.list_predictor_indices())
    rows = [["Intercept", "1", *_format_coefficients(equation.intercepts)]]
    has_rare_levels = False
    for term in sorted(equation.terms, key=lambda term: positions[term.predictor_index]):
        predictor = predictors[term.predictor_index]
        if multiplier := _describe_multiplier(predictor, term):
            rows.append([predictor.name, multiplier, *_format_coefficients(term.coefficients)])
        else:
            has_rare_levels = True
    note = (
        "A patient's score is the sum of each coefficient times its multiplier. "
        f"{link.description} A missing value, and a level that is not listed, has a multiplier of "
        "0. The coefficients are penalised, and include the imputation and scaling."
    )
    if has_rare_levels:
        note += " The terms of levels with fewer than three patients are withheld."
    headings = outcome.score_names if len(outcome.score_names) > 1 else ["Coefficient"]
    return ReportTable(
        "Equation",
        f"The equation of {BASELINE_MODEL}, fitted on the whole cohort.",
        ["Term", "Multiplier", *headings],
        rows,
        note,
        text_column_count=2,
    )


def _describe_multiplier(predictor: Predictor, term: EquationTerm) -> str | None:
    """Return the value that multiplies the coefficient, or None for a withheld level."""
    if term.code is None:
        return f"its value, in {predictor.unit}" if predictor.unit else "its value"
    if np.isnan(term.code):
        return "1 if missing"
    level = predictor.level_names[int(term.code)]
    return None if is_withheld_level(level) else f"1 if {level}"


def _format_coefficients(coefficients: np.ndarray) -> list[str]:
    return [f"{coefficient:z.6g}" for coefficient in coefficients]
