"""The cells of an .xlsx workbook, transitional or strict, in time linear in the size of its XML.

python-calamine reports no number formats, hidden rows or formulas. openpyxl's reader pads every
row to its last styled cell, and rejects strict workbooks.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache
from string import digits
from typing import IO, Literal
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

lazy from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
lazy from openpyxl.utils.cell import column_index_from_string, range_boundaries
lazy from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
lazy from openpyxl.utils.escape import unescape

from riskflock.errors import RiskflockError
from riskflock.inference.text import format_cell
from riskflock.io.limits import check_limit
from riskflock.io.raw_table import UNCALCULATED_PREFIX

HOURS_PER_DAY = 24
# The built-in date formats of East Asian locales, which openpyxl does not list.
LOCALE_DATE_FORMAT_IDS = frozenset([*range(27, 37), *range(50, 59)])

_TRUE_VALUES = ("1", "true")
_PADDED_CODE_FORMAT = re.compile(r"0{4,}")
# Quoted, escaped or padding characters, which do not scale a number.
_LITERAL_IN_FORMAT = re.compile(r'"[^"]*"|[\\_*].')

# An integer is the width to which a code is padded with zeros.
type NumberKind = Literal["plain", "percentage", "duration", "date"] | int


@dataclass
class Sheet:
    """The content of a worksheet. Lines count from 1, and column indices from 0.

    Attributes
    ----------
    rows : by line, the text of each non-blank cell by its column index. Blank rows are absent.
    hidden_lines : the rows that are hidden, by hand or by a filter.
    merged_ranges : the column index, first line and last line of each merged cell.
    duration_columns : the columns that have a duration, which is read in hours.
    placeholders : by column index and line, a marker for each formula that was never calculated.
    """

    rows: dict[int, dict[int, str]] = field(default_factory=dict)
    hidden_lines: set[int] = field(default_factory=set)
    merged_ranges: list[tuple[int, int, int]] = field(default_factory=list)
    duration_columns: set[int] = field(default_factory=set)
    placeholders: dict[int, dict[int, str]] = field(default_factory=dict)


@cache
def classify_number_format(number_format: str) -> NumberKind:
    """Return what a cell with Excel's `number_format` shows."""
    if is_timedelta_format(number_format):
        return "duration"
    if is_date_format(number_format):
        return "date"
    if _PADDED_CODE_FORMAT.fullmatch(number_format):
        return len(number_format)
    return "percentage" if "%" in _LITERAL_IN_FORMAT.sub("", number_format) else "plain"


def format_number(value: float, kind: NumberKind, uses_1904_dates: bool = False) -> str:
    """Return `value` as its cell shows it, but unrounded: 0.55 as "55%", a duration in hours."""
    if isinstance(kind, int) and value % 1 == 0:
        return f"{int(value):0{kind}}"
    if kind == "percentage":
        return format_number(float(Decimal(repr(value)).scaleb(2)), "plain") + "%"
    if kind == "duration":
        return format_number(round(value * HOURS_PER_DAY, 9), "plain")
    if kind == "date":
        try:
            return _format_date(from_excel(value, MAC_EPOCH if uses_1904_dates else WINDOWS_EPOCH))
        except OverflowError, ValueError:
            return "#VALUE!"
    text = format_cell(value)
    # With a fourth decimal place, the point in 1.234 cannot be a thousands separator.
    has_three_decimals = text[-4:-3] == "." and "e" not in text
    return text + "0" if has_three_decimals else text


def _format_date(value: datetime | time | timedelta) -> str:
    is_midnight = isinstance(value, datetime) and value.time() == time()
    return str(value).removesuffix(" 00:00:00") if is_midnight else str(value)


