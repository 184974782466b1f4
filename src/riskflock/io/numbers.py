"""The number grammar of `inference.numbers`, applied to whole Arrow arrays for type inference."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.numbers import (
    CURRENCY_PATTERN,
    CURRENCY_REPLACEMENT,
    FLAG_PATTERN,
    GROUPED_NUMBER_PATTERNS,
    LIMIT_PATTERN,
    PADDING_CHARACTERS,
    PLAIN_NUMBER_PATTERN,
    THOUSANDS_SEPARATORS,
    TYPOGRAPHIC_CHARACTERS,
)


def clean_number_cells(cells: pa.Array) -> pa.Array:
    """Lowercase `cells`, remove their padding, and replace typographic characters by ASCII."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        # NFKC alone would turn a superscript into a digit, and so 10⁹ into 109.
        cells = pc.replace_substring_regex(cells, r"\p{No}", "^")
        cells = pc.utf8_normalize(cells, "NFKC")
        for character, replacement in TYPOGRAPHIC_CHARACTERS.items():
            cells = pc.replace_substring(cells, character, replacement)
    cells = pc.utf8_lower(pc.ascii_trim(cells, PADDING_CHARACTERS))
    return pc.replace_substring_regex(cells, CURRENCY_PATTERN, CURRENCY_REPLACEMENT)


def parse_number_cells(cells: pa.Array, decimal_mark: str) -> np.ndarray:
    """Return the value of each of the cleaned `cells` under `decimal_mark`, or else NaN."""
    grouped_mask = pc.match_substring_regex(cells, GROUPED_NUMBER_PATTERNS[decimal_mark])
    if pc.any(grouped_mask).as_py():
        separator_pattern = f"[{THOUSANDS_SEPARATORS[decimal_mark]}]"
        ungrouped_cells = pc.replace_substring_regex(cells, separator_pattern, "")
        cells = pc.if_else(grouped_mask, ungrouped_cells, cells)
    if decimal_mark == ",":
        cells = pc.replace_substring(cells, ".", "x")  # a remaining point invalidates the cell
        cells = pc.replace_substring(cells, ",", ".")
    valid_cells = pc.if_else(pc.match_substring_regex(cells, PLAIN_NUMBER_PATTERN), cells, None)
    return pc.cast(valid_cells, pa.float64()).to_numpy(zero_copy_only=False)


def match_pattern(cells: pa.Array, pattern: str) -> np.ndarray:
    """Mark the `cells`, which has no nulls, that contain a match of the regular expression."""
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def find_number_cells(cells: list[str]) -> np.ndarray:
    """Mark the `cells` that are numbers under either decimal mark, with any limit sign or flag."""
    texts = pc.replace_substring_regex(pa.array(cells, pa.string()), LIMIT_PATTERN, "")
    cleaned_cells = clean_number_cells(pc.replace_substring_regex(texts, FLAG_PATTERN, r"\1"))
    point_mask = ~np.isnan(parse_number_cells(cleaned_cells, "."))
    comma_mask = ~np.isnan(parse_number_cells(cleaned_cells, ","))
    return point_mask | comma_mask
