"""The conversion of a DataFrame to a Parquet file, so that it is read like any other table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from riskflock.errors import RiskflockError
from riskflock.inference.text import format_cell


def find_nonblank_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return the positions of the rows of `frame` that have a value, which a reader keeps."""
    is_blank = np.ones(len(frame), dtype=bool)
    for _, column in _move_index_to_columns(frame).items():
        remaining_cells = column[is_blank]
        is_whitespace = remaining_cells.astype(object).map(_is_whitespace).to_numpy(bool)
        is_blank[is_blank] = remaining_cells.isna().to_numpy() | is_whitespace
        if not is_blank.any():
            break
    return np.flatnonzero(~is_blank)


def convert_to_parquet(frame: pd.DataFrame) -> bytes:
    """Return `frame` as a Parquet file. Equal frames give equal bytes.

    Named index levels become columns, since they may identify patients.
    """
    frame = _move_index_to_columns(frame)
    arrays = [_convert_column(column) for _, column in frame.items()]
    table = pa.Table.from_arrays(arrays, names=list(map(str, frame.columns)))
    stream = pa.BufferOutputStream()
    pq.write_table(table, stream)
    return stream.getvalue().to_pybytes()


def _is_whitespace(value: object) -> bool:
    return isinstance(value, str) and not value.strip()


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if len(set(names)) < len(names):
        raise RiskflockError(f"The index levels {names} must have different names.")
    return frame.reset_index(names) if names else frame


def _convert_column(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Return `column` in an Arrow type that the reader supports; failing that, as text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        # Parquet preserves the dictionary type only for strings.
        levels = _convert_to_text(column.cat.categories.to_series())
        codes = pa.array(column.cat.codes.to_numpy(np.int32), mask=column.isna().to_numpy())
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=column.cat.ordered)
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        array = pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # such as numbers mixed with strings
        return _convert_to_text(column)
    is_extension = isinstance(array.type, pa.BaseExtensionType)
    if is_extension or pa.types.is_nested(array.type) or pa.types.is_binary(array.type):
        return _convert_to_text(column)
    return array


def _convert_to_text(column: pd.Series) -> pa.Array:
    cells = [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else format_cell(value)
        for value in column
    ]
    return pa.array(cells, pa.string(), mask=column.isna().to_numpy())
