"""The forms in which the parser takes a column, and adapters for pandas and PyArrow.

The adapters call only methods of their arguments, so neither library is imported.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from riskflock.errors import RiskflockError
from riskflock.inference.schema import InputSchema
from riskflock.inference.text import normalize_text, number_repeated_names
from riskflock.utils.formatting import format_list


class EncodedCells(NamedTuple):
    """A dictionary-encoded column: row i holds `values[indices[i]]`."""

    values: list[Any]
    indices: np.ndarray


# A float64 array with NaN for a missing value, Python objects, or their dictionary encoding.
type Cells = np.ndarray | Sequence[Any] | EncodedCells

SCALAR_TYPES = frozenset([str, float, int, type(None)])
_DELTA_ENCODINGS = frozenset(["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])


def encode_cells(cells: Cells) -> EncodedCells:
    """Return the dictionary encoding of `cells`, with values in order of first occurrence."""
    if isinstance(cells, EncodedCells):
        return cells
    if isinstance(cells, np.ndarray):
        cells = cells.tolist()
    if not SCALAR_TYPES.issuperset(map(type, cells)):
        cells = [_convert_to_scalar(cell) for cell in cells]
    index_by_value = {value: index for index, value in enumerate(dict.fromkeys(cells))}
    indices = np.fromiter(map(index_by_value.__getitem__, cells), np.intp, len(cells))
    return EncodedCells(list(index_by_value), indices)


def get_cell(cells: Cells, row_index: int) -> Any:
    """Return the cell in row `row_index`."""
    if isinstance(cells, EncodedCells):
        return cells.values[cells.indices[row_index]]
    return _convert_to_scalar(cells[row_index])


def _convert_to_scalar(cell: object) -> object:
    """Return `cell` as one of `SCALAR_TYPES`. A boolean becomes text, so it never equals 1."""
    if type(cell) in SCALAR_TYPES:
        return cell
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, np.floating | np.integer):
        return float(str(cell))  # through text, a float32 0.1 stays 0.1
    if isinstance(cell, timedelta):
        return cell / timedelta(hours=1)
    # The content of a container is not quoted in errors, because it may be a whole record.
    if isinstance(cell, dict):
        return "{...}"
    if isinstance(cell, list | tuple | np.ndarray):
        return "[...]"
    return str(cell)


def _widen_numbers(values: np.ndarray) -> np.ndarray:
    """Return `values` as float64. Through text, a float32 0.1 stays 0.1."""
    if values.dtype.kind == "f" and values.itemsize < 8:
        values = values.astype(str)
    return values.astype(float, copy=False)


def extract_series_cells(series: Any) -> Cells:
    """Return the cells of a pandas Series."""
    dtype = series.dtype
    if dtype.kind == "f":
        return _widen_numbers(series.to_numpy(f"f{dtype.itemsize}", na_value=np.nan))
    if dtype.kind in "iu":
        return series.to_numpy(float, na_value=np.nan)
    if dtype == np.dtype(object):
        return series.tolist()
    indices, values = series.factorize()  # a missing value has the index -1
    return EncodedCells([*map(_convert_to_scalar, values.tolist()), None], indices)


def extract_arrow_cells(column: Any) -> Cells:
    """Return the cells of a PyArrow ChunkedArray."""
    type_name = str(column.type)
    if type_name.startswith(("int", "uint", "halffloat", "float", "double")):
        return _widen_numbers(column.to_numpy())
    if type_name in ("string", "large_string"):
        encoded = column.fill_null("").combine_chunks().dictionary_encode()
        return EncodedCells(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
    if type_name.startswith("dictionary<values=string"):  # decoding could exhaust the memory
        encoded = column.unify_dictionaries().combine_chunks()
        used = encoded.indices.fill_null(-1).dictionary_encode()
        values = [*encoded.dictionary.to_pylist(), ""]
        used_values = [values[index] for index in used.dictionary.to_pylist()]
        return EncodedCells(used_values, used.indices.to_numpy())
    return column.to_pylist()


def find_dictionary_columns(metadata: Any) -> list[int]:
    """Return the indices of the string columns of a Parquet file that Arrow can leave encoded."""
    row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    return [
        index
        for index, column in enumerate(metadata.schema)
        if column.physical_type == "BYTE_ARRAY"
        and all(_DELTA_ENCODINGS.isdisjoint(group.column(index).encodings) for group in row_groups)
    ]


def match_columns(header: Sequence[str], schema: InputSchema, ignore_case: bool) -> dict[str, int]:
    """Return the index in `header` of each predictor, and of each optional column that it has.

    A column of pairs takes the place of its parts; see `InputSchema.pair_sources`.
    An exact match has priority over one that ignores padding and, if `ignore_case`, case.
    Raise `RiskflockError` if a predictor has no match, or if a name has several.
    """
    normalize = normalize_text if ignore_case else str.strip
    present_names = set(header)
    if len(present_names) < len(header):
        # A model that was trained on repeated names knows them by their numbers.
        known_names = {*schema.predictor_names, *schema.optional_names}
        numbered_names = zip(header, number_repeated_names(header), strict=True)
        header = [new if new in known_names else old for old, new in numbered_names]
    if pair_sources := schema.pair_sources:
        keys = set(map(normalize, header))
        pair_names = [*pair_sources, *pair_sources.values()]
        present_names = {name for name in pair_names if normalize(name) in keys}
    required_names = schema.list_required_names(present_names)
    names = [*required_names, *schema.optional_names]
    index_by_name = {name: index for index, name in enumerate(header)}
    match_counts = Counter(header)
    if unmatched_names := [name for name in names if name not in index_by_name]:
        name_by_key = {normalize(name): name for name in unmatched_names}
        exact_names = set(names)
        for index, column in enumerate(header):
            if column not in exact_names and (name := name_by_key.get(normalize(column))):
                index_by_name[name] = index
                match_counts[name] += 1
    if repeated_names := [name for name in names if match_counts[name] > 1]:
        raise RiskflockError(f"more than one column is called {format_list(repeated_names)}.")
    if missing_names := [name for name in required_names if name not in index_by_name]:
        raise RiskflockError(
            f"the model needs columns that are missing: {format_list(missing_names)}."
        )
    return {name: index_by_name[name] for name in names if name in index_by_name}


def extract_frame_columns(frame: Any, schema: InputSchema) -> dict[str, Cells]:
    """Return the columns of a pandas DataFrame that `schema` uses, by their names in `schema`."""
    labels = frame.columns.tolist()
    column_indices = match_columns([str(label) for label in labels], schema, ignore_case=True)
    has_unique_labels = frame.columns.is_unique  # selection by label is faster
    return {
        name: extract_series_cells(
            frame[labels[index]] if has_unique_labels else frame.iloc[:, index]
        )
        for name, index in column_indices.items()
    }
