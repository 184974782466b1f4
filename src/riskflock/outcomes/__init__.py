"""One class for each outcome type. Everywhere else, the encoded outcome `y` is opaque."""

from riskflock.outcomes.base import Outcome, OutcomeType
from riskflock.outcomes.registry import (
    OUTCOME_REGISTRY,
    OutcomeTypeName,
    fit_outcome,
    parse_outcome,
)

__all__ = [
    "OUTCOME_REGISTRY",
    "Outcome",
    "OutcomeType",
    "OutcomeTypeName",
    "fit_outcome",
    "parse_outcome",
]
