"""Checks that an outcome's classes and its missing values have not been confused."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from riskflock.cohort.values import MAX_DISCRETE_VALUES, VERIFY_ADVICE
from riskflock.errors import RiskflockError
from riskflock.inference.text import (
    DASH_TOKENS,
    MISSING_NUMBER_TOKENS,
    NEGATIVE_TOKENS,
    format_cell,
    normalize_text,
)
from riskflock.outcomes import fit_outcome
from riskflock.outcomes.base import FittedOutcome
from riskflock.utils.findings import Finding, make_stop
from riskflock.utils.formatting import format_count, format_list, quote_value

MAX_MISSING_FRACTION = 0.5

_UNKNOWN_TOKENS = MISSING_NUMBER_TOKENS - DASH_TOKENS - {"none"}
_NO_EVENT_TOKENS = NEGATIVE_TOKENS | DASH_TOKENS | {"none"}


def fit_provisional_outcome(
    frame: pd.DataFrame, type_name: str | None, positive: list[str]
) -> FittedOutcome:
    """Call `fit_outcome`. If the event is unknown, add a stop and assume the rarer of two values.

    The audit can then list the table's other problems in the same run.
    """
    try:
        return fit_outcome(frame, type_name, positive)
    except RiskflockError as error:
        if positive or frame.nunique().tolist() != [2]:
            raise
        row_counts = frame.iloc[:, 0].value_counts()
        rarer_values = [format_cell(row_counts[row_counts > 0].index[-1])]
        message = f"{error} Until then, the rarer value is assumed."
        stop = make_stop("positive", message, settings={"table.positive": rarer_values})
        return fit_outcome(frame, None, rarer_values)._replace(findings=[stop])


def check_levels(
    column: pd.Series,
    missing_tokens: Counter[str],
    declared_tokens: list[str],
    identifiers: pd.Series | None,
) -> Iterator[Finding]:
    """Yield a stop for a class that is read as missing, or a missing value read as a class.

    Parameters
    ----------
    column : an outcome column, including the rows in which it is missing.
    missing_tokens : by spelling, the count of its cells that were read as missing.
    declared_tokens : `table.missing_values`.
    identifiers : the patient of each row, if known.
    """
    name = str(column.name)
    values = column.dropna().unique()
    if not len(values) or (column.dtype == float and len(values) > MAX_DISCRETE_VALUES):
        return
    labels_by_key = {normalize_text(format_cell(value)): format_cell(value) for value in values}
    unknown_labels = [label for key, label in labels_by_key.items() if key in _UNKNOWN_TOKENS]
    if unknown_labels and len(values) - len(unknown_labels) > 1:
        message = (
            f"The outcome {quote_value(name)} has the class {format_list(unknown_labels)}. If it "
            f'means "not measured", declare it in table.missing_codes. {VERIFY_ADVICE}'
        )
        yield make_stop("sentinel", message, name, {"table.missing_codes": {name: unknown_labels}})
    if not _NO_EVENT_TOKENS.isdisjoint(labels_by_key):
        return

    # No class says "no event", so the cells that are read as missing may say it.
    ambiguous_keys = _NO_EVENT_TOKENS.difference(map(normalize_text, declared_tokens))
    tokens = [token for token in missing_tokens if normalize_text(token) in ambiguous_keys]
    if tokens:
        row_count = format_count(sum(missing_tokens[token] for token in tokens), "row")
        message = (
            f"The outcome {quote_value(name)} is {format_list(tokens)} in {row_count}, which would "
            'be excluded as missing. If it means "no event", give the column to --category '
            '(table.types); if it means "not measured", give the value to --missing.'
        )
        yield make_stop("missing_level", message, name, {"table.types": {name: "category"}})
        return

    has_outcome = column.notna()
    if identifiers is not None and not has_outcome.all():
        has_outcome = has_outcome.groupby(identifiers).any()
    is_undeclared = column.dtype != float and not declared_tokens
    if is_undeclared and has_outcome.mean() < 1 - MAX_MISSING_FRACTION:
        message = (
            f"The outcome {quote_value(name)} is missing for most patients, who would be excluded. "
            'If that means "no event", write it in the file. If it is unknown for them, give the '
            "column to --verified (table.verified)."
        )
        yield make_stop("missing_level", message, name, {"table.verified": [name]})
