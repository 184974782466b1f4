"""The request bodies of MLflow's /invocations protocol, as columns of cells.

An error names the cause, and quotes at most a column name or one cell.
"""

import csv
from io import BytesIO, TextIOWrapper
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic_core import from_json
lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile, read_metadata

from riskflock.errors import RiskflockError, get_first_line
from riskflock.inference.columns import (
    Cells,
    extract_arrow_cells,
    find_dictionary_columns,
    match_columns,
)
from riskflock.inference.schema import InputSchema
from riskflock.inference.text import normalize_text
from riskflock.serving import bulk
from riskflock.utils.formatting import format_count, format_list, quote_value

JSON_INPUT_KEYS = ("dataframe_records", "dataframe_split", "instances", "inputs")
# A Parquet body can expand far beyond its size.
MAX_PARQUET_CELLS = 20_000_000
MAX_PARQUET_BYTES = 512_000_000


class ScoringRequest(NamedTuple):
    """The cells of each of the schema's `columns`, and the number of predictors to `explain`."""

    columns: dict[str, Cells]
    explain: Any = 0


def parse_json_request(body: bytes, schema: InputSchema) -> ScoringRequest:
    """Parse a JSON object with one of `JSON_INPUT_KEYS`, and optionally "params"."""
    if len(body) >= bulk.MIN_BULK_BYTES and (decoded := bulk.decode_json(body, schema)):
        columns, params = decoded
        return ScoringRequest(columns, _get_explain_count(params))
    try:
        content = from_json(body)
    except ValueError as error:
        reason = str(error).replace("recursion limit exceeded", "it is nested too deeply")
        raise RiskflockError(f"the body is not valid JSON: {reason}.") from None
    input_keys = [key for key in JSON_INPUT_KEYS if isinstance(content, dict) and key in content]
    if len(input_keys) != 1:
        raise RiskflockError(
            f"the body must be a JSON object with exactly one of {format_list(JSON_INPUT_KEYS)}."
        )
    (input_key,) = input_keys
    rows = content[input_key]
    if input_key == "dataframe_split":
        columns = _parse_split(rows, schema)
    elif isinstance(rows, dict) and input_key != "dataframe_records":
        columns = _parse_named_columns(rows, schema)
    else:
        columns = _parse_records(rows, schema)
    return ScoringRequest(columns, _get_explain_count(content.get("params")))


def _get_explain_count(params: Any) -> Any:
    if params and not isinstance(params, dict):
        raise RiskflockError('"params" must be an object, such as {"explain": 3}.')
    explain = (params or {}).get("explain")
    return 0 if explain is None else explain


def _parse_records(records: Any, schema: InputSchema) -> dict[str, Cells]:
    if not isinstance(records, list) or not {dict}.issuperset(map(type, records)):
        raise RiskflockError(
            "the records must be a list of objects, with a key for each predictor."
        )
    _check_row_count(len(records))
    names = schema.list_required_names(records[0])
    try:
        # With one name, itemgetter would return the cell and not a tuple.
        rows = list(map(itemgetter(*names, names[0]), records))
    except KeyError:
        for number, record in enumerate(records, 1):
            _check_keys(record, names, f"record {number}")
        raise
    columns: dict[str, Cells] = dict(zip(names, zip(*rows, strict=True), strict=False))
    for name in schema.optional_names:
        if any(name in record for record in records):
            columns[name] = [record.get(name) for record in records]
    return columns


def _check_keys(record: dict[str, Any], names: list[str], location: str) -> None:
    """Raise if `record` lacks any of `names`."""
    missing_names = [name for name in names if name not in record]
    if not missing_names:
        return
    first_key = normalize_text(missing_names[0])
    hints = [f" It has {quote_value(key)}." for key in record if normalize_text(key) == first_key]
    raise RiskflockError(
        f"{location} lacks the key {format_list(missing_names)}.{''.join(hints[:1])} Keys must "
        "match exactly; send null for a missing value."
    )


