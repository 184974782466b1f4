"""The reader of delimited text, such as CSV and TSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from io import BytesIO, TextIOWrapper
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from riskflock.errors import RiskflockError
from riskflock.io.header import SAMPLE_ROWS, find_layout
from riskflock.io.limits import check_limit, check_shape
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings

SEPARATORS = "\t;|,"  # in order of priority on a tie, because commas also occur within numbers
MIN_SEPARATOR_SCORE = 0.5
# Arrow requires every row to fit in one block.
MIN_BLOCK_BYTES = 2**20
BLOCK_BYTES_PER_COLUMN = 2000
COUNT_BATCH_BYTES = 2**18

_EXCEL_SEPARATOR_LINE = re.compile(rb'"?sep=([\t -~])"?[\r\n]')

# The number of a record's first line, and its cells.
type Record = tuple[int, list[str]]


class DelimitedReader:
    """Reads UTF-8 `content`, which starts on line `start_line` of its file.

    Arrow reads the body. The csv module reads the first rows, and finds the line of a row.
    """

    def __init__(self, content: bytes, separator: str, start_line: int = 1) -> None:
        self.content = content
        self.separator = separator
        self.start_line = start_line
        self.line_terminator = b"\n" if b"\n" in content else b"\r"

    @cached_property
    def end_line(self) -> int:
        """The number of the line after the last."""
        line_count = _count_byte(self.content, self.line_terminator)
        if not self.content.endswith(self.line_terminator):
            line_count += 1
        return self.start_line + line_count

    def iter_records(self) -> Iterator[Record]:
        """Yield the records in order. This is too slow for the body of a valid file."""
        stream = TextIOWrapper(BytesIO(self.content), "utf-8", newline="")
        reader = csv.reader(stream, delimiter=self.separator)
        line = self.start_line
        try:
            for cells in reader:
                yield line, cells
                line = self.start_line + reader.line_num
        except csv.Error:
            raise RiskflockError(
                f"line {line} has an unclosed quote, or a cell of more than "
                f"{csv.field_size_limit():,} characters."
            ) from None

    def read_sample(self, skip_count: int = 0) -> list[Record]:
        """Return up to `SAMPLE_ROWS` non-blank records, after the first `skip_count`."""
        records = ((line, cells) for line, cells in self.iter_records() if "".join(cells).strip())
        return list(islice(records, skip_count, skip_count + SAMPLE_ROWS))

    def find_row_after(self, header_line: int, column_count: int, last_line: int) -> int:
        """Return the first line after `header_line` with `column_count` cells, or `last_line`."""
        return next(
            line
            for line, cells in self.iter_records()
            if line >= last_line or (line > header_line and max(len(cells), 1) == column_count)
        )

    def read_body(self, names: list[str] | None, first_line: int, column_count: int) -> RawTable:
        """Read the rows from `first_line` to the end, as columns of strings called `names`."""
        line_count = self.end_line - first_line
        check_shape(line_count, column_count)
        has_quotes = b'"' in self.content
        columns = self._parse_columns(first_line, column_count, has_quotes)
        locate_row = partial(self._locate_row, first_line, column_count)
        # A line break within a cell is rare, and gives more lines than rows.
        if has_quotes and line_count > len(columns[0]):
            for cells in columns:
                row_index = self._find_unclosed_quote(cells, column_count)
                if row_index >= 0:
                    raise RiskflockError(
                        f"{locate_row(row_index)} has an unclosed quote, so its cell includes the "
                        "following rows."
                    )
        return RawTable(names, columns, locate_row)

    def _parse_columns(
        self, first_line: int, column_count: int, has_quotes: bool
    ) -> list[pa.ChunkedArray]:
        preamble_pattern = rb"(?:[^\r\n]*+(?:\r\n|\r|\n)){%d}" % (first_line - self.start_line)
        preamble = re.match(preamble_pattern, self.content)
        body = pa.py_buffer(self.content)[preamble.end() if preamble else 0 :]
        column_keys = [str(index) for index in range(column_count)]
        read_options = arrow_csv.ReadOptions(
            column_names=column_keys,
            block_size=max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * column_count),
        )
        parse_options = arrow_csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=column_count > 1,
            invalid_row_handler=lambda row: "skip" if self._is_blank(row.text) else "error",
        )
        convert_options = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(column_keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(body), read_options, parse_options, convert_options
            )
        except pa.ArrowInvalid:
            raise self._make_cell_count_error(first_line, column_count) from None
        return table.columns

    def _locate_row(self, first_line: int, column_count: int, row_index: int) -> str:
        row_lines = (
            line
            for line, cells in self.iter_records()
            if line >= first_line and max(len(cells), 1) == column_count
        )
        return f"line {next(islice(row_lines, row_index, None))}"

    def _is_blank(self, text: str) -> bool:
        return not text.strip(f" \t\x1a{self.separator}")  # 0x1a ends a DOS file

    def _make_cell_count_error(self, first_line: int, column_count: int) -> RiskflockError:
        for line, cells in self.iter_records():
            if line < first_line or len(cells) == column_count or self._is_blank("".join(cells)):
                continue
            return RiskflockError(
                f"line {line} has {len(cells)} cells, but the table has {column_count} columns. "
                "The file may be truncated, or that line may have a comment, an extra separator "
                "or an unclosed quote."
            )
        return RiskflockError("the rows cannot be split into cells. Check for an unclosed quote.")

    def _find_unclosed_quote(self, cells: pa.ChunkedArray, column_count: int) -> int:
        """Return the index of the first cell whose lines are whole rows of the table, or -1.

        An unclosed quote extends its cell to the next quote, without any parsing error.
        """
        break_counts = pc.count_substring(cells, self.line_terminator.decode())
        if not pc.max(break_counts).as_py():
            return -1
        # The cell may end with the file, and so with a line break that starts no row.
        row_counts = pc.max_element_wise(pc.subtract(break_counts, 1), 1)
        min_separator_counts = pc.max_element_wise(pc.multiply(row_counts, column_count - 1), 2)
        separator_counts = pc.count_substring(cells, self.separator)
        has_whole_rows = pc.greater_equal(separator_counts, min_separator_counts)
        return pc.index(pc.and_(pc.greater(break_counts, 0), has_whole_rows), True).as_py()


def read_delimited(content: bytes, settings: ReadSettings) -> tuple[RawTable, DelimitedReader]:
    """Read UTF-8 `content`, detecting its separator and header unless `settings` give them.

    Return the table, and the reader, whose separator applies to the file's later chunks.
    """
    separator = "\t" if settings.separator == "tab" else settings.separator
    separator_line = _EXCEL_SEPARATOR_LINE.match(content)
    if not separator:
        separator = separator_line[1].decode() if separator_line else _detect_separator(content)
    reader = DelimitedReader(content, separator)
    sample = reader.read_sample(skip_count=1 if separator_line else 0)
    if not sample:
        raise RiskflockError("the file is empty.")
    lines, rows = zip(*sample, strict=True)
    check_limit("columns", max(map(len, rows)))
    layout = find_layout(rows, lines, settings.header)
    data_rows = rows[layout.data_index :]
    if not data_rows:
        raise RiskflockError("there are no rows of data under the header.")
    first_line = lines[layout.data_index]
    column_count = Counter(map(len, data_rows)).most_common(1)[0][0]
    names = layout.names
    if names is not None:
        if len(names) == column_count - 1 and any(row[-1].strip() for row in data_rows):
            names = ["", *names]  # R's write.table writes no name for its row names
        if "".join(names[column_count:]).strip() or len(names) < column_count - 1:
            raise RiskflockError(
                f"the header has {len(names)} names, but line {first_line} has {column_count} "
                "cells. Check the line, or give --header or --separator."
            )
        names = [*names, ""][:column_count]
    if layout.data_index:  # a blank row directly under the header is a row too
        first_line = reader.find_row_after(lines[layout.data_index - 1], column_count, first_line)
    raw_table = reader.read_body(names, first_line, column_count)
    raw_table.findings += layout.findings
    raw_table.units = layout.units
    # Semicolons are usual with a decimal comma, but occur with a decimal point too.
    raw_table.default_decimal_mark = None if separator == ";" else "."
    return raw_table, reader


def _detect_separator(content: bytes) -> str:
    """Return the separator that splits most of the first rows into the same number of cells."""
    scores = {separator: _score_separator(content, separator) for separator in SEPARATORS}
    best_separator = max(scores, key=scores.__getitem__)
    if scores[best_separator] >= MIN_SEPARATOR_SCORE:
        return best_separator
    return " " if _score_separator(content, " ") == 1 else ","


def _score_separator(content: bytes, separator: str) -> float:
    """Return the fraction of the first rows that have the most frequent cell count above 1."""
    try:
        sample = DelimitedReader(content, separator).read_sample()
    except RiskflockError:
        return 0
    frequencies = Counter(len(cells) for _, cells in sample if len(cells) > 1)
    return max(frequencies.values()) / len(sample) if frequencies else 0


def _count_byte(content: bytes, byte: bytes) -> int:
    """Return `content.count(byte)`, about four times as fast."""
    values = np.frombuffer(content, np.uint8)
    return sum(
        int(np.count_nonzero(values[start : start + COUNT_BATCH_BYTES] == byte[0]))
        for start in range(0, len(values), COUNT_BATCH_BYTES)
    )
