"""The cell parser: one column's cells to numbers or level codes, under a known schema."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from math import inf, isnan, nan
from typing import Any, NoReturn

import numpy as np

from riskflock.errors import RiskflockError
from riskflock.inference.columns import Cells, EncodedCells, encode_cells, get_cell
from riskflock.inference.levels import count_checksum_digits, format_placeholder
from riskflock.inference.numbers import (
    MIN_LITRE_RATIO,
    clean_number_text,
    convert_to_fraction,
    parse_number,
    split_unit,
    strip_flag,
    strip_limit,
)
from riskflock.inference.schema import MAX_FRACTION, Interval, Predictor
from riskflock.inference.text import (
    DASH_TOKENS,
    MISSING_NUMBER_TOKENS,
    MISSING_VALUE_TOKENS,
    NEGATIVE_TOKENS,
    find_genotype_keys,
    format_cell,
    normalize_text,
    strip_text,
)
from riskflock.utils.formatting import format_list, quote_value

# The value of a checkbox that is explicitly not checked. It is scored as a blank is.
UNCHECKED = -inf

# Maps a row's index to its location for an error message, such as "line 7".
type RowLocator = Callable[[int], str]

# In a column with one of these units, L and H mean litres and hours, and are not flags.
_UNITS_BY_FLAG = {
    "l": frozenset(["dl", "cl", "ml", "μl", "cc"]),
    "h": frozenset(["s", "sec", "min", "mins", "minutes", "d", "days"]),
}
_NUMBER_TYPES = frozenset([float, int, type(None)])
_NOT_PLAIN_NUMBER_CHARACTER = re.compile(r"[^0-9.eE+-]")


def locate_record(row_index: int) -> str:
    """Return the location of a row of a request or a DataFrame."""
    return f"record {row_index + 1}"


def is_outside(values: np.ndarray, interval: Interval) -> np.ndarray:
    """Mark the `values` outside `interval`. NaN is not outside."""
    low, high = interval
    return (values < (-inf if low is None else low)) | (values > (inf if high is None else high))


@dataclass(frozen=True)
class NumberFormat:
    """What is known about the notation of a column's numbers.

    Attributes
    ----------
    decimal_mark : "." or ",", or None if it is unknown.
    is_declared : the user gave `decimal_mark`; otherwise it was inferred from the file.
    require_decimal_mark : without `decimal_mark`, refuse every cell whose value depends on it.
    """

    decimal_mark: str | None = None
    is_declared: bool = False
    require_decimal_mark: bool = False


UNKNOWN_FORMAT = NumberFormat()


class _InvalidCellError(Exception):
    """Its argument completes a sentence whose subject is the cell."""


class CellParser:
    """Base class of the parsers for one `predictor`.

    `missing_values` are cells that mean "not measured", besides the predictor's own codes.
    """

    def __init__(self, predictor: Predictor, missing_values: Sequence[str]) -> None:
        self.predictor = predictor
        self.missing_codes = [*predictor.missing_codes, *missing_values]

    def parse_cells(
        self, cells: Cells, locate_row: RowLocator, number_format: NumberFormat = UNKNOWN_FORMAT
    ) -> np.ndarray:
        """Return the model's input for `cells`, shape (n_rows,), or raise at the first bad cell.

        A missing value is NaN, and an unchecked checkbox is `UNCHECKED`.
        """
        raise NotImplementedError

    def _map_distinct_cells(
        self, cells: Cells, locate_row: RowLocator, parse_cell: Callable[[Any], float]
    ) -> np.ndarray:
        """Apply `parse_cell` once to each distinct cell, and return the result for each row."""
        encoded = encode_cells(cells)
        values = np.empty(len(encoded.values))
        for index, cell in enumerate(encoded.values):
            try:
                values[index] = parse_cell(cell)
            except _InvalidCellError as error:
                self._raise_cell_error(encoded.indices == index, cells, locate_row, str(error))
        return values[encoded.indices]

    def _raise_cell_error(
        self, invalid_mask: np.ndarray, cells: Cells, locate_row: RowLocator, problem: str
    ) -> NoReturn:
        row_index = int(invalid_mask.argmax())
        cell = quote_value(format_cell(get_cell(cells, row_index)))
        location = f"column {quote_value(self.predictor.name)}, {locate_row(row_index)}"
        raise RiskflockError(f"{location}: {cell} {problem}.") from None

    def _is_in_missing_range(self, values: np.ndarray) -> np.ndarray:
        missing_mask = np.zeros(values.shape, bool)
        for interval in self.predictor.missing_ranges:
            missing_mask |= ~is_outside(values, interval)
        return missing_mask & ~np.isnan(values)


class NumberParser(CellParser):
    """Parses a numeric predictor.

    `training_range` resolves a cell that has two readings, a factor of 100 or 1,000 apart.
    `decimal_comma` says that the training file used decimal commas. If `allow_text`, a cell that
    is not a number is a missing value instead of an error.
    """

    def __init__(
        self,
        predictor: Predictor,
        missing_values: Sequence[str] = (),
        training_range: tuple[float, float] | None = None,
        decimal_comma: bool = False,
        allow_text: bool = False,
    ) -> None:
        super().__init__(predictor, missing_values)
        self.training_range = training_range
        self.decimal_comma = decimal_comma
        self.allow_text = allow_text
        # A value label, such as "none" for 0, has priority over a missing-value token.
        self.value_by_label = _map_labels_to_values(predictor.level_codes)
        self.missing_tokens = MISSING_NUMBER_TOKENS.difference(self.value_by_label)
        self.missing_numbers = []
        for code in self.missing_codes:
            self.missing_tokens |= {normalize_text(code)}
            self.missing_numbers.append(parse_number(clean_number_text(code)))

    def parse_cells(
        self, cells: Cells, locate_row: RowLocator, number_format: NumberFormat = UNKNOWN_FORMAT
    ) -> np.ndarray:
        """Return numbers, or the indices of their bins. See `CellParser.parse_cells`."""
        predictor = self.predictor
        values = self.parse_numbers(cells, locate_row, number_format)
        if predictor.valid_range:
            invalid_mask = is_outside(values, predictor.valid_range)
            if invalid_mask.any():
                problem = "is outside its valid range"
                self._raise_cell_error(invalid_mask, cells, locate_row, problem)
        inputs = values
        if predictor.cuts:
            inputs = np.where(np.isnan(values), nan, np.digitize(values, predictor.cuts))
        if predictor.is_checkbox:
            inputs = np.where(values == 0, UNCHECKED, inputs)
        return inputs

    def parse_numbers(
        self, cells: Cells, locate_row: RowLocator, number_format: NumberFormat = UNKNOWN_FORMAT
    ) -> np.ndarray:
        """Return the number in each cell, shape (n_rows,), with NaN for a missing value."""
        values = self._convert_plain_numbers(cells, number_format)
        if values is None:
            accept_unit = bool(self.find_unchecked_unit(cells))
            values = self._map_distinct_cells(
                cells, locate_row, lambda cell: self._parse_cell(cell, number_format, accept_unit)
            )
        if self.missing_numbers or self.predictor.missing_ranges:
            missing_mask = np.isin(values, self.missing_numbers) | self._is_in_missing_range(values)
            values = np.where(missing_mask, nan, values)
        if np.count_nonzero(infinite_mask := np.isinf(values)):
            self._raise_cell_error(infinite_mask, cells, locate_row, "is not finite")
        return values

    def find_unchecked_unit(self, cells: Cells) -> str:
        """Return the unit that all `cells` share if the model recorded none, and otherwise "".

        Such a unit is accepted. "%" is never returned, since the training range checks it.
        """
        if self.predictor.unit is not None or isinstance(cells, np.ndarray):
            return ""
        units = set()
        for cell in encode_cells(cells).values:
            text = format_cell(cell)
            if cell is not None and normalize_text(text) not in self.missing_tokens:
                units.add(split_unit(clean_number_text(text))[1].replace(" ", ""))
                if len(units) > 1 or not units.isdisjoint(["", "%"]):
                    return ""
        return units.pop() if units else ""

    def _convert_plain_numbers(
        self, cells: Cells, number_format: NumberFormat
    ) -> np.ndarray | None:
        """Convert `cells` in one call, or return None if any needs `_parse_cell`."""
        if isinstance(cells, EncodedCells) or (self.predictor.unit == "%" and self.training_range):
            return None
        if isinstance(cells, np.ndarray):
            return cells
        cell_types = set(map(type, cells))
        texts: Sequence[Any] = cells
        with suppress(ValueError, OverflowError):
            if cell_types <= _NUMBER_TYPES:
                return np.array(cells, float)
            is_point_decimal = number_format is UNKNOWN_FORMAT and not self.decimal_comma
            if (
                cell_types == {str}
                and is_point_decimal
                and not _NOT_PLAIN_NUMBER_CHARACTER.search("".join(texts))
            ):
                return np.array([float(cell) if cell else nan for cell in texts])
        return None

    def _parse_cell(
        self, cell: str | float | None, number_format: NumberFormat, accept_unit: bool
    ) -> float:
        if cell is None:
            return nan
        if not isinstance(cell, str):
            return self._check_percent_scale(float(Decimal(cell)))  # a huge integer becomes inf
        key = normalize_text(cell)
        if key in self.missing_tokens:
            return nan
        if key in self.value_by_label:
            return self.value_by_label[key]
        if self.predictor.is_checkbox and key in NEGATIVE_TOKENS:
            return 0.0
        text = clean_number_text(cell)
        value = self._parse_text(text, number_format)
        if isnan(value):
            text = self._strip_annotations(cell)
            value = self._parse_text(text, number_format)
        if not isnan(value):
            return self._check_percent_scale(value)
        text, unit = split_unit(text)
        value = self._parse_text(text, number_format)
        if isnan(value):
            if self.allow_text:
                return nan
            raise _InvalidCellError("is not a number")
        return value if accept_unit else self._check_unit(value, unit)

    def _strip_annotations(self, cell: str) -> str:
        """Return `cell`, cleaned and without its limit sign and flag."""
        cell = strip_limit(cell)
        text = clean_number_text(cell)
        number_text, suffix = split_unit(text)
        is_unit = bool(suffix) and self.predictor.unit in (suffix, *_UNITS_BY_FLAG.get(suffix, ()))
        if suffix == "l" and self.training_range:
            value = parse_number(number_text)
            is_too_low = MIN_LITRE_RATIO * value < self.training_range[0]
            is_unit |= is_too_low and self._is_in_training_range(1000 * value)
        return text if is_unit else clean_number_text(strip_flag(cell))

    def _parse_text(self, text: str, number_format: NumberFormat) -> float:
        """Return the value of cleaned `text` without a unit, or NaN if it is not a number."""
        readings = {mark: parse_number(text, mark) for mark in ".,"}
        is_ambiguous = abs(readings["."] - readings[","]) > 0
        mark = number_format.decimal_mark
        if not is_ambiguous:
            return readings[mark or ("," if isnan(readings["."]) else ".")]

        plausible_marks = [key for key in readings if self._is_in_training_range(readings[key])]
        if mark:
            is_thousands_separator = mark not in text
            is_implausible = bool(plausible_marks) and mark not in plausible_marks
            is_contradicted = is_thousands_separator and is_implausible
            if number_format.is_declared or not is_contradicted:
                return readings[mark]
        elif not number_format.require_decimal_mark:
            if len(plausible_marks) == 1 and ("," in text or self.decimal_comma):
                return readings[plausible_marks[0]]
            if "." in text:
                return readings["."]
        raise _InvalidCellError(
            "has a mark that could be a decimal mark or a thousands separator. Remove the "
            "thousands separator or, for a file, give --decimal"
        )

    def _check_unit(self, value: float, unit: str) -> float:
        """Return `value`, written with `unit`, on the scale of the training cells."""
        expected_unit = self.predictor.unit
        if unit.replace(" ", "") == (expected_unit or "").replace(" ", ""):
            return value
        if expected_unit:
            raise _InvalidCellError(
                f"has the unit {quote_value(unit)}, but the model was trained on "
                f"{quote_value(expected_unit)}"
            )
        if unit != "%" and expected_unit is None:
            raise _InvalidCellError(
                f"has the unit {quote_value(unit)}, which other cells of the column do not have. "
                "The model did not record its unit, so write every cell with the same one or none"
            )
        if unit != "%":
            raise _InvalidCellError(
                "is not a number: the model was trained on cells without the unit "
                f"{quote_value(unit)}"
            )
        if self.training_range is None or self.training_range[1] > MAX_FRACTION:
            return value
        if value != 0 and self._is_in_training_range(value):
            raise _InvalidCellError(
                f"could mean {value:g} or {value / 100:g} on the scale of the training cells, "
                "which had no unit. Write it without %"
            )
        return convert_to_fraction(value)

    def _check_percent_scale(self, value: float) -> float:
        """Return a `value` without a unit, unless it is evidently a fraction of a percentage."""
        if (
            self.predictor.unit == "%"
            and 0 < value <= 1
            and not self._is_in_training_range(value)
            and self._is_in_training_range(100 * value)
        ):
            raise _InvalidCellError(
                "looks like a fraction, but the model was trained on percentages. Write "
                f"{100 * value:g}, or {value:g}% if that is the value"
            )
        return value

    def _is_in_training_range(self, value: float) -> bool:
        if self.training_range is None:
            return False
        low, high = self.training_range
        return low <= value <= high


def _map_labels_to_values(label_by_code: dict[str, str]) -> dict[str, float]:
    """Return the value of each normalized label that is unique, and is not itself a number."""
    label_counts = Counter(map(normalize_text, label_by_code.values()))
    value_by_label = {}
    for code, label in label_by_code.items():
        key = normalize_text(label)
        value = parse_number(clean_number_text(code))
        is_text = bool(key) and isnan(parse_number(clean_number_text(label)))
        if is_text and label_counts[key] == 1 and not isnan(value):
            value_by_label[key] = value
    return value_by_label


class CategoryParser(CellParser):
    """Parses a categorical predictor. Case and padding are ignored, except in genotypes."""

    def __init__(self, predictor: Predictor, missing_values: Sequence[str] = ()) -> None:
        super().__init__(predictor, missing_values)
        self.code_by_level = {level: code for code, level in enumerate(predictor.levels)}
        self.checksum_digit_count = max(map(count_checksum_digits, predictor.levels), default=0)
        level_keys = {normalize_text(level): code for level, code in self.code_by_level.items()}

        # Each update takes priority over the earlier ones.
        missing_tokens = [*MISSING_VALUE_TOKENS, *DASH_TOKENS]
        self.code_by_key: dict[str, float] = {}
        if predictor.is_checkbox:
            for token in NEGATIVE_TOKENS:
                # A token that is itself a withheld level keeps the code that it had in training.
                if format_placeholder(token, self.checksum_digit_count) not in self.code_by_level:
                    self.code_by_key[token] = UNCHECKED
        self.code_by_key |= dict.fromkeys(missing_tokens, nan)
        for key, digit in (("false", "0"), ("true", "1")):  # SPSS and Stata have no booleans
            if key in level_keys and level_keys.keys() <= {"false", "true"}:
                self.code_by_key[digit] = level_keys[key]
        for file_code, level in predictor.level_codes.items():
            self.code_by_key[normalize_text(file_code)] = self.code_by_level[level]
        self.code_by_key |= dict.fromkeys(map(normalize_text, self.missing_codes), nan)
        self.code_by_key |= level_keys
        for key in find_genotype_keys(predictor.levels):
            del self.code_by_key[key]

    def parse_cells(
        self, cells: Cells, locate_row: RowLocator, number_format: NumberFormat = UNKNOWN_FORMAT
    ) -> np.ndarray:
        """Return the index of each cell's level. See `CellParser.parse_cells`."""
        return self._map_distinct_cells(cells, locate_row, self._parse_cell)

    def _parse_cell(self, cell: str | float | None) -> float:
        code = self.find_code(cell)
        if code is not None:
            return code
        if not self.predictor.named_levels:
            raise _InvalidCellError("is not one of the levels in the training rows")
        raise _InvalidCellError(f"is not one of {format_list(self.predictor.named_levels)}")

    def find_code(self, cell: str | float | None) -> float | None:
        """Return the value of `cell` in `parse_cells`, or None if it is an unknown level."""
        if cell is None:
            return nan
        text = format_cell(cell)
        if text in self.code_by_level:
            return self.code_by_level[text]
        if (stripped_text := strip_text(text)) in self.code_by_level:
            return self.code_by_level[stripped_text]
        # With a decimal comma, the code 2 may be written as 2,0.
        spellings = [text, text.replace(",", ".")]
        for key in map(normalize_text, spellings):
            if key in self.code_by_key:
                return self.code_by_key[key]
        if self._is_in_missing_range(np.array(parse_number(clean_number_text(text)))):
            return nan
        for spelling in spellings:
            placeholder = format_placeholder(spelling, self.checksum_digit_count)
            if placeholder in self.code_by_level:
                return self.code_by_level[placeholder]
        return None
