"""The check and the warning for missing predictors in a table that a model scores."""

import numpy as np
import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.inference.model import Model
from riskflock.utils.formatting import format_count, format_list, quote_value

# In a shorter table, a predictor can be missing from every row by chance.
MIN_ROWS_FOR_EMPTY_COLUMN_CHECK = 20
MAX_LISTED_COUNTS = 20


def check_empty_columns(model: Model, missing_counts: np.ndarray, row_count: int) -> None:
    """Raise if a predictor that was complete in training is missing from all `row_count` rows.

    `missing_counts` has shape (n_predictors,).
    """
    profiles = model.document.training["predictors"]
    predictors = zip(model.schema.predictor_names, profiles, missing_counts, strict=True)
    empty_names = [
        name
        for name, profile, missing_count in predictors
        # The last of a profile's proportions is that of its missing values.
        if missing_count == row_count and profile["shares"][-1] == 0
    ]
    if empty_names and row_count >= MIN_ROWS_FOR_EMPTY_COLUMN_CHECK:
        raise RiskflockError(
            f"column {format_list(empty_names)} is missing in all {row_count:,} rows, but was "
            "never missing in training. Fill it in, or train a model without it (--drop)."
        )


def format_missing_counts(model: Model, missing_counts: np.ndarray) -> str:
    """Return a clause that lists the nonzero `missing_counts`, shape (n_predictors,)."""
    counts = pd.Series(missing_counts, model.schema.predictor_names)
    nonzero_counts = counts[counts > 0]
    largest_counts = nonzero_counts.nlargest(MAX_LISTED_COUNTS)
    parts = [
        f"{quote_value(name)} in {format_count(count, 'row')}"
        for name, count in largest_counts.items()
    ]
    if unlisted_count := len(nonzero_counts) - len(largest_counts):
        parts.append(f"and {format_count(unlisted_count, 'other predictor')}")
    return f"Missing values were imputed: {', '.join(parts)}"
