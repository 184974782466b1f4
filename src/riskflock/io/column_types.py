"""Inference of a column's type from its cells."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.text import (
    DASH_TOKENS,
    MISSING_VALUE_TOKENS,
)
from riskflock.io.distinct_cells import DistinctCells
from riskflock.io.settings import ColumnType

# A column with more distinct values than this is text, unless it is declared a category.
MAX_INFERRED_LEVELS = 100
# Each pair is (levels, rows per level). A column with more levels and fewer rows is text too.
SPARSE_LEVEL_LIMITS = ((6, 2), (20, 10))
# Up to this many distinct values with a unit, such as the doses "5 mg" and "10 mg", are levels.
MAX_LEVELS_WITH_UNIT = 12
# Up to this many distinct values, such as 0, 1, 2 and >2, are levels if a limit equals a value.
MAX_LEVELS_WITH_LIMIT = 6
# More suffixes than this are parts of codes, and not units.
MAX_MIXED_UNITS = 5
# A float holds every integer only up to this value.
MAX_EXACT_INTEGER = 2**53
# One value with a leading zero is a typo, unless it is in at least this fraction of the rows.
MIN_ZERO_PADDED_FRACTION = 0.05
MIN_DISTINCT_NUMBERS = 5
MIN_DISTINCT_NUMBERS_IF_CENSORED = 3
TYPE_SAMPLE_ROWS = 100
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERN = (
    r"^(\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{2}(\d\d)?\b"
    rf"|\d{{4}}[-/年](0\d|1[0-2])月?$|\d{{1,2}}:\d\d:\d\d$|\d{{1,2}}[-/ ]?{_MONTH}[-/ ,]*\d{{2,4}}"
    r"|(0?[1-9]|1[0-2])[-/](19|20)\d\d$|([01]?\d|2[0-3]):[0-5]\d( ?[ap]m)?$"
    rf"|{_MONTH}[-/ .]+\d{{1,2}}\b|{_MONTH}[-/ ]\d{{4}})"
)
_COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_MIN_COMPACT_DATE = 1900_00_00
_MAX_COMPACT_DATE = 2100_00_00
_ZERO_PADDED_CODE_PATTERN = r"^(0\d+|0\d\d\.\d\d?)$"  # 0117, or ICD-9's 042.1
_DIGITS_PATTERN = r"^\d+$"


def infer_column_type(distinct: DistinctCells, plain_numbers: np.ndarray | None) -> ColumnType:
    """Return a column's type. `plain_numbers` are its values, if Arrow can cast every cell."""
    if plain_numbers is not None:
        if _is_compact_date(distinct, plain_numbers):
            return "date"
        return _infer_code_type(distinct) if _may_be_codes(distinct, plain_numbers) else "number"
    number_mask = _find_number_cells(distinct)
    text_mask = ~number_mask & ~distinct.missing_number_mask
    if distinct.count_rows(number_mask) > distinct.count_rows(text_mask):
        return _infer_code_type(distinct)
    if distinct.match_tokens(MISSING_VALUE_TOKENS | DASH_TOKENS).all():
        return "number"
    date_count = distinct.count_rows(distinct.match_pattern(_DATE_PATTERN))
    if date_count > distinct.count_rows(text_mask) / 2:
        return "date"
    if _is_measurement(distinct, number_mask, text_mask):
        return "number"  # so that the conversion reports the cells that cannot be parsed
    return _infer_level_type(distinct)


def _infer_level_type(distinct: DistinctCells) -> ColumnType:
    present_mask = ~distinct.missing_number_mask
    level_count = len(pc.unique(distinct.cleaned_cells.filter(present_mask)))
    return "category" if can_be_levels(level_count, distinct.count_rows(present_mask)) else "text"


