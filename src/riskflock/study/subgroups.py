"""The assignment of a cohort's rows to the subgroups that a column defines."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from riskflock.cohort.builder import CohortBuildResult
from riskflock.cohort.schema import assign_bins
from riskflock.errors import RiskflockError
from riskflock.inference.text import find_column, format_cell, normalize_text
from riskflock.stats.profile import round_to_scale
from riskflock.utils.formatting import quote_value

# A numeric column with more distinct values is cut into tertiles.
MAX_UNBINNED_VALUES = 6
MAX_SUBGROUPS = 100
MISSING_LEVEL = "not recorded"
INELIGIBLE_ROLES = ("outcome", "identifier", "group", "date", "text")


def assign_subgroups(
    build_result: CohortBuildResult, column_names: Iterable[str]
) -> dict[str, pd.Categorical]:
    """Return, for each of `column_names`, the subgroup of each row of the cohort.

    A numeric column is cut at its `table.bins`, or else into tertiles if it has many values.
    """
    available_names = [*build_result.frame, *build_result.table.dropped]
    names = [find_column(name, available_names, "subgroups") for name in column_names]
    return {name: _assign_levels(build_result, name).array for name in names}


def _assign_levels(build_result: CohortBuildResult, name: str) -> pd.Series:
    role = build_result.roles.get(name)
    if role in INELIGIBLE_ROLES:
        raise RiskflockError(f"{quote_value(name)} is read as {role}, so it cannot make subgroups.")
    if name in build_result.frame:
        column = build_result.frame[name]
    else:
        column = _parse_dropped_column(build_result, name)
    predictors = build_result.cohort.schema.predictors
    cuts = next((predictor.cuts for predictor in predictors if predictor.name == name), None)
    if column.dtype == float and (cuts or column.nunique() > MAX_UNBINNED_VALUES):
        levels = assign_bins(column, cuts or _compute_tertile_cuts(column))
    else:
        levels = _merge_spellings(column)
    if len(levels.cat.categories) > MAX_SUBGROUPS:
        raise RiskflockError(f"{quote_value(name)} would make over {MAX_SUBGROUPS} subgroups.")
    if not levels.isna().any():
        return levels
    if MISSING_LEVEL not in levels.cat.categories:
        levels = levels.cat.add_categories(MISSING_LEVEL)
    return levels.fillna(MISSING_LEVEL)


def _parse_dropped_column(build_result: CohortBuildResult, name: str) -> pd.Series:
    """Return the dropped column `name`, which was read as text, as numbers if all cells parse."""
    table = build_result.table
    cells = table.dropped[name].iloc[build_result.cohort.rows]
    normalized_cells = cells.str.replace(",", ".") if table.decimal_comma else cells
    numbers = pd.to_numeric(normalized_cells, errors="coerce").astype(float)
    return numbers if numbers.count() == cells.count() else cells


def _compute_tertile_cuts(column: pd.Series) -> list[float]:
    low, high = column.quantile([1 / 3, 2 / 3])
    cuts = round_to_scale(np.array([low, high]), high - low or column.std())
    if (column.dropna() % 1 == 0).all():
        cuts = np.ceil(cuts)
    return np.unique(cuts).tolist()


def _merge_spellings(column: pd.Series) -> pd.Series:
    """Return `column` as categories, with one for values that differ only in case or padding."""
    levels_by_key: dict[str, str] = {}
    levels_by_value = {}
    for value in sorted(column.dropna().unique()):
        text = format_cell(value)
        levels_by_value[value] = levels_by_key.setdefault(normalize_text(text), text)
    dtype = pd.CategoricalDtype(list(levels_by_key.values()))
    return column.astype(object).map(levels_by_value).astype(dtype)
