"""Conversion of the time column to sortable numbers."""

from itertools import product

import numpy as np
import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.inference.cells import RowLocator
from riskflock.utils.formatting import quote_value

FORMAT_SAMPLE_ROWS = 20

_NUMERIC_FORMATS = [
    f"{day_and_month}-{year}{time}"
    for day_and_month, year, time in product(
        ("%d-%m", "%m-%d"), ("%Y", "%y"), ("", " %H:%M", " %H:%M:%S")
    )
]
_MONTH_NAME_FORMATS = ["%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%d%b%Y", "%b %d, %Y"]


def convert_to_times(
    column: pd.Series, date_format: str | None, locate_row: RowLocator
) -> np.ndarray:
    """Return a numeric `column` unchanged, and dates as seconds since the Unix epoch.

    Without `date_format`, every known format that parses all cells must give the same row order.
    """
    if column.dtype == float:
        return column.to_numpy()
    cells = column.astype("str")
    if date_format is None:
        cells = cells.str.replace("日", "").str.replace(r"(?<=\d)[/.年月](?=\d)", "-", regex=True)
    formats = [date_format] if date_format else ["ISO8601", *_NUMERIC_FORMATS, *_MONTH_NAME_FORMATS]
    # Testing each format on a sample avoids parsing the whole column with all of them.
    sample = cells[:FORMAT_SAMPLE_ROWS]
    candidates = [candidate for candidate in formats if _parse_dates(sample, candidate).count()]
    parsed_columns = [_parse_dates(cells, candidate) for candidate in candidates or formats[:1]]
    complete_columns = [dates for dates in parsed_columns if dates.notna().all()]
    if not complete_columns:
        row_index = int(max(parsed_columns, key=pd.Series.count).isna().argmax())
        raise RiskflockError(
            f"column {quote_value(column.name)}, {locate_row(row_index)}: "
            f"{quote_value(column.iloc[row_index])} is not a date in the format of the other "
            "cells. Correct it, or give --date-format, such as %d/%m/%Y."
        )
    dates, *alternatives = complete_columns
    if any(not alternative.rank().equals(dates.rank()) for alternative in alternatives):
        raise RiskflockError(
            f"in column {quote_value(column.name)}, {quote_value(column.iloc[0])} could have the "
            "day or the month first. Give --date-format, such as %d/%m/%Y."
        )
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _parse_dates(cells: pd.Series, date_format: str) -> pd.Series:
    try:
        return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise RiskflockError(f"{quote_value(date_format)} is not a date format: {error}") from None
