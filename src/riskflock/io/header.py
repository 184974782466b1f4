"""Header detection in a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

from riskflock.errors import RiskflockError
from riskflock.inference.text import MISSING_NUMBER_TOKENS, normalize_text, strip_text
from riskflock.io.numbers import find_number_cells
from riskflock.utils.findings import Finding, make_note
from riskflock.utils.formatting import format_count, format_list

SAMPLE_ROWS = 60
SAMPLE_COLUMNS = 300
# A leading row with at most this fraction of the widest row's cells is a title.
MAX_TITLE_WIDTH_FRACTION = 0.7
# With fewer rows of data, a level may occur only once by chance.
MIN_ROWS_FOR_LEVELS = 10

_UNIT = re.compile(r"[(\[]?(?!0|y/n|yes)([^\s?()\[\]_=]{1,15}(?: [^\s?()\[\]]{1,6})?)[)\]]?")
# The start of a measurement that is not a plain number, such as 120/80 or 70 kg, unlike 10^9/L.
_MEASUREMENT = re.compile(r"(?!10 ?[\^*e]|10(?:3|6|9|12)/[a-zμ]|1/[a-z])[<>+-]?\d")


@dataclass(frozen=True)
class Layout:
    """The column `names`, or None without a header, and the index of the first data row.

    `units` has, by column index, the units in the header's second row.
    """

    names: list[str] | None
    data_index: int
    findings: list[Finding]
    units: dict[int, str] = field(default_factory=dict)


def find_layout(rows: Sequence[list[str]], lines: Sequence[int], header_line: int | None) -> Layout:
    """Find the header among a file's first non-blank `rows`, which start on `lines`.

    `header_line` is the header's declared first line, 0 if there is none, or None to detect it.
    """
    if header_line == 0:
        return Layout(None, 0, [])
    sample = _RowSample(rows)
    if header_line is None:
        return _detect_layout(sample, lines)
    if header_line not in lines:
        raise RiskflockError(
            f"line {header_line}, given as the header, is blank or after the end of the file."
        )
    return _read_header(sample, lines, lines.index(header_line))


def _detect_layout(sample: _RowSample, lines: Sequence[int]) -> Layout:
    """Skip titles, which are narrower than the table. A header has text in numeric columns."""
    index = sample.find_first_wide_row()
    if sample.is_data(index):
        while index and sample.is_data(index - 1):
            index -= 1
        if not sample.completes_row_above(index - 1):
            return _make_headerless_layout(sample, lines, index)
        index -= 1
    if sample.completes_row_above(index):
        index -= 1
    elif sample.is_group_row(index):
        index += 1
    layout = _read_header(sample, lines, index)
    if index:
        message = f"The header is line {lines[index]}, under {format_count(index, 'title line')}."
        layout.findings.insert(0, make_note("header", message))
    return layout


def _make_headerless_layout(sample: _RowSample, lines: Sequence[int], data_index: int) -> Layout:
    if data_index and sample.filled_mask[data_index - 1].sum() > 1:
        line = lines[data_index - 1]
        raise RiskflockError(
            f"line {line} names too few of the columns to be detected as the header. If it is "
            f"the header, give --header {line}."
        )
    message = "No header was found, so the columns are named column_1, column_2 and so on."
    return Layout(None, data_index, [make_note("header", message)])


def _read_header(sample: _RowSample, lines: Sequence[int], index: int) -> Layout:
    """Read the header that starts with row `index`.

    A second row names the columns under a name that spans several, and gives the others' units.
    """
    data_index = index + 1
    while sample.is_lower_header(data_index):
        data_index += 1
    if data_index == index + 1:
        return Layout(sample.rows[index], data_index, [])
    row_pairs = zip_longest(sample.rows[index], sample.rows[index + 1], fillvalue="")
    upper_cells, lower_cells = ([*map(strip_text, cells)] for cells in zip(*row_pairs, strict=True))
    for column_index in range(1, len(upper_cells)):
        # A merged cell has its text in the first column that it spans.
        if not upper_cells[column_index] and all(lower_cells[column_index - 1 : column_index + 1]):
            upper_cells[column_index] = upper_cells[column_index - 1]
    column_counts = Counter(upper_cells)
    names = []
    units = {}
    for column_index, (upper, lower) in enumerate(zip(upper_cells, lower_cells, strict=True)):
        is_named_below = not upper or column_counts[upper] > 1
        names.append(f"{upper} {lower}".strip() if is_named_below else upper)
        match = None if is_named_below or lower == upper else _UNIT.fullmatch(lower)
        if match and sample.has_numbers(column_index, data_index):
            units[column_index] = match[1]
    message = (
        f"The header is lines {lines[index]} to {lines[data_index - 1]}, which give the names "
        f"{format_list(filter(None, names))}. To use only the last, give --header "
        f"{lines[data_index - 1]}."
    )
    findings = [make_note("header", message)]
    if units:
        named_units = (f"{names[column_index]}: {unit}" for column_index, unit in units.items())
        findings.append(make_note("unit", f"Units in the header: {format_list(named_units)}."))
    return Layout(names, data_index, findings, units)


class _RowSample:
    """The first `rows` of a file, with each cell classified as blank, a number or text."""

    def __init__(self, rows: Sequence[list[str]]) -> None:
        self.rows = rows
        columns = list(zip_longest(*rows, fillvalue=""))
        self.filled_mask = np.array([[bool(cell.strip()) for cell in cells] for cells in columns]).T
        sampled_columns = columns[:: max(1, len(columns) // SAMPLE_COLUMNS)]
        cells = [cell for column in sampled_columns for cell in column]
        number_mask = find_number_cells(cells)
        for index in np.flatnonzero(~number_mask):
            cells[index] = normalize_text(cells[index])
        self.cells = np.array(cells, object).reshape(-1, len(rows)).T
        self.number_mask = number_mask.reshape(-1, len(rows)).T
        self.text_mask = ~self.number_mask & ~np.isin(self.cells, list(MISSING_NUMBER_TOKENS))
        second_half = slice(min((len(rows) + 1) // 2, len(rows) - 1), None)
        number_counts = self.number_mask[second_half].sum(axis=0)
        self.numeric_column_mask = number_counts > self.text_mask[second_half].sum(axis=0)

    def find_first_wide_row(self) -> int:
        # A table saved with its row numbers has no name for the first column.
        widths = self.filled_mask[:, 1:].sum(axis=1) + 1
        return int(np.argmax(widths > MAX_TITLE_WIDTH_FRACTION * widths.max()))

    def has_numbers(self, column_index: int, data_index: int) -> bool:
        """Return whether any data cell of a column starts like a number."""
        cells = (row[column_index] for row in self.rows[data_index:] if column_index < len(row))
        return any(_MEASUREMENT.match(cell.strip()) for cell in cells)

    def completes_row_above(self, row_index: int) -> bool:
        """Return whether a header row is blank above columns of data that the row above names."""
        if row_index < 1 or self.is_data(row_index - 1):
            return False
        upper_mask, lower_mask = self.filled_mask[row_index - 1 : row_index + 1]
        unnamed_mask = self.filled_mask[row_index + 1 :].any(axis=0) & ~lower_mask
        is_title = upper_mask.sum() == 1 or not (upper_mask & lower_mask).any()
        return not is_title and unnamed_mask.any() and upper_mask[unnamed_mask].all()

    def is_group_row(self, row_index: int) -> bool:
        """Return whether a row names groups of columns, each of which the next row names."""
        if not self.is_lower_header(row_index + 1):
            return False
        upper_cells, lower_cells = self.rows[row_index : row_index + 2]
        has_unique_names = all(map(str.strip, lower_cells)) and _are_distinct(lower_cells)
        return has_unique_names and not _are_distinct([*filter(str.strip, upper_cells)])

    def is_lower_header(self, row_index: int) -> bool:
        """Return whether a row under the header continues it, and is not a patient's."""
        if row_index >= len(self.rows) - 1:
            return False
        if self.number_mask[row_index, self.numeric_column_mask].any():
            return False
        text_mask = self.text_mask[row_index]
        cells = self.cells[row_index]
        label_count = sum(
            not _MEASUREMENT.match(cell) for cell in cells[text_mask & self.numeric_column_mask]
        )
        if label_count > 1:
            return True
        # Other columns decide: a patient's cell is like those below it, and a label is not.
        level_column_count = 0
        for column_index in np.flatnonzero(text_mask & ~self.numeric_column_mask):
            row_counts = Counter(self.cells[row_index + 1 :, column_index])
            has_levels = min(row_counts.values()) > 1 and row_counts.total() >= MIN_ROWS_FOR_LEVELS
            is_numbered = not has_levels and any(map(str.isdigit, cells[column_index]))
            if cells[column_index] in row_counts or is_numbered:
                return False
            level_column_count += has_levels and any(row_counts)
        return label_count == 1 or level_column_count > 1

    def is_data(self, row_index: int) -> bool:
        if self.text_mask[row_index, self.numeric_column_mask].any():
            return False
        if self.number_mask[row_index, self.numeric_column_mask].any():
            return True
        # Without numeric columns, a row is data if most of its texts recur in their columns.
        text_columns = self.cells[:, self.text_mask[row_index]].T
        is_repeated = [Counter(cells)[cells[row_index]] > 1 for cells in text_columns]
        return sum(is_repeated) > len(is_repeated) / 2


def _are_distinct(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells)
