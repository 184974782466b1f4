"""Decoders for large requests, which avoid a Python dict or list for each row.

Each returns None for a body that it does not handle. `requests` then decodes it in the general way,
and reports any error.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.csv as arrow_csv

from riskflock.inference.columns import Cells, extract_arrow_cells, match_columns
from riskflock.inference.schema import InputSchema

MIN_BULK_BYTES = 200_000
# For each key that is out of order, msgspec searches all of a struct's fields.
MAX_STRUCT_FIELDS = 200
# The cells of this many records stay in the processor's cache while they are transposed.
TRANSPOSE_BATCH_ROWS = 512

# msgspec raises ValueError for invalid JSON, and for a key that has a quote or a backslash.
_DECODE_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)


class _SplitFrame(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[str]
    data: msgspec.Raw
    index: msgspec.Raw = msgspec.Raw()


def decode_json(body: bytes, schema: InputSchema) -> tuple[dict[str, Cells], Any] | None:
    """Return the columns and the params of a body with "dataframe_split" or "dataframe_records"."""
    with suppress(*_DECODE_ERRORS):
        if b'"dataframe_split"' in body[:1000] or b'"dataframe_split"' in body[-1000:]:
            request = _decode_request(body, "dataframe_split", _SplitFrame)
            columns = _convert_split(request.rows, schema)
            params = request.params
        elif len(schema.predictors) <= MAX_STRUCT_FIELDS:
            columns, params = _decode_records(body, schema)
        else:
            return None
        return (columns, params) if columns else None
    return None


def _decode_request(body: bytes, input_key: str, rows_type: Any) -> Any:
    fields: Any = [("rows", rows_type), ("params", Any, None)]
    request_type = msgspec.defstruct(
        "Request", fields, rename={"rows": input_key}, forbid_unknown_fields=True
    )
    return msgspec.json.decode(body, type=request_type)


def _decode_records(body: bytes, schema: InputSchema) -> tuple[dict[str, Cells] | None, Any]:
    """Return the columns and the params of a body with "dataframe_records"."""
    number_names = {p.name for p in schema.predictors if p.type == "number"}
    optional_names = schema.optional_names
    # Keys are matched fastest if the fields are in their order.
    body_start = body[:MIN_BULK_BYTES]
    names = sorted(schema.predictor_names, key=lambda name: body_start.find(f'"{name}"'.encode()))
    keys = {f"field_{index}": name for index, name in enumerate([*names, *optional_names])}
    fields: list[Any] = [
        (field, Any, msgspec.UNSET)
        if name in optional_names
        else (field, float | None if name in number_names else Any)
        for field, name in keys.items()
    ]
    record_type: Any = msgspec.defstruct("Record", fields, rename=keys, gc=False)
    request = _decode_request(body, "dataframe_records", list[record_type])
    row_count = len(request.rows)
    if row_count == 0:
        return None, None

    columns: dict[str, Any] = {
        name: np.empty(row_count) if name in number_names else [None] * row_count
        for name in keys.values()
    }
    for start in range(0, row_count, TRANSPOSE_BATCH_ROWS):
        batch = slice(start, start + TRANSPOSE_BATCH_ROWS)
        batch_columns = zip(*map(msgspec.structs.astuple, request.rows[batch]), strict=True)
        for (name, column), cells in zip(columns.items(), batch_columns, strict=True):
            column[batch] = _pack_numbers(cells) if name in number_names else cells
        request.rows[batch] = [None] * len(cells)  # free the records while they are in the cache
    for name in optional_names:
        if columns[name].count(msgspec.UNSET) == row_count:
            del columns[name]
        else:
            columns[name] = [None if cell is msgspec.UNSET else cell for cell in columns[name]]
    return columns, request.params


def _pack_numbers(cells: Sequence[float | None]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(cells)}d", *cells))  # faster than np.array
    except struct.error:
        return np.array(cells, float)


def _convert_split(frame: _SplitFrame, schema: InputSchema) -> dict[str, Cells] | None:
    """Read the rows as CSV, which compact JSON without escapes or nested values already is.

    null and true become text, which the cell parser takes for the same values.
    """
    rows = bytes(frame.data)
    if any(character in rows for character in (b" ", b"\n", b"\r", b"\t")):
        rows = msgspec.json.format(rows, indent=-1)
    lines = rows[2:-2].replace(b"],[", b"\n")
    is_flat = not any(character in lines for character in (b"[", b"]", b"{", b"\\"))
    if not (is_flat and rows.startswith(b"[[") and rows.endswith(b"]]")):
        return None
    return decode_csv_rows(lines + b"\n", frame.columns, schema)


def decode_csv_rows(
    lines: bytes, header: Sequence[str], schema: InputSchema
) -> dict[str, Cells] | None:
    """Return the columns of CSV `lines` under `header`, if each line is one whole row."""
    if schema.decimal_comma:  # whether 1.234 is ambiguous then depends on its being text
        return None
    column_indices = match_columns(header, schema, ignore_case=False)
    column_types = {str(index): pa.string() for index in column_indices.values()}
    for predictor in schema.predictors:
        if predictor.type == "number" and predictor.name in column_indices:
            column_types[str(column_indices[predictor.name])] = pa.float64()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(lines),
            arrow_csv.ReadOptions(column_names=[str(index) for index in range(len(header))]),
            arrow_csv.ParseOptions(newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=column_types,
                include_columns=list(column_types),
                null_values=["", "null", "NA"],
            ),
        )
    except pa.ArrowInvalid:
        return None
    characters = np.frombuffer(lines, np.uint8)
    line_count = np.count_nonzero(characters[:-1] == ord("\n")) + 1
    if table.num_rows != line_count or np.count_nonzero(characters == ord('"')) % 2:
        return None
    return {name: extract_arrow_cells(table[str(index)]) for name, index in column_indices.items()}
