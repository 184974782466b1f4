"""Reading a REDCap export for scoring, with each patient's earlier values carried forward."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from riskflock.cohort.patients import encode_identifiers
from riskflock.cohort.visits import carry_values_forward, describe_carried_values, is_event_name
from riskflock.inference.model import Model
from riskflock.inference.text import normalize_text
from riskflock.io.chunks import iter_chunks
from riskflock.io.raw_table import RawTable
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import find_filled_cells


def iter_completed_chunks(path: Path, settings: ReadSettings, model: Model) -> Iterator[RawTable]:
    """Yield the chunks of the table at `path`, with visits completed as in training.

    That requires REDCap's event column, and one of the identifiers of `model`'s study.
    """
    identifier_keys = set(map(normalize_text, model.document.training["identifiers"]))
    previous_columns: list[pa.ChunkedArray] = []
    for raw_table in iter_chunks(path, settings):
        names = raw_table.names or []
        identifier_names = [name for name in names if normalize_text(name) in identifier_keys]
        if identifier_names and any(map(is_event_name, names)) and raw_table.row_count:
            previous_columns = _complete_visits(raw_table, identifier_names, previous_columns)
        yield raw_table


def _complete_visits(
    raw_table: RawTable, identifier_names: list[str], previous_columns: list[pa.ChunkedArray]
) -> list[pa.ChunkedArray]:
    """Fill `raw_table` in place, and return its last patient's rows.

    `previous_columns` are those rows of the previous chunk, since a patient may span two chunks.
    """
    names = raw_table.names or []
    columns = list(raw_table.columns)
    for index, previous_cells in enumerate(previous_columns):
        columns[index] = pa.chunked_array([*previous_cells.chunks, *columns[index].chunks])
    offset = len(columns[0]) - raw_table.row_count
    identifiers = columns[names.index(identifier_names[0])]
    patient_codes = encode_identifiers(
        identifiers.to_pandas().where(find_filled_cells(identifiers))
    )

    # Row indices are carried instead of values, so that every column keeps its type.
    frame = pd.DataFrame(
        {index: _list_filled_indices(cells) for index, cells in enumerate(columns)}
    )
    frame = frame.rename(columns=str)
    event_names = list(filter(is_event_name, names))
    for name in event_names:
        frame[name] = columns[names.index(name)].to_pandas()
    excluded_names = [*event_names, *(str(names.index(name)) for name in event_names)]
    cell_count = 0
    filled_names = []
    for key, indices in carry_values_forward(frame, patient_codes, excluded_names).items():
        source_indices = pa.array(indices[offset:], pa.int64(), from_pandas=True)
        raw_table.columns[int(key)] = columns[int(key)].take(source_indices)
        cell_count += indices[offset:].count() - frame[key][offset:].count()
        filled_names.append(names[int(key)])
    if filled_names:
        raw_table.findings.append(describe_carried_values(filled_names, cell_count))
    return [cells.filter(patient_codes == patient_codes[-1]) for cells in columns]


def _list_filled_indices(cells: pa.ChunkedArray) -> np.ndarray:
    """Return each row's index, or NaN if its cell is blank."""
    return np.where(find_filled_cells(cells), np.arange(len(cells)), np.nan)