def _find_number_cells(distinct: DistinctCells) -> np.ndarray:
    """Mark the distinct cells that are numbers, unlike the levels "5 mg", "4L" or "<50"."""
    notation = distinct.notation
    values = np.fmax(distinct.values_by_mark["."], distinct.values_by_mark[","])
    number_mask = ~np.isnan(values)
    level_count = (~distinct.missing_number_mask).sum()
    if level_count > MAX_LEVELS_WITH_UNIT:
        return number_mask
    exact_mask = number_mask & ~notation.limit_mask
    if notation.limit_mask.any():
        has_collision = np.isin(values[notation.limit_mask], values[exact_mask]).any()
        is_ordinal = has_collision and level_count <= MAX_LEVELS_WITH_LIMIT
        if is_ordinal or exact_mask.sum() < MIN_DISTINCT_NUMBERS_IF_CENSORED:
            return np.zeros_like(number_mask)
    has_fractions = (np.trunc(values) != values)[number_mask].any()
    if notation.unit not in ("", "%"):
        return number_mask & ~notation.unit_mask
    return number_mask if has_fractions else number_mask & ~notation.flag_mask


def _may_be_codes(distinct: DistinctCells, values: np.ndarray) -> bool:
    """Return whether any of the plain numbers has a leading zero, or too many digits."""
    if np.fmax.reduce(values) >= MAX_EXACT_INTEGER:
        return True
    if distinct.cells.type != pa.string():
        return False
    zero_mask = pc.starts_with(distinct.cells, "0")
    if not pc.any(zero_mask).as_py():
        return False
    return bool((values[zero_mask.fill_null(False).to_numpy()] >= 1).any())


def _infer_code_type(distinct: DistinctCells) -> ColumnType:
    """Return "number", unless the cells are codes that conversion to numbers would alter."""
    row_count = distinct.count_rows(~distinct.missing_number_mask)
    lengths = pc.binary_length(distinct.cleaned_cells).to_numpy()
    long_mask = lengths >= len(str(MAX_EXACT_INTEGER))
    if long_mask.any():
        long_mask &= distinct.match_pattern(_DIGITS_PATTERN)
        if distinct.count_rows(long_mask) > row_count / 2:
            return _infer_level_type(distinct)
    return _infer_level_type(distinct) if count_zero_padded_codes(distinct) else "number"


def count_zero_padded_codes(distinct: DistinctCells) -> int:
    """Return the number of rows with a code such as 0117, or 0 if they may be one typo."""
    present_mask = ~distinct.missing_number_mask
    padded_mask = distinct.match_pattern(_ZERO_PADDED_CODE_PATTERN) & present_mask
    padded_count = distinct.count_rows(padded_mask)
    min_count = max(2, MIN_ZERO_PADDED_FRACTION * distinct.count_rows(present_mask))
    return padded_count if padded_mask.sum() > 1 or padded_count >= min_count else 0


def _is_compact_date(distinct: DistinctCells, values: np.ndarray) -> bool:
    """Return whether every cell is empty or has the form YYYYMMDD."""
    if not _MIN_COMPACT_DATE < np.fmin.reduce(values[:TYPE_SAMPLE_ROWS]) < _MAX_COMPACT_DATE:
        return False
    return bool((distinct.match_pattern(_COMPACT_DATE_PATTERN) | distinct.match_tokens([""])).all())


def _is_measurement(
    distinct: DistinctCells, number_mask: np.ndarray, text_mask: np.ndarray
) -> bool:
    """Return whether a column is numeric although most of its rows are not numbers."""
    has_many_numbers = number_mask.sum() >= max(MIN_DISTINCT_NUMBERS, 2 * text_mask.sum())
    unit_mask = distinct.notation.unit_mask
    has_mixed_units = (
        (unit_mask | number_mask).sum() > MAX_LEVELS_WITH_UNIT
        and distinct.notation.unit_count <= MAX_MIXED_UNITS
        and distinct.count_rows(unit_mask & text_mask) > distinct.count_rows(text_mask) / 2
    )
    # Such a column would otherwise be excluded as free text.
    fraction_count = (number_mask & distinct.match_pattern(r"\d[.,]\d")).sum()
    has_many_fractions = fraction_count >= max(MIN_DISTINCT_NUMBERS, text_mask.sum() / 4)
    return bool(has_many_numbers or has_mixed_units or has_many_fractions)


def can_be_levels(level_count: int, row_count: int) -> bool:
    """Return whether `row_count` rows have few enough distinct values to be a category."""
    is_sparse = any(
        level_count > max(max_levels, row_count / min_rows_per_level)
        for max_levels, min_rows_per_level in SPARSE_LEVEL_LIMITS
    )
    return level_count <= MAX_INFERRED_LEVELS and not is_sparse
