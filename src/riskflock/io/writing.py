"""CSV output that is safe from formula injection in a spreadsheet."""

import re

import pandas as pd

# Signs alone, as in a test result of "+" or "-", and a signed number do not start a formula.
_FORMULA_PREFIX = re.compile(r"[=@\t\r]|[+-](?![+-]*$|\d+\.?\d*$)")


def format_csv(frame: pd.DataFrame, header: bool = True) -> bytes:
    """Return `frame` as UTF-8 CSV, with an apostrophe before any text that is a formula."""
    text_columns = frame.select_dtypes(exclude="number")
    frame = frame.assign(**{name: _escape_formulas(text_columns[name]) for name in text_columns})
    frame = frame.rename(columns=_escape_formula)
    return frame.to_csv(index=False, header=header, lineterminator="\n").encode()


def _escape_formulas(column: pd.Series) -> pd.Series:
    return column.map({cell: _escape_formula(cell) for cell in column.dropna().unique()})


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell
