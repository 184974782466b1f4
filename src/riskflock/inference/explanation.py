"""One patient's prediction as a sum of the predictors' contributions."""

from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

from riskflock.inference.schema import Predictor

# Model evaluations for each row. Contributions are exact up to 12 and 8 predictors respectively.
PATIENT_EVALUATION_COUNT = 4096
BATCH_EVALUATION_COUNT = 256


class Contribution(NamedTuple):
    """The change in the prediction that is attributed to having `value` and not `typical_value`."""

    predictor: str
    value: str
    typical_value: str
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """`baseline` plus the `contributions`, which are largest first, equals `prediction`.

    Attributes
    ----------
    score_column : the explained output column, such as "risk".
    is_risk : whether that is a probability.
    baseline : the prediction for a patient with the typical value of every predictor.
    """

    score_column: str
    is_risk: bool
    baseline: float
    prediction: float
    contributions: list[Contribution]


def format_input(predictor: Predictor, value: float) -> str:
    """Return the model's input `value` as the level, the bin, or the number with its unit."""
    if isnan(value):
        return "no" if predictor.is_checkbox else "missing"
    if predictor.level_names:
        return predictor.level_names[int(value)]
    return f"{value:.10g} {predictor.unit or ''}".strip()
