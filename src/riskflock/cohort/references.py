"""The columns that hold an existing score or risk, with which the models are compared."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from riskflock.cohort.builder import CohortBuildResult
from riskflock.errors import RiskflockError
from riskflock.inference.text import find_column, normalize_text
from riskflock.utils.formatting import format_count, quote_value

MIN_REFERENCE_ROWS = 10


class Reference(NamedTuple):
    """The column `name`, with one of `values` for each cohort row, or NaN.

    If `is_risk`, the values are probabilities. Otherwise, they are a score in any unit.
    """

    name: str
    is_risk: bool
    values: np.ndarray

    @property
    def label(self) -> str:
        """The option and the column, for the start of a message."""
        return f"{get_option_name(self.is_risk)} {quote_value(self.name)}"


def get_option_name(is_risk: bool) -> str:
    """Return the option that names a reference risk, or a reference score."""
    return "--reference-risk" if is_risk else "--reference-score"


def extract_references(
    build_result: CohortBuildResult, score_names: Iterable[str], risk_names: Iterable[str]
) -> list[Reference]:
    """Return the named columns of the cohort's rows. Raise `RiskflockError` for an invalid one."""
    references: dict[str, Reference] = {}
    for is_risk, names in ((False, score_names), (True, risk_names)):
        for name in names:
            reference = _extract_reference(build_result, name, is_risk)
            if references.setdefault(reference.name, reference).is_risk != is_risk:
                raise RiskflockError(f"{reference.label} is also given to --reference-score.")
    return list(references.values())


def _extract_reference(build_result: CohortBuildResult, name: str, is_risk: bool) -> Reference:
    table = build_result.table
    outcome = build_result.cohort.schema.outcome
    option = get_option_name(is_risk)
    if normalize_text(name) in map(normalize_text, table.dropped):
        raise RiskflockError(
            f"{option} {quote_value(name)} is also given to --drop. A reference is never a "
            "predictor, so remove it from --drop."
        )
    name = find_column(name, table.types, option)
    label = f"{option} {quote_value(name)}"
    role = build_result.roles.get(name)
    if role in ("outcome", "group", "site", "time"):
        raise RiskflockError(f"{label} is the study's {role} column. Choose another.")
    if table.types[name] != "number":
        raise RiskflockError(f"{label} must hold numbers, but has type {table.types[name]}.")
    if is_risk and not outcome.has_single_event:
        raise RiskflockError(
            f"{label} requires a binary outcome, but this one is {outcome.type_name}. Give the "
            "column to --reference-score."
        )
    values = build_result.frame[name].to_numpy(float)
    present_count = int(np.count_nonzero(~np.isnan(values)))
    if present_count < MIN_REFERENCE_ROWS:
        raise RiskflockError(
            f"{label} has a value in {format_count(present_count, 'row')}, but a comparison "
            f"requires at least {MIN_REFERENCE_ROWS}."
        )
    if not is_risk:
        return Reference(name, is_risk, values)
    risks = values / 100 if table.units.get(name) == "%" else values
    invalid_indices = np.flatnonzero((risks < 0) | (risks > 1))
    if len(invalid_indices):
        location = table.locate(int(build_result.cohort.rows[invalid_indices[0]]))
        raise RiskflockError(
            f"{label} must lie between 0 and 1, but is outside that range in "
            f"{format_count(len(invalid_indices), 'row')} (first: "
            f"{values[invalid_indices[0]]:.10g}, {location}). Divide percentages by 100, or give "
            "the column to --reference-score."
        )
    return Reference(name, is_risk, risks)
