"""Reading a file into typed columns, for every command and for `read_table`."""

import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.errors import RiskflockError
from riskflock.inference.cells import RowLocator
from riskflock.inference.text import (
    find_column,
    normalize_text,
    number_repeated_names,
    strip_text,
)
from riskflock.io.codings import ColumnCoding
from riskflock.io.column_types import MAX_EXACT_INTEGER
from riskflock.io.columns import Column, is_supported
from riskflock.io.declarations import apply_value_labels, check_readable, get_header_units
from riskflock.io.formats import read_raw_table
from riskflock.io.limits import check_limit
from riskflock.io.numbers import clean_number_cells
from riskflock.io.pairs import split_pairs
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ColumnType, ReadSettings
from riskflock.utils.findings import Finding, make_note, make_warning, raise_on_stops
from riskflock.utils.formatting import format_count, format_list, quote_value

MAX_SUMMARY_ROWS = 11
MAX_SERIAL_ROWS = 10_000
# Under a header, an unnamed column is kept if it has more than one cell in this many rows.
MAX_ROWS_PER_UNNAMED_CELL = 10

_SUMMARY_LABEL = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|median|sd|s\.d|stdev|std|min|max|minimum|maximum"
    r"|count|合计|总计|平均值?|标准差):? ?(\(.*\))?"
)

type NamePredicate = Callable[[str], bool]


@dataclass(frozen=True)
class TypedTable:
    """Typed columns, without blank rows and summary rows.

    Attributes
    ----------
    frame : float columns for numbers, categorical ones for categories, and strings otherwise.
        A categorical is ordered if the file declares the order of its levels.
    types : the type of each column of `frame`.
    findings : the notes, warnings and stops about how the file was read.
    locate : maps a row's index to its location in the file, such as "line 7".
    dropped : the dropped columns as text, because a dropped identifier still groups rows.
    decimal_comma : at least one column has a decimal comma.
    units : by column, the unit that all of its cells share or that the header gives, or "".
    codings : by column, the value labels and missing codes that the file declares.
    sha256 : returns the hash of the whole file, which a thread computes during reading.
    missing_tokens : by column and spelling, the non-empty cells that were read as missing values.
    detection_limits : by column, the values of its cells such as "<0.5".
    """

    frame: pd.DataFrame
    types: dict[str, ColumnType]
    findings: list[Finding]
    locate: RowLocator
    dropped: pd.DataFrame
    decimal_comma: bool
    units: dict[str, str]
    codings: dict[str, ColumnCoding]
    sha256: Callable[[], str] = str
    missing_tokens: dict[str, Counter[str]] = field(default_factory=dict)
    detection_limits: dict[str, list[float]] = field(default_factory=dict)


