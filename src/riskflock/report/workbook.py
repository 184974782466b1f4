"""tables.xlsx: one sheet for each of the report's tables."""

import re
from io import BytesIO

from xlsxwriter import Workbook

from riskflock.report.document import Document, ReportTable

NUMBER_PATTERN = re.compile(r"[+-]?\d[\d,]*(?:\.(?P<decimals>\d+))?")
# Widths are in characters.
MIN_COLUMN_WIDTH = 14
MAX_COLUMN_WIDTH = 70
COLUMN_PADDING = 2
CAPTION_ROW = 0
HEADER_ROW = 1
FIRST_DATA_ROW = 2


def render_workbook(document: Document) -> bytes:
    """Return the workbook. Text is written as strings, so it is never evaluated as a formula."""
    buffer = BytesIO()
    with Workbook(buffer, {"in_memory": True}) as workbook:
        for number, table in enumerate(document.find_blocks(ReportTable), 1):
            _write_sheet(workbook, number, table)
    return buffer.getvalue()


def _write_sheet(workbook: Workbook, number: int, table: ReportTable) -> None:
    sheet = workbook.add_worksheet(f"{number} {table.name}")
    caption_format = workbook.add_format({"bold": True})
    header_format = workbook.add_format({"bold": True, "bottom": 1, "text_wrap": True})
    sheet.write_string(CAPTION_ROW, 0, f"Table {number}. {table.caption}", caption_format)
    for column_index, heading in enumerate(table.columns):
        sheet.write_string(HEADER_ROW, column_index, heading, header_format)
        max_length = max((len(row[column_index]) for row in table.rows), default=0)
        width = min(max(max_length + COLUMN_PADDING, MIN_COLUMN_WIDTH), MAX_COLUMN_WIDTH)
        sheet.set_column(column_index, column_index, width)
    for row_index, cells in enumerate(table.rows, FIRST_DATA_ROW):
        for column_index, cell in enumerate(cells):
            match = NUMBER_PATTERN.fullmatch(cell)
            if match is None or column_index < table.text_column_count:
                sheet.write_string(row_index, column_index, cell)
                continue
            number_format = "#,##0"
            if match["decimals"]:
                number_format += "." + "0" * len(match["decimals"])
            cell_format = workbook.add_format({"num_format": number_format})
            sheet.write_number(row_index, column_index, float(cell.replace(",", "")), cell_format)
    sheet.write_string(FIRST_DATA_ROW + len(table.rows) + 1, 0, table.note)
