"""The outcome types by name, and the choice of one for a table's outcome columns."""

from typing import Annotated, Any

import pandas as pd
from pydantic import AfterValidator

from riskflock.config import make_validation_error
from riskflock.errors import RiskflockError, suggest_name
from riskflock.inference.text import format_cell
from riskflock.outcomes.base import FittedOutcome, Outcome, OutcomeType
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.outcomes.multiclass import MulticlassOutcome
from riskflock.outcomes.multilabel import MultilabelOutcome
from riskflock.outcomes.regression import RegressionOutcome
from riskflock.utils.formatting import quote_value

# Integers with more distinct values than this are taken for a measurement.
MAX_INFERRED_CLASSES = 10

OUTCOME_REGISTRY: dict[str, OutcomeType] = {
    outcome_type.type_name: outcome_type
    for outcome_type in (BinaryOutcome, MulticlassOutcome, MultilabelOutcome, RegressionOutcome)
}


def _check_type_name(name: str) -> str:
    if name not in OUTCOME_REGISTRY:
        problem = f"{name!r} is not an outcome type. {suggest_name(name, OUTCOME_REGISTRY)}"
        raise make_validation_error([], problem)
    return name


OutcomeTypeName = Annotated[str, AfterValidator(_check_type_name)]


def parse_outcome(values: Outcome | dict[str, Any]) -> Outcome:
    """Return the outcome that stored `values` describe, as an instance of its type's class."""
    if isinstance(values, Outcome):
        return values
    return OUTCOME_REGISTRY[values["kind"]].model_validate(values)


def fit_outcome(frame: pd.DataFrame, type_name: str | None, positive: list[str]) -> FittedOutcome:
    """Describe and encode the outcome columns `frame`, which have no missing values.

    `type_name` is inferred if it is None. `positive` lists the values that are the event.
    """
    for name, column in frame.items():
        if (column == column.iloc[0]).all():
            value = quote_value(format_cell(column.iloc[0]))
            raise RiskflockError(
                f"the outcome {quote_value(name)} is {value} in every row, so there is nothing to "
                "predict."
            )
    outcome_type = OUTCOME_REGISTRY[type_name] if type_name else _infer_type(frame, positive)
    if positive and not outcome_type.has_threshold:
        raise RiskflockError(
            f"--positive requires a yes/no outcome, but this one is {outcome_type.type_name}."
        )
    return outcome_type.fit(frame, positive)


def _infer_type(frame: pd.DataFrame, positive: list[str]) -> OutcomeType:
    if frame.shape[1] > 1:
        return MultilabelOutcome
    column = frame.iloc[:, 0]
    value_count = column.nunique()
    if positive or value_count == 2:
        return BinaryOutcome
    if column.dtype == float and (value_count > MAX_INFERRED_CLASSES or (column % 1).any()):
        return RegressionOutcome
    return MulticlassOutcome
