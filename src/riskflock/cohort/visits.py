"""Tables with a row for each visit, such as REDCap's export of a longitudinal project."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from riskflock.inference.text import format_cell, normalize_text
from riskflock.utils.findings import Finding, make_note
from riskflock.utils.formatting import format_count, format_list

_EVENT_COLUMN_NAME = re.compile(r"redcap_event_name|event name|(redcap_)?repeat[_ ]instrument")
_REDCAP_COLUMN_NAME = re.compile(
    r"redcap_(event_name|repeat_instrument|repeat_instance|survey_identifier)"
    r"|repeat (instrument|instance)|survey identifier"
)
_FORM_STATUS_NAME = re.compile(r".+_complete|complete\?( \(\d+\))?")
_FORM_STATUS_VALUES = frozenset(["0", "1", "2", "incomplete", "unverified", "complete"])
_BASELINE_EVENT_NAME = re.compile(r"baseline|enrol|screening")


def is_event_name(name: str) -> bool:
    """Return whether a column called `name` holds REDCap's events or instruments."""
    return bool(_EVENT_COLUMN_NAME.fullmatch(normalize_text(name)))


def find_redcap_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that REDCap adds to an export: the events, and each form's status."""
    keys = {name: normalize_text(name) for name in frame.columns}
    names = [name for name, key in keys.items() if _REDCAP_COLUMN_NAME.fullmatch(key)]
    is_export = bool(names) or any(key in ("record_id", "record id") for key in keys.values())
    for name, key in keys.items():
        if _FORM_STATUS_NAME.fullmatch(key):
            values = {normalize_text(format_cell(value)) for value in frame[name].dropna().unique()}
            # With only 0 and 1, it may be a clinical fact, such as resection_complete.
            if values <= _FORM_STATUS_VALUES and (
                values & {"2", "unverified"} or (is_export and values - {"0", "1"})
            ):
                names.append(name)
    if is_export:
        names += [name for name, key in keys.items() if key == "event name"]
    return names


def carry_values_forward(
    frame: pd.DataFrame, patient_codes: np.ndarray, excluded_names: Collection[str]
) -> dict[str, pd.Series]:
    """Return the columns in which a patient's earlier values can fill the visits that lack them.

    A column is filled only at a type of visit at which it is never recorded, so a value that is
    missing by chance stays missing. No value moves to an earlier visit, or out of `excluded_names`.
    """
    patient_series = pd.Series(patient_codes, frame.index).where(patient_codes >= 0)
    visit_types, is_baseline = _encode_visit_types(frame, patient_series)
    order = np.argsort(~is_baseline, kind="stable")
    filled_columns = {}
    for name, column in frame.items():
        if name in excluded_names or not column.hasnans:
            continue
        recorded_counts = np.bincount(visit_types, column.notna())
        unrecorded_mask = recorded_counts[visit_types] == 0
        if not unrecorded_mask.any():
            continue
        carried = column.iloc[order].groupby(patient_series.iloc[order]).ffill()
        filled_column = column.mask(unrecorded_mask, carried.reindex(column.index))
        if filled_column.count() > column.count():
            filled_columns[str(name)] = filled_column
    return filled_columns


def describe_carried_values(names: Collection[str], cell_count: int) -> Finding:
    """Return the note that `cell_count` cells of the columns `names` were filled."""
    message = (
        f"Not recorded at every visit: {format_list(names)}. Each patient's earlier values were "
        f"carried forward, into {format_count(cell_count, 'cell')}."
    )
    return make_note("carried_forward", message)


def _encode_visit_types(
    frame: pd.DataFrame, patient_series: pd.Series
) -> tuple[np.ndarray, np.ndarray]:
    """Return the code of each row's type of visit, and whether that type is the baseline.

    The types are REDCap's events, or else a patient's first row and the later ones.
    """
    names = list(filter(is_event_name, frame.columns))
    if not names:
        is_later = patient_series.duplicated().to_numpy()
        return is_later.astype(int), ~is_later
    events = frame[names].astype("str").fillna("").sum(axis=1).str.lower()
    return pd.factorize(events)[0], events.str.contains(_BASELINE_EVENT_NAME).to_numpy()
