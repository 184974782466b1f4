"""Chunked reading of a large text or Parquet file, in memory that is independent of its size."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import TextIO

from riskflock.io.arff import is_arff
from riskflock.io.delimited import DelimitedReader, read_delimited
from riskflock.io.encodings import (
    BYTE_ORDER_MARK,
    check_is_text_table,
    select_encoding,
    wrap_decoding_errors,
)
from riskflock.io.formats import detect_binary_format, read_raw_table, wrap_parser_errors
from riskflock.io.parquet import iter_parquet_chunks
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import read_bytes

CHUNK_BYTES = 8_000_000
BYTES_PER_PARQUET_CELL = 8
FORMAT_SAMPLE_BYTES = 2**16
# A single quote character, as in 5'10", never closes. The search for its pair ends here.
MAX_QUOTED_LINES = 1000


def iter_chunks(path: Path, settings: ReadSettings) -> Iterator[RawTable]:
    """Yield the table's rows in order. A small file, or one in another format, is one chunk."""
    if path.is_file():
        with path.open("rb") as file:
            prefix = file.read(FORMAT_SAMPLE_BYTES)
        format_name = detect_binary_format(prefix, path.suffix)
        if format_name == "Parquet":
            return _iter_parquet_chunks(path)
        is_large = path.stat().st_size > 2 * CHUNK_BYTES
        if format_name is None and is_large and not is_arff(prefix):
            return _iter_text_chunks(path, settings, select_encoding(prefix, settings.encoding))
    return iter([read_raw_table(read_bytes(path), path.suffix, settings)])


def _iter_parquet_chunks(path: Path) -> Iterator[RawTable]:
    with wrap_parser_errors("Parquet"):
        yield from iter_parquet_chunks(path, CHUNK_BYTES // BYTES_PER_PARQUET_CELL)


def _iter_text_chunks(path: Path, settings: ReadSettings, encoding: str) -> Iterator[RawTable]:
    first_chunk = None
    for block, next_block in pairwise(chain(_iter_blocks(path, encoding), [b""])):
        if first_chunk is None:
            check_is_text_table(block)
            chunk, reader = read_delimited(block, settings)
            column_count = len(chunk.columns)
            first_chunk = chunk
        else:
            reader = DelimitedReader(block, reader.separator, start_line=reader.end_line)
            chunk = reader.read_body(first_chunk.names, reader.start_line, column_count)
        chunk.default_decimal_mark = first_chunk.default_decimal_mark
        chunk.is_last_chunk = not next_block
        yield chunk


def _iter_blocks(path: Path, encoding: str) -> Iterator[bytes]:
    """Yield blocks of whole records as UTF-8.

    A short last block is appended to the previous one, so that each block has enough cells to
    determine its own decimal mark.
    """
    with path.open(encoding=encoding, newline="") as file, wrap_decoding_errors(encoding):
        pending_text = ""
        for partial_block in iter(partial(file.read, CHUNK_BYTES), ""):
            block = _complete_last_record(partial_block, file)
            if pending_text and len(block) >= CHUNK_BYTES and block.strip(" \t\r\n,;|"):
                yield pending_text.removeprefix(BYTE_ORDER_MARK).encode()
                pending_text = ""
            pending_text += block
        yield pending_text.removeprefix(BYTE_ORDER_MARK).encode()


def _complete_last_record(block: str, file: TextIO) -> str:
    """Return `block` with the rest of its last record, whose quoted cells may span lines."""
    parts = [block, file.readline()]
    quote_count = block.count('"') + parts[-1].count('"')
    while quote_count % 2 and parts[-1] and len(parts) < MAX_QUOTED_LINES:
        parts.append(file.readline())
        quote_count += parts[-1].count('"')
    return "".join(parts)