def read_table(path: str | PathLike[str], **settings: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, SPSS, Stata, SAS, ARFF or Parquet file, detecting its format.

    Numbers become numeric columns and repeated texts categories; dates and free text stay text.
    The keywords are `sheet`, `header`, `hidden_rows`, `encoding`, `separator`, `decimal`,
    `missing_values`, `types` and `drop`. The frame's `attrs["findings"]` lists how the file was
    interpreted. Cells that cannot be parsed raise a `ValueError` that names each column and line.
    """
    with prefix_errors_with_path(Path(path)):
        table = load_table(Path(path), ReadSettings.parse(settings))
    raise_on_stops(table.findings, Path(path).name)
    numbers = table.frame.select_dtypes(float)
    is_integer = ((numbers % 1 == 0) & (numbers.abs() < MAX_EXACT_INTEGER)).all()
    frame = table.frame.astype(dict.fromkeys(is_integer.index[is_integer], np.int64))
    frame.attrs["findings"] = [finding.message for finding in table.findings]
    for finding in table.findings:
        if finding.level == "warning" or finding.code == "error_cells":
            warnings.warn(finding.message, stacklevel=2)
    return frame


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Prefix the message of any `RiskflockError` with the file name of `path`."""
    try:
        yield
    except RiskflockError as error:
        error.args = (f"{path.name}: {error}",)
        raise


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`. Raise `RiskflockError` if it is absent, empty or too large."""
    if not path.is_file():
        full_path = "" if path.name == str(path) else f" ({path})"
        raise RiskflockError(f"there is no such file{full_path}.")
    check_limit("bytes", path.stat().st_size, "the file")
    content = path.read_bytes()
    if not content:
        raise RiskflockError("the file is empty.")
    return content


def load_table(
    path: Path,
    settings: ReadSettings,
    default_types: Mapping[str, ColumnType] = frozendict(),
    is_requested: NamePredicate | None = None,
) -> TypedTable:
    """Read the whole file at `path`. The other arguments are those of `infer_typed_table`."""
    raw_table, get_sha256 = load_raw_table(path, settings)
    table = infer_typed_table(raw_table, settings, default_types, is_requested)
    return replace(table, sha256=get_sha256)


def load_raw_table(path: Path, settings: ReadSettings) -> tuple[RawTable, Callable[[], str]]:
    """Return a whole file's cells, and a function that returns the file's SHA-256."""
    content = read_bytes(path)
    executor = ThreadPoolExecutor(1)  # hashlib releases the GIL
    hash_future = executor.submit(lambda: hashlib.sha256(content).hexdigest())
    executor.shutdown(wait=False)
    return read_raw_table(content, path.suffix, settings), hash_future.result


def infer_typed_table(
    raw_table: RawTable,
    settings: ReadSettings,
    default_types: Mapping[str, ColumnType],
    is_requested: NamePredicate | None,
    require_decimal_mark: bool = False,
    is_text: NamePredicate | None = None,
) -> TypedTable:
    """Infer each column's type and convert its cells. `raw_table` is modified.

    Parameters
    ----------
    default_types : the types of required columns, unless `settings.types` gives them.
    is_requested : selects the columns to convert, by name. None selects all.
    require_decimal_mark : add a stop for an ambiguous value such as 1.234 when
        neither `settings.decimal` nor another cell determines the decimal mark.
    is_text : selects the columns whose default type is text, by name.
    """
    raw_table.select_rows(find_filled_rows(raw_table))
    if not raw_table.row_count:
        raise RiskflockError("there are no rows of data.")
    raw_table.select_rows(~find_summary_rows(raw_table, _is_first_occurrence))
    apply_value_labels(raw_table)
    cells_by_name = name_columns(raw_table)
    header_units = get_header_units(raw_table)
    unsplit_keys = set(map(normalize_text, [*default_types, *settings.types, *settings.drop]))
    cells_by_name = split_pairs(cells_by_name, unsplit_keys, raw_table.findings)
    categories = {strip_text(name): category for name, category in raw_table.categories.items()}

    # Each update takes priority over the earlier ones.
    declared_types: dict[str, ColumnType] = dict.fromkeys(categories, "category")
    if is_text:
        declared_types |= dict.fromkeys(filter(is_text, cells_by_name), "text")
    for role, types in (("required", default_types), ("types", settings.types)):
        for name, column_type in types.items():
            declared_types[find_column(name, cells_by_name, role)] = column_type

    dropped_names = {find_column(name, cells_by_name, "drop") for name in settings.drop}
    dropped_columns = {
        name: Column(name, cells, raw_table.locate, (), "text").to_text()
        for name, cells in cells_by_name.items()
        if name in dropped_names and is_supported(cells)
    }
    names = [name for name in filter(is_requested, cells_by_name) if name not in dropped_names]
    for name in names:
        if stop := check_readable(name, cells_by_name[name], raw_table):
            raw_table.findings.append(stop)
            cells_by_name[name] = pa.chunked_array([pa.nulls(raw_table.row_count, pa.float64())])
    missing_values = clean_missing_values(settings.missing_values)

    def build_column(name: str) -> Column:
        return Column(
            name,
            cells_by_name[name],
            raw_table.locate,
            missing_values,
            declared_types.get(name),
            categories.get(name),
        )

    if raw_table.row_count > MAX_SERIAL_ROWS:
        with ThreadPoolExecutor(pa.cpu_count()) as executor:  # Arrow releases the GIL
            columns = list(executor.map(build_column, names))
    else:
        columns = list(map(build_column, names))

    default_mark = None if require_decimal_mark else raw_table.default_decimal_mark
    decimal_marks = infer_decimal_marks(columns, settings.decimal, default_mark)
    values_by_name = {
        column.name: _convert_column(column, decimal_marks[column.name], bool(settings.decimal))
        for column in columns
    }
    return TypedTable(
        frame=pd.DataFrame(values_by_name, copy=False),
        types={column.name: column.type for column in columns},
        findings=raw_table.findings + _collect_findings(columns),
        locate=raw_table.locate,
        dropped=pd.DataFrame(dropped_columns),
        decimal_comma="," in decimal_marks.values(),
        units={column.name: column.unit or header_units.get(column.name, "") for column in columns},
        codings=raw_table.codings,
        missing_tokens={column.name: column.missing_token_counts for column in columns},
        detection_limits={column.name: column.detection_limits for column in columns},
    )


def clean_missing_values(missing_values: list[str]) -> set[str]:
    """Return `missing_values` in the form in which a `Column` compares them with its cells."""
    return set(clean_number_cells(pa.array(missing_values, pa.string())).to_pylist())


def infer_decimal_marks(
    columns: Collection[Column], declared_mark: str | None, default_mark: str | None
) -> Mapping[str, str | None]:
    """Return each column's decimal mark by its name, or None where it is undetermined.

    It is `declared_mark`, or else the mark of the column's cells, or else that of all the other
    columns. A `default_mark` of "." applies to a table in which no number has a comma.
    """
    if declared_mark:
        return {column.name: declared_mark for column in columns}
    # The common case does not need to inspect the columns of plain numbers.
    if default_mark == "." and not any(
        column.type == "number" and column.plain_numbers is None and column.distinct.has_commas
        for column in columns
    ):
        return {column.name: "." for column in columns}
    mark_by_name = {}
    for column in columns:
        if mark_counts := column.count_decimal_marks():
            mark_by_name[column.name] = mark_counts.most_common(1)[0][0]
    distinct_marks = set(mark_by_name.values())
    shared_mark = distinct_marks.pop() if len(distinct_marks) == 1 else None
    return {column.name: mark_by_name.get(column.name, shared_mark) for column in columns}


def find_filled_rows(raw_table: RawTable) -> np.ndarray:
    """Mark the rows of `raw_table` that are not blank."""
    filled_mask = np.zeros(raw_table.row_count, bool)
    for cells in raw_table.columns:
        if filled_mask.all():
            break
        filled_mask |= find_filled_cells(cells)
    return filled_mask


def find_summary_rows(
    raw_table: RawTable, is_label: Callable[[pa.ChunkedArray, int], bool]
) -> np.ndarray:
    """Mark the trailing rows of totals and means, and add a note for each to `raw_table`.

    Such a row starts with a word like "total", for whose column and row index `is_label` is true.
    """
    summary_mask = np.zeros(raw_table.row_count, bool)
    if not raw_table.is_last_chunk:
        return summary_mask
    last_indices = np.flatnonzero(find_filled_rows(raw_table))[-MAX_SUMMARY_ROWS - 1 :].tolist()
    for row_index, previous_index in pairwise(reversed(last_indices)):
        cells = next(
            cells for cells in raw_table.columns if find_filled_cells(cells.slice(row_index, 1))[0]
        )
        label = str(cells[row_index])
        if not _SUMMARY_LABEL.fullmatch(normalize_text(label)) or not is_label(cells, row_index):
            break
        summary_mask[previous_index + 1 :] = True  # including the blank rows above it
        message = f"The trailing summary row {quote_value(label)} is excluded."
        raw_table.findings.append(make_note("totals", message))
    return summary_mask


def name_columns(raw_table: RawTable) -> dict[str, pa.ChunkedArray]:
    """Return the cells of each column by its name, except unnamed and nearly empty columns.

    An unnamed column is called column_N, from 1. Repeated names are numbered.
    """
    has_header = raw_table.names is not None
    names = map(strip_text, raw_table.names or [""] * len(raw_table.columns))
    named_columns = []
    for number, (name, cells) in enumerate(zip(names, raw_table.columns, strict=True), 1):
        if not name and cells.null_count == len(cells):
            continue
        cell_count = len(cells) if name else find_filled_cells(cells).sum()
        if not cell_count:
            continue
        if not has_header or cell_count > len(cells) / MAX_ROWS_PER_UNNAMED_CELL:
            named_columns.append((name or f"column_{number}", cells))
            continue
        message = (
            f"Column {number} has no name and only {format_count(cell_count, 'cell')}, so it is "
            "excluded."
        )
        _add_finding_once(raw_table, make_warning("unnamed", message))
    unique_names = number_repeated_names([name for name, _ in named_columns])
    cells_by_name = {}
    new_names = []
    for unique_name, (name, cells) in zip(unique_names, named_columns, strict=True):
        cells_by_name[unique_name] = cells
        if unique_name != name:
            new_names.append(unique_name)
    if new_names:
        message = f"Columns with a repeated name are numbered: {format_list(new_names)}."
        _add_finding_once(raw_table, make_note("repeated_names", message))
    return cells_by_name


def _add_finding_once(raw_table: RawTable, finding: Finding) -> None:
    if finding not in raw_table.findings:
        raw_table.findings.append(finding)


def _convert_column(column: Column, decimal_mark: str | None, is_declared: bool) -> Any:
    match column.type:
        case "number":
            return column.to_numbers(decimal_mark, is_declared)
        case "category":
            return column.to_category()
    return column.to_text()


def _collect_findings(columns: list[Column]) -> list[Finding]:
    """Return the findings of converted `columns`, and one note of their missing-value tokens."""
    findings = []
    token_counts = Counter[str]()
    for column in columns:
        findings += column.findings
        token_counts.update(column.missing_token_counts)
    if token_counts:
        tokens = ", ".join(
            f"{quote_value(token)} ({count:,})" for token, count in token_counts.most_common()
        )
        findings.append(make_note("gaps", f"Read as missing values: {tokens}."))
    return findings


def find_filled_cells(cells: pa.ChunkedArray) -> np.ndarray:
    """Mark the `cells` that are neither null nor whitespace."""
    if cells.null_count == len(cells):
        return np.zeros(len(cells), bool)
    if cells.type != pa.string():
        return cells.is_valid().to_numpy()
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False).to_numpy()


def _is_first_occurrence(cells: pa.ChunkedArray, row_index: int) -> bool:
    """Return whether a cell is new in its column, unlike a level such as a "total" resection."""
    texts = pc.cast(cells, pa.string())
    return pc.index(texts, texts[row_index]).as_py() == row_index
