"""Whole rows under an input schema: the model's input matrix, and the study's filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan

import numpy as np

from riskflock.inference.cells import (
    UNCHECKED,
    UNKNOWN_FORMAT,
    CategoryParser,
    CellParser,
    NumberFormat,
    NumberParser,
    RowLocator,
    is_outside,
    locate_record,
)
from riskflock.inference.columns import Cells, EncodedCells, encode_cells
from riskflock.inference.numbers import clean_number_text, parse_number, split_unit
from riskflock.inference.pairs import extract_part
from riskflock.inference.schema import AuxiliaryColumn, InputSchema, Predictor, RowFilter
from riskflock.inference.text import format_cell, normalize_text


@dataclass(frozen=True)
class ParsedRows:
    """Rows that are ready to be scored.

    Attributes
    ----------
    inputs : numbers and codes with NaN where a value is imputed, shape (n_rows, n_predictors).
    missing_mask : which cells were missing, shape (n_rows, n_predictors).
    excluded_masks : by column, the rows that its filter would have excluded, shape (n_rows,).
    """

    inputs: np.ndarray
    missing_mask: np.ndarray
    excluded_masks: dict[str, np.ndarray]


class RowParser:
    """Parses the columns of `schema`. `training_ranges` is by predictor; see `NumberParser`."""

    def __init__(
        self, schema: InputSchema, training_ranges: Mapping[str, tuple[float, float]] = frozendict()
    ) -> None:
        self.schema = schema
        self._pair_sources = schema.pair_sources
        self.cell_parsers: dict[str, CellParser] = {}
        for predictor in schema.predictors:
            if predictor.type == "category":
                parser: CellParser = CategoryParser(predictor, schema.missing_values)
            else:
                training_range = training_ranges.get(predictor.name)
                parser = NumberParser(
                    predictor, schema.missing_values, training_range, schema.decimal_comma
                )
            self.cell_parsers[predictor.name] = parser
        self._filter_parsers = self.cell_parsers | {
            column.name: build_auxiliary_parser(column, schema, allow_text=True)
            for column in schema.numeric_filter_columns
        }

    def parse_rows(
        self,
        columns: Mapping[str, Cells],
        locate_row: RowLocator = locate_record,
        number_formats: Mapping[str, NumberFormat] = frozendict(),
    ) -> ParsedRows:
        """Parse `columns`, which has every predictor, or raise `RiskflockError` at a bad cell."""
        for name, source_name in self._pair_sources.items():
            if name not in columns:
                pairs, indices = encode_cells(columns[source_name])
                columns = {**columns, name: EncodedCells(extract_part(pairs, name), indices)}
        values = [
            parser.parse_cells(columns[name], locate_row, number_formats.get(name, UNKNOWN_FORMAT))
            for name, parser in self.cell_parsers.items()
        ]
        inputs = np.array(values).T
        missing_mask = np.isnan(inputs)
        inputs[inputs == UNCHECKED] = np.nan
        excluded_masks = {}
        for row_filter in self.schema.filters:
            name = row_filter.column
            if name not in columns:
                continue
            cells = columns[name]
            parser = self._filter_parsers.get(name)
            if isinstance(parser, NumberParser):
                number_format = number_formats.get(name, UNKNOWN_FORMAT)
                cells = parser.parse_numbers(cells, locate_row, number_format)
            excluded_masks[name] = find_excluded_rows(row_filter, cells)
        return ParsedRows(inputs, missing_mask, excluded_masks)


def build_auxiliary_parser(
    column: AuxiliaryColumn, schema: InputSchema, allow_text: bool = False
) -> NumberParser:
    """Return a parser with a predictor's unit and scale rules. See `NumberParser`."""
    predictor = Predictor(
        column.name,
        "number",
        level_codes=column.level_codes,
        unit=column.unit,
        missing_codes=column.missing_codes,
        missing_ranges=column.missing_ranges,
    )
    return NumberParser(
        predictor, schema.missing_values, column.training_range, schema.decimal_comma, allow_text
    )


def find_excluded_rows(row_filter: RowFilter, cells: Cells) -> np.ndarray:
    """Mark the rows that `row_filter` excludes, which include those with a missing value."""
    encoded = encode_cells(cells)
    numbers = _parse_filter_numbers(encoded.values, ".,")
    if row_filter.value_range:
        excluded_mask = np.isnan(numbers) | is_outside(numbers, row_filter.value_range)
    else:
        included_keys = {normalize_text(value) for value in row_filter.values}
        has_key = [normalize_text(format_cell(cell)) in included_keys for cell in encoded.values]
        has_number = np.isin(numbers, _parse_filter_numbers(row_filter.values, "."))
        excluded_mask = ~(np.array(has_key, bool) | has_number)
    return excluded_mask[encoded.indices]


def _parse_filter_numbers(cells: Sequence[object], decimal_marks: str) -> np.ndarray:
    """Return the number in each of `cells` without its unit, or NaN if there is none."""
    numbers = []
    for cell in cells:
        text = clean_number_text(format_cell(cell))
        candidates = (
            parse_number(number_text, mark)
            for number_text in (text, split_unit(text)[0])
            for mark in decimal_marks
        )
        numbers.append(next((value for value in candidates if not isnan(value)), np.nan))
    return np.array(numbers, float)
