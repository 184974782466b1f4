"""A report's table as WordprocessingML, because python-docx's cell access takes quadratic time."""

import re
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

import numpy as np
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.oxml.xmlchemy import BaseOxmlElement

from riskflock.report.axes import measure_text_width
from riskflock.report.document import ReportTable
from riskflock.report.word_styles import CELL_PADDING, TABLE_FONT_SIZE, TWIPS_PER_POINT
from riskflock.report.xml_text import replace_control_characters

CHARACTER_WIDTH = 0.6 * TABLE_FONT_SIZE  # a digit's, in points, in Arial or a wider substitute
BOLD_WIDTH_FACTOR = 1.2
HALF_WIDTH_CHARACTERS = " .,()"
# Lengths are in characters. A longer word may be broken, and a longer cell is wrapped.
MAX_WORD_LENGTH = 16
MAX_CELL_LENGTH = 80
# A table with more rows may continue on the next page.
MAX_UNSPLIT_ROWS = 15
_SPACE_BEFORE_INTERVAL = re.compile(r" (?=\()")


def compute_min_table_width(table: ReportTable) -> float:
    """Return the width of `table`, in points, if its cells wrap at every word."""
    return float(_measure_columns(table)[0].sum())


def build_table_element(
    table: ReportTable, available_width: float, style_ids: Mapping[str, str]
) -> BaseOxmlElement:
    """Return the `w:tbl` element of `table`, at most `available_width` points wide."""
    point_widths = _compute_column_widths(table, available_width)
    widths = (point_widths * TWIPS_PER_POINT).astype(int)
    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    rows = []
    for row_index, cells in enumerate([table.columns, *table.rows]):
        is_header = row_index == 0
        is_last = row_index == len(table.rows)
        keeps_with_next = is_header or len(table.rows) <= MAX_UNSPLIT_ROWS
        if is_last:
            keeps_with_next = bool(table.note)
        row = f"<w:trPr><w:cantSplit/>{'<w:tblHeader/>' if is_header else ''}</w:trPr>"
        for column_index, text in enumerate(cells):
            style_id = style_ids[_choose_cell_style(table, column_index, text)]
            lines = [text.lstrip(" ")]
            is_number = column_index >= table.text_column_count and not is_header
            text_width = CHARACTER_WIDTH * _measure_length(text) + 2 * CELL_PADDING
            if is_number and text_width > point_widths[column_index]:
                lines = _SPACE_BEFORE_INTERVAL.split(text)
            row += _format_cell(lines, widths[column_index], style_id, keeps_with_next)
        rows.append(f"<w:tr>{row}</w:tr>")
    return parse_xml(
        f"<w:tbl {nsdecls('w')}><w:tblPr>"
        f'<w:tblStyle w:val="{style_ids["Report Table"]}"/>'
        f'<w:tblW w:w="{widths.sum()}" w:type="dxa"/><w:tblLayout w:type="fixed"/>'
        '<w:tblLook w:val="0620" w:firstRow="1" w:noHBand="1" w:noVBand="1"/>'
        f"</w:tblPr><w:tblGrid>{grid}</w:tblGrid>{''.join(rows)}</w:tbl>"
    )


def _choose_cell_style(table: ReportTable, column_index: int, text: str) -> str:
    if column_index >= table.text_column_count:
        return "Table Number"
    return "Table Level" if text.startswith(" ") else "Table Text"


def _format_cell(lines: Sequence[str], width: int, style_id: str, keeps_with_next: bool) -> str:
    """Return the XML of a cell that is `width` twips wide."""
    content = "<w:br/>".join(
        f'<w:t xml:space="preserve">{escape(replace_control_characters(line))}</w:t>'
        for line in lines
    )
    return (
        f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/></w:tcPr><w:p>'
        f'<w:pPr><w:pStyle w:val="{style_id}"/>{"<w:keepNext/>" if keeps_with_next else ""}</w:pPr>'
        f"<w:r>{content}</w:r></w:p></w:tc>"
    )


def _compute_column_widths(table: ReportTable, available_width: float) -> np.ndarray:
    """Return each column's width in points, with as little wrapping as `available_width` allows."""
    widths_by_level = np.vstack([np.zeros(len(table.columns)), _measure_columns(table)])
    totals = widths_by_level.sum(axis=1)
    return np.array([np.interp(available_width, totals, widths) for widths in widths_by_level.T])


def _measure_columns(table: ReportTable) -> np.ndarray:
    """Return the columns' widths in points, shape (3, n_columns).

    In the first row cells wrap at every word, in the second intervals are whole, and in the third
    nothing wraps.
    """
    lengths = []
    for index, heading in enumerate(table.columns):
        cells = [row[index] for row in table.rows]
        word_length = max(
            BOLD_WIDTH_FACTOR * _measure_longest(heading.split()),
            _measure_longest(" ".join(cells).split()),
        )
        word_length = min(word_length, MAX_WORD_LENGTH)
        part_length = word_length
        if index >= table.text_column_count:
            part_length = _measure_longest(
                [part for cell in cells for part in _SPACE_BEFORE_INTERVAL.split(cell)]
            )
        cell_length = max(BOLD_WIDTH_FACTOR * _measure_length(heading), _measure_longest(cells))
        lengths.append([word_length, part_length, min(cell_length, MAX_CELL_LENGTH)])
    # The extra character allows for capitals.
    return (np.maximum.accumulate(np.transpose(lengths)) + 1) * CHARACTER_WIDTH + 2 * CELL_PADDING


def _measure_length(text: str) -> float:
    """Return the approximate width of `text`, in digits."""
    return measure_text_width(text) - sum(map(text.count, HALF_WIDTH_CHARACTERS)) / 2


def _measure_longest(texts: Sequence[str]) -> float:
    return max(map(_measure_length, texts), default=0)