def _parse_named_columns(cells_by_name: dict[str, Any], schema: InputSchema) -> dict[str, Cells]:
    """Parse an object that has a list of cells, or one cell, for each column."""
    required_names = schema.list_required_names(cells_by_name)
    _check_keys(cells_by_name, required_names, "the input")
    columns: dict[str, Cells] = {}
    for name in [*required_names, *schema.optional_names]:
        if name in cells_by_name:
            cells = cells_by_name[name]
            columns[name] = cells if isinstance(cells, list) else [cells]
    first_name = required_names[0]
    row_count = len(columns[first_name])
    for name, cells in columns.items():
        if len(cells) != row_count:
            raise RiskflockError(
                f"column {quote_value(name)} has {format_count(len(cells), 'cell')}, but "
                f"{quote_value(first_name)} has {row_count:,}."
            )
    _check_row_count(row_count)
    return columns


def _parse_split(split: Any, schema: InputSchema) -> dict[str, Cells]:
    if not (
        isinstance(split, dict)
        and split.keys() <= {"columns", "data", "index"}
        and isinstance(header := split.get("columns"), list)
        and isinstance(rows := split.get("data"), list)
        and {list}.issuperset(map(type, rows))
    ):
        raise RiskflockError(
            '"dataframe_split" must have "columns", a list of names, and "data", a list of rows '
            'that are lists. Its only other key can be "index".'
        )
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise RiskflockError(
                f'row {number} has {format_count(len(row), "cell")}, but "columns" has '
                f"{len(header)}."
            )
    return _select_columns([str(name) for name in header], rows, schema)


def parse_csv_request(body: bytes, schema: InputSchema) -> ScoringRequest:
    """Parse UTF-8 CSV with a header. An empty line is a row only if there is one column."""
    try:
        body.decode()
    except UnicodeDecodeError:
        raise RiskflockError("the body is not UTF-8 text.") from None
    text = TextIOWrapper(BytesIO(body), "utf-8-sig", newline="")
    reader = csv.reader(text, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(filter(None, reader), None)
        if header is None:
            raise RiskflockError("the body is empty.")
        if len(body) >= bulk.MIN_BULK_BYTES and reader.line_num == 1:
            first_line, _, lines = body.partition(b"\n")
            # Arrow does not skip the space before a quote.
            is_regular = b"\r" not in first_line[:-1] and b' "' not in lines
            if is_regular and (columns := bulk.decode_csv_rows(lines, header, schema)):
                return ScoringRequest(columns)
        for row in reader:
            if len(row) == len(header):
                rows.append(row)
            elif not row and len(header) == 1:
                rows.append([""])
            elif len(row) > 1 or "".join(row).strip():
                raise RiskflockError(
                    f"line {reader.line_num} has {format_count(len(row), 'cell')}, but the "
                    f"header has {len(header)}."
                )
    except csv.Error:
        raise RiskflockError(
            f"line {reader.line_num} has an unclosed quote, a misplaced one, or an oversized cell."
        ) from None
    return ScoringRequest(_select_columns(header, rows, schema))


def _select_columns(header: list[str], rows: list[Any], schema: InputSchema) -> dict[str, Cells]:
    """Return the columns of `schema` from `rows`, each of which is as long as `header`."""
    column_indices = match_columns(header, schema, ignore_case=False)
    _check_row_count(len(rows))
    columns = list(zip(*rows, strict=True))
    return {name: columns[index] for name, index in column_indices.items()}


def parse_parquet_request(body: bytes, schema: InputSchema) -> ScoringRequest:
    """Parse a Parquet file."""
    try:
        metadata = read_metadata(pa.BufferReader(body))
        dictionary_indices = find_dictionary_columns(metadata)
        file = ParquetFile(pa.BufferReader(body), read_dictionary=dictionary_indices)
        header = file.schema_arrow.names
        column_indices = match_columns(header, schema, ignore_case=False)
        _check_row_count(metadata.num_rows)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        if (
            metadata.num_rows * len(column_indices) > MAX_PARQUET_CELLS
            or sum(group.total_byte_size for group in groups) > MAX_PARQUET_BYTES
        ):
            raise RiskflockError(
                f"the Parquet body expands past the limit of {MAX_PARQUET_CELLS:,} cells or "
                f"{MAX_PARQUET_BYTES:,} bytes."
            )
        table = file.read([header[index] for index in column_indices.values()])
    except (pa.ArrowException, OSError) as error:
        raise RiskflockError(f"the body is not valid Parquet: {get_first_line(error)}") from None
    return ScoringRequest(
        {name: extract_arrow_cells(table[header[index]]) for name, index in column_indices.items()}
    )


def _check_row_count(row_count: int) -> None:
    if row_count == 0:
        raise RiskflockError("there are no rows to score.")
