"""A file's rows under a model's schema. The file's notation is inferred; its types are not."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.errors import RiskflockError
from riskflock.inference.cells import CategoryParser, CellParser, NumberFormat, NumberParser
from riskflock.inference.columns import Cells, encode_cells, extract_arrow_cells
from riskflock.inference.levels import is_withheld_level
from riskflock.inference.model import Model
from riskflock.inference.rows import ParsedRows, RowParser, build_auxiliary_parser
from riskflock.inference.schema import AuxiliaryColumn
from riskflock.inference.text import find_column, format_cell, normalize_text
from riskflock.io.columns import Column
from riskflock.io.declarations import check_readable, get_header_units
from riskflock.io.pairs import extract_part_column
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import (
    clean_missing_values,
    find_filled_rows,
    find_summary_rows,
    infer_decimal_marks,
    name_columns,
)
from riskflock.utils.findings import make_note, make_warning
from riskflock.utils.formatting import quote_value


class ScoringChunk:
    """The rows of `raw_table`, read for `model`. Trailing summary rows are removed from it.

    If `keep_blank_rows`, every other row of the file remains, so that outputs align with it.
    `outcome_columns` are numeric outcomes to parse too, which the file must have.
    """

    def __init__(
        self,
        raw_table: RawTable,
        model: Model,
        settings: ReadSettings,
        keep_blank_rows: bool = True,
        outcome_columns: Sequence[AuxiliaryColumn] = (),
    ) -> None:
        self.raw_table = raw_table
        self.model = model
        self.settings = settings
        self.missing_values = [*model.schema.missing_values, *settings.missing_values]
        if keep_blank_rows:
            raw_table.restore_blank_rows()
        else:
            raw_table.select_rows(find_filled_rows(raw_table))
        if not raw_table.row_count:
            raise RiskflockError("there are no rows of data.")

        self.cells = name_columns(raw_table)
        self.column_names = list(self.cells)
        self._split_pairs()
        # Maps a name in the schema to the file's name for that column.
        self.source_names = self._match_columns([column.name for column in outcome_columns])

        schema = replace(model.schema, missing_values=self.missing_values)
        self._row_parser = RowParser(schema, model.training_ranges)
        self._cell_parsers: dict[str, CellParser] = dict(self._row_parser.cell_parsers)
        for column in [*schema.numeric_filter_columns, *outcome_columns]:
            if column.name in self.source_names:
                self._cell_parsers[column.name] = build_auxiliary_parser(column, schema)

        summary_mask = find_summary_rows(raw_table, self._is_summary_label)
        raw_table.is_last_chunk = False  # so that summary rows are removed only once
        if summary_mask.any():
            raw_table.select_rows(~summary_mask)
            self.cells = {name: cells.filter(~summary_mask) for name, cells in self.cells.items()}
        self.findings = raw_table.findings
        self._check_columns()
        for index, finding in enumerate(self.findings):
            if finding.code == "hidden_rows" and finding.level == "stop":
                if not keep_blank_rows:
                    raise RiskflockError(finding.message)
                # Each row has its own output, so a hidden row cannot bias any other.
                message = "The sheet has hidden rows, which are scored. See --hidden-rows."
                self.findings[index] = make_warning(finding.code, message)

    def parse_rows(self) -> ParsedRows:
        """Parse the predictors and check the filters."""
        columns = {name: self._extract_cells(name) for name in self.source_names}
        rows = self._row_parser.parse_rows(columns, self.raw_table.locate, self._number_formats)
        self._warn_of_unchecked_units()
        self._record_detection_limits()
        return rows

    def read_columns(self) -> dict[str, Any]:
        """Return the predictors, and the numeric outcomes and filter columns, by schema name.

        Ranges and bins are not yet applied. An unknown level stays as it is written, since a
        filter may yet exclude its row.
        """
        columns: dict[str, Any] = {}
        for name, parser in self._cell_parsers.items():
            cells = self._extract_cells(name)
            if isinstance(parser, NumberParser):
                number_format = self._number_formats[name]
                columns[name] = parser.parse_numbers(cells, self.raw_table.locate, number_format)
            elif isinstance(parser, CategoryParser):
                encoded = encode_cells(cells)
                levels = [_get_level_text(parser, cell) for cell in encoded.values]
                columns[name] = pd.array(levels, dtype="str")[encoded.indices]
        self._warn_of_unchecked_units()
        self._record_detection_limits()
        return columns

    def find_unused_columns(self) -> list[str]:
        """Return the file's columns that are not predictors."""
        predictor_columns = {self.source_names[name] for name in self.model.schema.predictor_names}
        predictor_columns |= self._split_names
        return [name for name in self.cells if name not in predictor_columns]

    def get_text_column(self, name: str) -> pd.Series:
        """Return the file's column `name`, with each cell as it is written."""
        return pd.Series(pc.cast(self.cells[name], pa.string()), dtype="str")

    @cached_property
    def shared_decimal_mark(self) -> str | None:
        """The decimal mark of all numeric columns, or None if they do not determine one."""
        marks = {number_format.decimal_mark for number_format in self._number_formats.values()}
        return marks.pop() if len(marks) == 1 else None

    def _split_pairs(self) -> None:
        """Add each predictor that the file has only as a part of a column of pairs."""
        self._split_names = set()
        name_by_key = {normalize_text(name): name for name in self.cells}
        for name, source in self.model.schema.pair_sources.items():
            source_name = name_by_key.get(normalize_text(source))
            if source_name and normalize_text(name) not in name_by_key:
                self.cells[name] = extract_part_column(self.cells[source_name], name)
                self._split_names.add(source_name)

    def _check_columns(self) -> None:
        """Raise if a column of the model has no usable values, or another unit in its header."""
        header_units = get_header_units(self.raw_table)
        units = {predictor.name: predictor.unit for predictor in self.model.schema.predictors}
        for name, source_name in self.source_names.items():
            if stop := check_readable(source_name, self.cells[source_name], self.raw_table):
                raise RiskflockError(stop.message)
            unit = header_units.get(source_name)
            expected_unit = units.get(name)
            if unit and expected_unit and unit.replace(" ", "") != expected_unit.replace(" ", ""):
                raise RiskflockError(
                    f"the header gives column {quote_value(source_name)} the unit "
                    f"{quote_value(unit)}, but the model was trained on "
                    f"{quote_value(expected_unit)}."
                )

    def _match_columns(self, outcome_names: list[str]) -> dict[str, str]:
        schema = self.model.schema
        source_names = {
            name: find_column(name, self.cells, "required")
            for name in [*schema.predictor_names, *outcome_names]
        }
        column_keys = set(map(normalize_text, self.cells))
        for name in schema.optional_names:
            if normalize_text(name) in column_keys:
                source_names[name] = find_column(name, self.cells, "filters")
        return source_names

    @cached_property
    def _number_columns(self) -> dict[str, Column]:
        missing_values = clean_missing_values(self.missing_values)
        columns = {}
        for name, parser in self._cell_parsers.items():
            if isinstance(parser, NumberParser):
                cells = self.cells[self.source_names[name]]
                columns[name] = Column(name, cells, self.raw_table.locate, missing_values, "number")
        return columns

    @cached_property
    def _number_formats(self) -> dict[str, NumberFormat]:
        is_ambiguous = self.model.schema.decimal_comma
        default_mark = None if is_ambiguous else self.raw_table.default_decimal_mark
        declared_mark = self.settings.decimal
        columns = list(self._number_columns.values())
        return {
            name: NumberFormat(mark, is_declared=bool(declared_mark), require_decimal_mark=True)
            for name, mark in infer_decimal_marks(columns, declared_mark, default_mark).items()
        }

    def _record_detection_limits(self) -> None:
        for name, column in self._number_columns.items():
            if column.plain_numbers is None and column.distinct.notation.limit_mask.any():
                message = f"In {quote_value(name)}, a value beyond a limit is read at that limit."
                self.findings.append(make_note("detection_limits", message, name))

    def _warn_of_unchecked_units(self) -> None:
        """Add a warning for each column whose unit cannot be compared with the training cells'."""
        for name, parser in self._cell_parsers.items():
            if not isinstance(parser, NumberParser):
                continue
            if unit := parser.find_unchecked_unit(self._extract_cells(name)):
                message = (
                    f"{quote_value(name)} has the unit {quote_value(unit)}, which cannot be "
                    "checked: the model did not record the unit of its training cells. Make sure "
                    "that it is the same, or train the model again."
                )
                self.findings.append(make_warning("unchecked_unit", message, name))

    @cached_property
    def _known_labels(self) -> dict[str, Collection[str]]:
        """By name in the schema, the texts that the model expects in the column."""
        schema = self.model.schema
        filter_values = {row_filter.column: row_filter.values for row_filter in schema.filters}
        return filter_values | {predictor.name: predictor.levels for predictor in schema.predictors}

    def _extract_cells(self, name: str) -> Cells:
        source_name = self.source_names[name]
        column = self._number_columns.get(name)
        if column is not None:
            is_plain = (
                not column.is_stored_as_text or self._number_formats[name].decimal_mark == "."
            )
            if is_plain and column.plain_numbers is not None:
                return column.plain_numbers
        elif coding := self.raw_table.codings.get(source_name):
            # A file's labels are used if the model was trained on labels, and otherwise its codes.
            known_keys = set(map(normalize_text, self._known_labels[name]))
            if not known_keys.isdisjoint(map(normalize_text, coding.labels.values())):
                return coding.apply_labels(self.cells[source_name])
        return extract_arrow_cells(self.cells[source_name])

    def _is_summary_label(self, cells: pa.ChunkedArray, row_index: int) -> bool:
        """Return whether a cell such as "total" cannot be a value of its column, `cells`."""
        cell = cells[row_index].as_py()
        for name, parser in self._cell_parsers.items():
            if self.cells[self.source_names[name]] is not cells:
                continue
            if isinstance(parser, NumberParser):
                return normalize_text(cell) not in parser.value_by_label
            return CategoryParser(parser.predictor).find_code(cell) is None
        # Among record numbers it is a label. Among words it may be a name or an operation.
        first_cell = str(cells.drop_null()[0])
        return any(character.isdigit() for character in first_cell)


def _get_level_text(parser: CategoryParser, cell: Any) -> str | None:
    """Return the level that `cell` stands for, None if it is missing, or else its own text."""
    code = parser.find_code(cell)
    if code is None:
        return format_cell(cell)
    if not np.isfinite(code):
        return None
    level = parser.predictor.levels[int(code)]
    return format_cell(cell) if is_withheld_level(level) else level
