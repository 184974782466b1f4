"""The Parquet reader."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow.parquet import ParquetFile, read_metadata

from riskflock.inference.columns import find_dictionary_columns
from riskflock.inference.text import format_cell
from riskflock.io.limits import check_limit, check_shape
from riskflock.io.raw_table import DeclaredCategory, RawTable, locate_numbered_row
from riskflock.utils.formatting import quote_value

# Prefix compression can expand as a dictionary can. Its size is measured in batches of this size.
PREFIX_BATCH_ROWS = 1024


def read_parquet(content: bytes) -> RawTable:
    """Read the Parquet file in `content`. Its decoded size is checked before it is allocated."""
    reader = _ParquetReader(pa.BufferReader(content))
    metadata = reader.metadata
    check_shape(metadata.num_rows, metadata.num_columns)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_limit("uncompressed bytes", sum(row_group.total_byte_size for row_group in row_groups))
    return reader.convert_table(reader.read_table(), row_offset=0)


def iter_parquet_chunks(path: Path, max_cell_count: int) -> Iterator[RawTable]:
    """Yield the rows of the Parquet file at `path`, about `max_cell_count` cells at a time."""
    with pa.OSFile(str(path)) as source:
        reader = _ParquetReader(source)
        row_offset = 0
        for batch in reader.iter_batches(max(1, max_cell_count // reader.metadata.num_columns)):
            chunk = reader.convert_table(pa.Table.from_batches([batch]), row_offset)
            row_offset += len(batch)
            chunk.is_last_chunk = row_offset == reader.metadata.num_rows
            yield chunk


class _ParquetReader:
    """Reads the strings of `source` as dictionaries, whose decoded size can be computed."""

    def __init__(self, source: pa.NativeFile) -> None:
        self.metadata = read_metadata(source)
        self.schema = self.metadata.schema.to_arrow_schema()
        self._flat_names = [field.name for field in self.schema if not _is_nested(field)]
        dictionary_indices = find_dictionary_columns(self.metadata)
        string_column_count = 0
        for column in self.metadata.schema:
            string_column_count += column.physical_type == "BYTE_ARRAY"
            if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
                check_limit("bytes", column.length * self.metadata.num_rows, "a column")
        self._has_prefix_encoding = len(dictionary_indices) < string_column_count
        self._file = ParquetFile(
            source, metadata=self.metadata, read_dictionary=dictionary_indices, pre_buffer=False
        )

    def iter_batches(self, row_count: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(row_count, columns=self._get_selected_names())

    def read_table(self) -> pa.Table:
        if not self._has_prefix_encoding or not self.metadata.num_rows:
            return self._file.read(self._get_selected_names())
        byte_count = 0
        for batch in self.iter_batches(PREFIX_BATCH_ROWS):  # each batch is freed at once
            byte_count += batch.nbytes
            check_limit("uncompressed bytes", byte_count)
        return self._file.read(self._get_selected_names())

    def convert_table(self, table: pa.Table, row_offset: int) -> RawTable:
        """Convert `table` without pandas' index columns. It follows `row_offset` rows."""
        byte_counts = list(map(_count_decoded_bytes, table.columns))
        check_limit("uncompressed bytes", sum(byte_counts))
        for name, byte_count in zip(table.column_names, byte_counts, strict=True):
            check_limit("bytes", byte_count, f"column {quote_value(name)}")
        # Parquet stores a categorical of numbers as plain numbers, so only pandas' metadata tells.
        is_ordered_by_name = {
            column["field_name"]: column["metadata"]["ordered"]
            for column in (self.schema.pandas_metadata or {}).get("columns", [])
            if column["pandas_type"] == "categorical"
        }
        raw_table = RawTable([], [], partial(locate_numbered_row, row_offset=row_offset))
        names = []
        flat_columns = iter(table.columns)
        for field in self.schema:
            # A nested column cannot be used, so only its type is needed.
            cells = next(flat_columns) if not _is_nested(field) else _make_nested_nulls(len(table))
            if field.name.startswith("__index_level_"):
                continue
            if pa.types.is_dictionary(field.type):
                is_ordered_by_name.setdefault(field.name, field.type.ordered)
            if field.name in is_ordered_by_name:
                is_ordered = is_ordered_by_name[field.name]
                raw_table.categories[field.name] = DeclaredCategory(_list_levels(cells), is_ordered)
            if pa.types.is_dictionary(cells.type):
                cells = cells.cast(cells.type.value_type)
            names.append(field.name)
            raw_table.columns.append(cells)
        raw_table.names = names
        return raw_table

    def _get_selected_names(self) -> list[str] | None:
        return None if len(self._flat_names) == len(self.schema) else self._flat_names


def _is_nested(field: pa.Field) -> bool:
    return pa.types.is_nested(field.type)


def _make_nested_nulls(row_count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(row_count, pa.list_(pa.null()))])


def _count_decoded_bytes(cells: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(cells.type):
        return cells.nbytes
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks)
    return sum(pc.sum(chunk_lengths).as_py() or 0 for chunk_lengths in lengths)


def _list_levels(cells: pa.ChunkedArray) -> list[str]:
    """Return the levels of a categorical column, in the order of its dictionary or its numbers."""
    values: list[Any]
    if pa.types.is_dictionary(cells.type):
        values = [value for chunk in cells.chunks for value in chunk.dictionary.to_pylist()]
    else:
        values = sorted(cells.drop_null().unique().to_pylist())
    return list(dict.fromkeys(map(format_cell, values)))
