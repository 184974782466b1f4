"""One column, and its conversion to numbers, categories or text."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.errors import RiskflockError
from riskflock.inference.cells import RowLocator
from riskflock.inference.text import (
    DASH_TOKENS,
    MISSING_VALUE_TOKENS,
    SPREADSHEET_ERROR_TOKENS,
    find_genotype_keys,
    normalize_text,
    strip_text,
)
from riskflock.io.column_types import TYPE_SAMPLE_ROWS, count_zero_padded_codes, infer_column_type
from riskflock.io.distinct_cells import DistinctCells
from riskflock.io.number_conversion import NumberConverter
from riskflock.io.numbers import clean_number_cells
from riskflock.io.raw_table import DeclaredCategory
from riskflock.io.settings import ColumnType
from riskflock.utils.findings import Finding, make_note
from riskflock.utils.formatting import format_count, quote_value

# A longer column is tested on a sample first, so that a cast of text fails early.
MAX_ROWS_WITHOUT_SAMPLING = 10_000

_TEST_RESULT_PATTERN = r"[+±]|^pos|^trace|阳"


class Column:
    """One column's `cells`, with their inferred type.

    Text is processed once for each distinct cell, and not at all in a column of plain numbers.
    `missing_values` are additional missing-value tokens, after `clean_number_cells`.
    `category` is what the file declares about the levels.

    Attributes
    ----------
    distinct : the distinct cells.
    type : `declared_type`, or else the inferred one.
    is_stored_as_text : the file does not store the cells as integers or floats.
    unit : the unit of the values that `to_numbers` returned, or "".
    detection_limits : those of its values that were written as limits, such as "<0.5".
    plain_numbers : the values, shape (n_rows,), if Arrow can cast every cell; otherwise None.
    findings : the notes, warnings and stops so far. A cell that causes a stop becomes NaN.
    missing_token_counts : by spelling, the non-empty cells that were converted to missing values.
    """

    def __init__(
        self,
        name: str,
        cells: pa.ChunkedArray,
        locate_row: RowLocator,
        missing_values: Collection[str],
        declared_type: ColumnType | None,
        category: DeclaredCategory | None = None,
    ) -> None:
        if not is_supported(cells):
            raise RiskflockError(f"column {quote_value(name)} has nested or binary values.")
        self.findings: list[Finding] = []
        if pa.types.is_duration(cells.type):
            cells = pc.divide(cells, pa.scalar(3600, pa.duration("s")))
            message = f"{quote_value(name)} has durations, which are read in hours."
            self.findings.append(make_note("durations", message, name))
        if pa.types.is_temporal(cells.type):
            declared_type = declared_type or "date"
        self.name = name
        self.declared_type = declared_type
        self.category = category or DeclaredCategory([])
        self.unit = ""
        self.detection_limits: list[float] = []
        self.missing_token_counts = Counter[str]()
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        self.is_stored_as_text = not is_numeric
        if self.is_stored_as_text or cells.type == pa.float32():
            cells = pc.cast(cells, pa.string())  # through text, a float32 0.1 stays 0.1
        self.cells = cells
        self.distinct = DistinctCells(cells, locate_row, missing_values)
        self.plain_numbers = self._cast_to_numbers() if declared_type in (None, "number") else None
        self.type = declared_type or infer_column_type(self.distinct, self.plain_numbers)

    def count_decimal_marks(self) -> Counter[str]:
        """Return, by decimal mark, the count of cells that are numbers under only that mark."""
        if self.type != "number" or not self.is_stored_as_text:
            return Counter()
        point_mask = ~np.isnan(self.distinct.values_by_mark["."])
        comma_mask = ~np.isnan(self.distinct.values_by_mark[","])
        point_count = self.distinct.counts[point_mask & ~comma_mask].sum()
        comma_count = self.distinct.counts[comma_mask & ~point_mask].sum()
        return +Counter({".": point_count, ",": comma_count})  # unary plus removes zeros

    def to_numbers(self, decimal_mark: str | None, is_declared: bool) -> np.ndarray:
        """Return the values, shape (n_rows,), with NaN for a missing value.

        `is_declared` says that the user gave `decimal_mark`. If that is None, a cell whose value
        depends on the mark causes a stop.
        """
        converter = NumberConverter(self.name, self.distinct, self.findings)
        if self.plain_numbers is not None and (decimal_mark == "." or not self.is_stored_as_text):
            values = self.plain_numbers
        else:
            values = converter.parse_numbers(decimal_mark, is_declared)
            self.unit = converter.unit
            limit_mask = self.distinct.notation.limit_mask[self.distinct.indices]
            self.detection_limits = np.unique(values[limit_mask]).tolist()
            self._record_missing_tokens(self.distinct.missing_number_mask)
        return converter.check_values(values, check_scale=self.declared_type is None)

    def to_text(self) -> pd.Series:
        """Return the cells without surrounding whitespace, with NaN for a missing value."""
        trimmed_cells = pc.utf8_trim_whitespace(self.distinct.values)
        cells = pc.if_else(self._find_missing_text(), None, trimmed_cells)
        return pd.Series(cells.take(self.distinct.indices), dtype="str")

    def to_category(self) -> pd.Categorical:
        """Return the levels, with the spellings of each merged under its most frequent one."""
        spellings = [strip_text(cell) for cell in self.distinct.values.to_pylist()]
        genotype_keys = find_genotype_keys(spellings)
        keys = []
        for spelling in spellings:
            key = normalize_text(spelling)
            keys.append(spelling if key in genotype_keys else key)

        missing_mask = self._find_missing_text()
        spelling_counts: dict[str, Counter[str]] = {}
        for index in np.flatnonzero(~missing_mask):
            counts = spelling_counts.setdefault(keys[index], Counter())
            counts[spellings[index]] += self.distinct.counts[index]
        level_by_key = {
            key: max(sorted(counts), key=counts.__getitem__)
            for key, counts in sorted(spelling_counts.items())
        }
        if self.category.is_ordered:
            ranks = {normalize_text(level): rank for rank, level in enumerate(self.category.levels)}
            ordered_keys = sorted(level_by_key, key=lambda key: ranks.get(normalize_text(key), 0))
            level_by_key = {key: level_by_key[key] for key in ordered_keys}
        if merged_count := sum(len(counts) > 1 for counts in spelling_counts.values()):
            # The spellings are not quoted, because the column may hold patients' names.
            message = (
                f"In {quote_value(self.name)}, spellings that differ only in case or punctuation "
                f"were merged, for {format_count(merged_count, 'level')}."
            )
            self.findings.append(make_note("spellings", message, self.name))
        code_by_key = {key: code for code, key in enumerate(level_by_key)}
        codes = np.where(missing_mask, -1, [code_by_key.get(key, -1) for key in keys])
        levels = pd.Index(level_by_key.values(), dtype="str")
        return pd.Categorical.from_codes(
            codes[self.distinct.indices], levels, self.category.is_ordered
        )

    def _cast_to_numbers(self) -> np.ndarray | None:
        try:
            if len(self.cells) > MAX_ROWS_WITHOUT_SAMPLING:
                pc.cast(self.cells[:TYPE_SAMPLE_ROWS], pa.float64(), safe=False)
            return pc.cast(self.cells, pa.float64(), safe=False).to_numpy()
        except pa.ArrowInvalid:
            return None

    def _record_leading_zeros(self) -> None:
        """Add a note if only leading zeros keep the column from being numeric."""
        if self.type == "date" or self.declared_type:
            return
        if padded_count := count_zero_padded_codes(self.distinct):
            message = (
                f"{quote_value(self.name)} has {format_count(padded_count, 'cell')} with a leading "
                "zero, so it is read as codes. If it is a quantity, declare it as a number in "
                "table.types."
            )
            self.findings.append(make_note("leading_zeros", message, self.name))

    def _record_missing_tokens(self, missing_mask: np.ndarray) -> None:
        """Count the distinct cells in `missing_mask`, and add a note for spreadsheet errors."""
        cells = self.distinct.values.filter(missing_mask).to_pylist()
        for cell, count in zip(cells, self.distinct.counts[missing_mask], strict=True):
            self.missing_token_counts[strip_text(cell)] += int(count)
        del self.missing_token_counts[""]
        error_count = sum(
            count
            for token, count in self.missing_token_counts.items()
            if token.lower() in SPREADSHEET_ERROR_TOKENS
        )
        if error_count:
            message = (
                f"{quote_value(self.name)} has "
                f"{format_count(error_count, 'spreadsheet error cell')}, read as missing."
            )
            self.findings.append(make_note("error_cells", message, self.name))

    def _find_missing_text(self) -> np.ndarray:
        """Mark and record the distinct cells that are missing values in a non-numeric column."""
        self._record_leading_zeros()
        # Beside "+" or "trace", a dash is a negative test result.
        is_dash_a_level = self.type == "category" and (
            self.declared_type == "category"
            or self.distinct.match_pattern(_TEST_RESULT_PATTERN).any()
        )
        tokens = MISSING_VALUE_TOKENS if is_dash_a_level else MISSING_VALUE_TOKENS | DASH_TOKENS
        if self.category.levels:
            level_keys = clean_number_cells(pa.array(self.category.levels, pa.string()))
            tokens -= set(level_keys.to_pylist()) - {""}
        missing_mask = self.distinct.match_tokens(tokens)
        self._record_missing_tokens(missing_mask)
        return missing_mask


def is_supported(cells: pa.ChunkedArray) -> bool:
    """Return whether each of `cells` is a scalar that has a form as text."""
    cell_type = cells.type
    if cell_type == pa.string() or pa.types.is_primitive(cell_type):
        return True
    try:
        pc.cast(cells, pa.string())
    except pa.ArrowException:
        return False
    return True
