"""Cells that hold two numbers, such as 120/80. A column of them gives two numeric predictors."""

import re
from collections.abc import Iterable

import numpy as np

from riskflock.inference.text import MISSING_NUMBER_TOKENS, format_cell, normalize_text

PRESSURE_PARTS = ("systolic", "diastolic")
GENERIC_PARTS = ("first", "second")

_INDEX_BY_SUFFIX = {
    f" ({part})": index
    for parts in (PRESSURE_PARTS, GENERIC_PARTS)
    for index, part in enumerate(parts)
}
_PART_SUFFIXES = tuple(_INDEX_BY_SUFFIX)
_LEADING_ZEROS = re.compile(r"^0+(?=\d)")
_PAIR = re.compile(r"([\d.,]+|-*) ?/ ?([\d.,]+|-*)(\D*)")


def format_part_names(source_name: str, parts: Iterable[str]) -> list[str]:
    """Return the names of the predictors that the column `source_name` is split into."""
    return [f"{source_name} ({part})" for part in parts]


def find_pair_sources(names: Iterable[str]) -> dict[str, str]:
    """Return, for each of `names` that `format_part_names` can give, its source column's name."""
    return {name: name.rpartition(" (")[0] for name in names if name.endswith(_PART_SUFFIXES)}


def extract_part(cells: Iterable[object], part_name: str) -> list[str | None]:
    """Return the side of each of `cells` that the predictor `part_name` takes, with any unit.

    A single number becomes text such as "120/?", which no parser accepts.
    """
    part_index = _INDEX_BY_SUFFIX[part_name[part_name.rindex(" (") :]]
    return [_extract_cell_part(cell, part_index) for cell in cells]


def _extract_cell_part(cell: object, part_index: int) -> str | None:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return None
    text = format_cell(cell)
    key = normalize_text(text)
    if key in MISSING_NUMBER_TOKENS:
        return text
    if match := _PAIR.fullmatch(key):
        part = _LEADING_ZEROS.sub("", match[part_index + 1])
        return part + match[3] if part.strip("-") else None
    return f"{text}/?" if any(map(str.isdigit, key)) else text