class XlsxWorkbook:
    """The workbook in `archive`.

    Attributes
    ----------
    sheet_names : the names of the worksheets, in order.
    hidden_names : those of `sheet_names` that are hidden.
    """

    def __init__(self, archive: ZipFile) -> None:
        check_limit("uncompressed bytes", sum(member.file_size for member in archive.infolist()))
        if "xl/workbook.xml" not in archive.namelist():
            raise RiskflockError("this is a zip archive or a document, not an .xlsx workbook.")
        self._archive = archive
        workbook = fromstring(archive.read("xl/workbook.xml"))
        self._uses_1904_dates = _is_set(workbook.find("{*}workbookPr"), "date1904")
        self._needs_calculation = _is_set(workbook.find("{*}calcPr"), "fullCalcOnLoad")
        self._strings: list[str] = []
        self._number_kinds: dict[str | None, NumberKind] = {}
        sheet_paths = {}
        for relationship in fromstring(archive.read("xl/_rels/workbook.xml.rels")):
            path = posixpath.normpath(posixpath.join("/xl", relationship.attrib["Target"]))[1:]
            match posixpath.basename(relationship.attrib["Type"]):
                case "worksheet":
                    sheet_paths[relationship.get("Id")] = path
                case "sharedStrings" if path in archive.namelist():
                    elements = _iter_elements(archive.open(path), ("}si",))
                    self._strings = list(map(_read_rich_text, elements))
                case "styles" if path in archive.namelist():
                    self._number_kinds = _read_number_kinds(fromstring(archive.read(path)))
        self._path_by_name = {}
        self.hidden_names = set()
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            key = next(value for name, value in sheet.items() if name.endswith("}id"))
            if key in sheet_paths:  # and not a chart
                self._path_by_name[sheet.attrib["name"]] = sheet_paths[key]
            if sheet.get("state", "visible") != "visible":
                self.hidden_names.add(sheet.attrib["name"])
        self.sheet_names = list(self._path_by_name)

    def read_sheet(self, name: str, max_row_count: int | None = None) -> Sheet:
        """Return the sheet `name`, or only its first `max_row_count` non-blank rows."""
        sheet = Sheet()
        calculated_columns: set[int] = set()
        line = 0
        file = self._archive.open(self._path_by_name[name])
        for element in _iter_elements(file, ("}row", "}mergeCell")):
            if reference := element.get("ref"):
                column_number, first_line, _, last_line = range_boundaries(reference)
                sheet.merged_ranges.append((column_number - 1, first_line, last_line))
                continue
            line = int(element.get("r", line + 1))
            if cells := self._read_row(element, line, sheet, calculated_columns):
                sheet.rows[line] = cells
                check_limit("rows", len(sheet.rows))
            if _is_set(element, "hidden"):
                sheet.hidden_lines.add(line)
            if len(sheet.rows) == max_row_count:
                break
        # Where the writer stored the results of a column's formulas, a 0 is a result too.
        for column_index in calculated_columns:
            for line in list(sheet.placeholders.get(column_index, ())):
                if sheet.rows[line][column_index] == "0":
                    del sheet.placeholders[column_index][line]
        return sheet

    def _read_row(
        self, row: Element, line: int, sheet: Sheet, calculated_columns: set[int]
    ) -> dict[int, str]:
        namespace = row.tag.removesuffix("row")
        value_tag = namespace + "v"
        formula_tag = namespace + "f"
        cells = {}
        column_index = -1
        for cell in row.findall(namespace + "c"):
            reference = cell.get("r")
            if reference:
                column_index = _parse_column(reference.rstrip(digits))
            else:
                column_index += 1
            if not len(cell):
                continue
            cell_type = cell.get("t", "n")
            value = cell.findtext(value_tag)
            if cell_type == "n" and value:
                kind = self._number_kinds.get(cell.get("s"), "plain")
                if kind == "duration":
                    sheet.duration_columns.add(column_index)
                is_integer = kind == "plain" and value.isdecimal()  # a long one keeps its digits
                number = int(value) if is_integer else float(value)
                text = format_number(number, kind, self._uses_1904_dates)
            else:
                text = self._read_text(cell, cell_type, value)
            if cell.find(formula_tag) is not None:
                # XlsxWriter stores 0 for every formula, and asks Excel to calculate on loading.
                is_zero = self._needs_calculation and value == "0"
                if is_zero or (cell_type == "n" and not value):
                    marker = f"{UNCALCULATED_PREFIX}{reference or f'in line {line}'}"
                    sheet.placeholders.setdefault(column_index, {})[line] = marker
                    text = "0" if is_zero else "#N/A"
                else:
                    calculated_columns.add(column_index)
            if text.strip():
                cells[column_index] = text
        return cells

    def _read_text(self, cell: Element, cell_type: str, value: str | None) -> str:
        if cell_type == "inlineStr":
            return "".join(map(_read_rich_text, cell.iterfind("{*}is")))
        if not value:
            return ""
        if cell_type == "s":
            return self._strings[int(value)]
        if cell_type == "b":
            return str(value in _TRUE_VALUES)
        if cell_type == "d":
            return value.removesuffix("Z").replace("T", " ").removesuffix(" 00:00:00").strip()
        return _unescape_text(value)


@cache
def _parse_column(letters: str) -> int:
    return column_index_from_string(letters) - 1


def _is_set(element: Element | None, attribute: str) -> bool:
    return element is not None and element.get(attribute) in _TRUE_VALUES


def _iter_elements(file: IO[bytes], tag_suffixes: tuple[str, ...]) -> Iterator[Element]:
    """Yield each element whose tag has one of `tag_suffixes`, free it, and finally close `file`."""
    with file:
        for _, element in iterparse(file):
            if element.tag.endswith(tag_suffixes):
                yield element
                element.clear()


def _read_rich_text(element: Element) -> str:
    """Return the text of a string's runs, without phonetic guides."""
    parts = []
    for child in element:
        if child.tag.endswith("}t"):
            parts.append(child.text or "")
        elif child.tag.endswith("}r"):
            parts.append(child.findtext("{*}t", ""))
    return _unescape_text("".join(parts))


def _unescape_text(text: str) -> str:
    """Replace escapes such as _x000D_ by their characters."""
    if "_x" not in text:
        return text
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _read_number_kinds(styles: Element) -> dict[str | None, NumberKind]:
    """Return the kind of number that each cell style shows, by the style's index as text."""
    formats = dict.fromkeys(LOCALE_DATE_FORMAT_IDS, "yyyy-mm-dd") | BUILTIN_FORMATS
    for element in styles.iterfind("{*}numFmts/{*}numFmt"):
        formats[int(element.attrib["numFmtId"])] = element.get("formatCode", "")
    return {
        str(index): classify_number_format(formats.get(int(style.get("numFmtId", 0)), ""))
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }
