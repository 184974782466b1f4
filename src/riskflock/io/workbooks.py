"""A table from an Excel workbook. Error cells are read as text, so that they can be counted."""

from bisect import bisect_right
from collections import defaultdict
from io import BytesIO, StringIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
lazy import xlrd

from riskflock.errors import RiskflockError, suggest_name
from riskflock.inference.text import normalize_text
from riskflock.io.header import SAMPLE_ROWS, find_layout
from riskflock.io.limits import check_shape
from riskflock.io.numbers import find_number_cells
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings
from riskflock.io.xlsx import Sheet, XlsxWorkbook, classify_number_format, format_number
from riskflock.utils.findings import Finding, make_note, make_stop
from riskflock.utils.formatting import format_count, format_list, quote_value

# A sheet with this many rows that contain a number is a table, and not a page of notes.
MIN_NUMERIC_ROWS = 3

type Workbook = XlsxWorkbook | XlsWorkbook


class XlsWorkbook:
    """The .xls workbook in `content`, with the interface of `XlsxWorkbook`."""

    def __init__(self, content: bytes) -> None:
        self._book = xlrd.open_workbook(
            file_contents=content, logfile=StringIO(), formatting_info=True, ragged_rows=True
        )
        self.sheet_names: list[str] = self._book.sheet_names()
        self.hidden_names = {sheet.name for sheet in self._book.sheets() if sheet.visibility}

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        """Return the sheet `name`, or only its first `max_row_count` non-blank rows."""
        source = self._book.sheet_by_name(name)
        sheet = Sheet(
            hidden_lines={index + 1 for index, row in source.rowinfo_map.items() if row.hidden},
            merged_ranges=[(left, top + 1, bottom) for top, bottom, left, _ in source.merged_cells],
        )
        for line, row in enumerate(source.get_rows(), 1):
            texts = (self._format_cell(cell, index, sheet) for index, cell in enumerate(row))
            if cells := {index: text for index, text in enumerate(texts) if text.strip()}:
                sheet.rows[line] = cells
            if len(sheet.rows) == max_row_count:
                break
        return sheet

    def _format_cell(self, cell: Any, column_index: int, sheet: Sheet) -> str:
        match cell.ctype:
            case xlrd.XL_CELL_NUMBER | xlrd.XL_CELL_DATE:
                number_format = self._book.format_map[self._book.xf_list[cell.xf_index].format_key]
                kind = classify_number_format(number_format.format_str or "")
                if kind == "duration":
                    sheet.duration_columns.add(column_index)
                elif cell.ctype == xlrd.XL_CELL_DATE:
                    kind = "date"
                return format_number(cell.value, kind, bool(self._book.datemode))
            case xlrd.XL_CELL_BOOLEAN:
                return str(bool(cell.value))
            case xlrd.XL_CELL_ERROR:
                return xlrd.error_text_from_code.get(cell.value, "")
        return cell.value


def read_xlsx(content: bytes, settings: ReadSettings) -> RawTable:
    """Read one sheet of an .xlsx workbook. A formula is read as its saved value."""
    with ZipFile(BytesIO(content)) as archive:
        return _read_workbook(XlsxWorkbook(archive), settings)


def read_xls(content: bytes, settings: ReadSettings) -> RawTable:
    """Read one sheet of an .xls workbook."""
    return _read_workbook(XlsWorkbook(content), settings)


def _read_workbook(workbook: Workbook, settings: ReadSettings) -> RawTable:
    sheet_name = _select_sheet(workbook, settings.sheet)
    sheet = workbook.read_sheet(sheet_name)
    if not sheet.rows:
        raise RiskflockError("the sheet is empty.")
    column_count = max(map(max, sheet.rows.values())) + 1
    check_shape(len(sheet.rows), column_count)
    lines = sorted(sheet.rows)
    sample = [
        [sheet.rows[line].get(index, "") for index in range(column_count)]
        for line in lines[:SAMPLE_ROWS]
    ]
    layout = find_layout(sample, lines[:SAMPLE_ROWS], settings.header)
    data_lines = lines[layout.data_index :]
    first_line = lines[layout.data_index - 1] + 1 if layout.data_index else lines[0]

    findings = []
    if len(workbook.sheet_names) > 1:
        findings.append(make_note("sheet", f"Read the sheet {quote_value(sheet_name)}."))
    findings += layout.findings
    for column_index, markers in sheet.placeholders.items():
        for line, marker in markers.items():
            sheet.rows[line][column_index] = marker
    findings += _fill_merged_cells(sheet, data_lines)
    if layout.names and sheet.duration_columns:
        names = [layout.names[index] for index in sorted(sheet.duration_columns)]
        message = f"Durations are read in hours: {format_list(names)}."
        findings.append(make_note("durations", message))
    row_offsets = np.array(data_lines, int) - first_line
    if hidden_lines := [line for line in data_lines if line in sheet.hidden_lines]:
        findings.append(_describe_hidden_rows(hidden_lines, settings.hidden_rows))
        if settings.hidden_rows == "exclude":
            data_lines = [line for line in data_lines if line not in sheet.hidden_lines]
            row_offsets = np.array(data_lines, int) - first_line
            row_offsets -= np.searchsorted(hidden_lines, data_lines)
    return RawTable(
        names=layout.names,
        columns=_build_columns([sheet.rows[line] for line in data_lines], column_count),
        locate=lambda row_index: f"line {data_lines[row_index]}",
        findings=findings,
        row_offsets=row_offsets,
        units=layout.units,
        has_uncalculated_cells=any(sheet.placeholders.values()),
    )


def _fill_merged_cells(sheet: Sheet, data_lines: list[int]) -> list[Finding]:
    """Copy the value of each merged cell to the other `data_lines` that it spans."""
    cell_count = 0
    previous_end = (-1, 0)
    for column_index, first_line, last_line in sorted(sheet.merged_ranges):
        start = bisect_right(data_lines, first_line)
        text = sheet.rows.get(first_line, {}).get(column_index)
        is_overlapping = (column_index, first_line) <= previous_end  # only in a corrupt file
        if start == 0 or text is None or is_overlapping:  # at 0, the cell is in the header
            continue
        previous_end = (column_index, last_line)
        for line in data_lines[start : bisect_right(data_lines, last_line)]:
            sheet.rows[line][column_index] = text
            cell_count += 1
    if not cell_count:
        return []
    message = f"{format_count(cell_count, 'cell')} took the value of the merged cell above."
    return [make_note("merged_cells", message)]


def _describe_hidden_rows(hidden_lines: list[int], choice: str | None) -> Finding:
    hidden_rows = format_count(len(hidden_lines), "hidden row")
    if choice:
        return make_note("hidden_rows", f"{hidden_rows} {choice}d.")
    message = (
        f"The sheet has {hidden_rows} (first: line {hidden_lines[0]}), from a filter or hidden by "
        "hand. Give --hidden-rows include or --hidden-rows exclude."
    )
    return make_stop("hidden_rows", message, settings={"table.hidden_rows": "include"})


def _build_columns(rows: list[dict[int, str]], column_count: int) -> list[pa.ChunkedArray]:
    """Transpose the sparse `rows`. The empty columns share one array."""
    cells_by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for row_index, row in enumerate(rows):
        for column_index, text in row.items():
            cells_by_column[column_index][row_index] = text
    columns = [pa.chunked_array([pa.nulls(len(rows), pa.string())])] * column_count
    for column_index, cells in cells_by_column.items():
        indices = np.full(len(rows), -1)
        indices[list(cells)] = np.arange(len(cells))
        texts = pa.array(list(cells.values()), pa.string())
        columns[column_index] = pa.chunked_array([texts.take(pa.array(indices, mask=indices < 0))])
    return columns


def _select_sheet(workbook: Workbook, requested_sheet: str | None) -> str:
    """Return the name of `requested_sheet`, which is a name or a number from 1."""
    names = workbook.sheet_names
    if requested_sheet is None:
        return names[0] if len(names) == 1 else _find_data_sheet(workbook)
    name_by_key = {str(number): name for number, name in enumerate(names, 1)}
    name_by_key |= {normalize_text(name): name for name in names}
    if name := name_by_key.get(normalize_text(requested_sheet)):
        return name
    suggestion = suggest_name(requested_sheet, names)
    raise RiskflockError(f"there is no sheet {quote_value(requested_sheet)}. {suggestion}")


def _find_data_sheet(workbook: Workbook) -> str:
    """Return the name of the one sheet that has a table, and raise if several visible ones do."""
    filled_names = []
    numeric_names = []
    for name in workbook.sheet_names:
        rows = [list(row.values()) for row in workbook.read_sheet(name, SAMPLE_ROWS).rows.values()]
        if len(rows) > 1:
            filled_names.append(name)
        numeric_rows = (
            cells for cells in rows if len(cells) > 1 and find_number_cells(cells).any()
        )
        if len(list(islice(numeric_rows, MIN_NUMERIC_ROWS))) == MIN_NUMERIC_ROWS:
            numeric_names.append(name)
    candidates = numeric_names or filled_names
    candidates = [name for name in candidates if name not in workbook.hidden_names] or candidates
    if len(candidates) > 1:
        raise RiskflockError(f"several sheets have data: {format_list(candidates)}. Give --sheet.")
    return (candidates or workbook.sheet_names)[0]
