"""The reader of SPSS, Stata and SAS files."""

import re
from functools import partial
from io import BytesIO
from math import isinf
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyreadstat

from riskflock.inference.text import format_cell
from riskflock.io.codings import ColumnCoding
from riskflock.io.limits import check_shape
from riskflock.io.raw_table import RawTable, locate_numbered_row
from riskflock.utils.findings import make_warning

SECONDS_PER_DAY = 86_400
WEEKS_PER_STATA_YEAR = 52
# Stata files of an earlier release do not record their encoding.
_UNICODE_STATA_RELEASE = re.compile(rb"<stata_dta><header><release>(11[89]|1[2-9]\d)")

# By file format: a pattern of display formats, and the NumPy unit that their values count.
_TIME_UNITS = {
    "SPSS": [
        (r"([AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR)\d", "s"),
        (r"[DM]?TIME\d", "time"),
    ],
    "Stata": [
        (r"%-?t?d|%-?tb", "D"),
        (r"%-?t[cC]", "ms"),
        (r"%-?tw", "week"),
        (r"%-?tm", "M"),
        (r"%-?tq", "3M"),
        (r"%-?th", "6M"),
    ],
    "SAS": [
        (r"DATETIME|DATEAMPM|DT[A-Z]|MDYAMPM|NLDATM|[BE]8601D[NTXZ]|IS8601D[NTZ]", "s"),
        (r"(NL)?DATE|DDMMYY|MMDDYY|MMYY|MONYY|YY|WEEKDAT|WORDDAT|JULIAN|EURDF|.{1,2}8601DA", "D"),
        (r"TIME|TOD|HHMM|MMSS|.{1,2}8601TM", "time"),
    ],
}
_EPOCHS = {"SPSS": "1582-10-14", "Stata": "1960-01", "SAS": "1960-01"}


def read_labelled_file(content: bytes, format_name: str, encoding: str | None) -> RawTable:
    """Read a file whose `format_name` is "SPSS", "Stata" or "SAS". `encoding` overrides its own.

    The columns hold codes, not labels, and a declared missing code is null.
    """
    read_file: Any = {"SPSS": pyreadstat.read_sav, "Stata": pyreadstat.read_dta}.get(format_name)
    metadata_options = {"user_missing": True} if read_file else {}
    if read_file is None:
        is_transport = content.startswith(b"HEADER")
        read_file = pyreadstat.read_xport if is_transport else pyreadstat.read_sas7bdat
    read_file = partial(read_file, encoding=encoding and encoding.replace("_", "-"))
    _, metadata = read_file(BytesIO(content), metadataonly=True, **metadata_options)
    check_shape(metadata.number_rows or 0, metadata.number_columns or 0)
    frame = read_file(BytesIO(content), disable_datetime_conversion=True)[0]
    check_shape(*frame.shape)

    raw_table = RawTable(list(frame), [], locate_numbered_row)
    texts = []
    for name, column in frame.items():
        storage_type = metadata.readstat_variable_types[name]
        is_numeric = storage_type != "string"
        time_unit = _find_time_unit(metadata.original_variable_types[name] or "", format_name)
        if is_numeric and time_unit:
            cells = _convert_times(column.to_numpy(float), time_unit, _EPOCHS[format_name])
            raw_table.columns.append(pa.chunked_array([cells]))
            continue
        raw_table.columns.append(_convert_to_arrow(column, storage_type))
        labels = metadata.variable_value_labels.get(name, {})
        missing = metadata.missing_ranges.get(name, [])
        is_categorical = is_numeric and metadata.variable_measure[name] in ("nominal", "ordinal")
        if labels or missing or is_categorical:
            raw_table.codings[name] = _build_coding(labels, missing, is_numeric, is_categorical)
        texts += [*labels.values(), *([] if is_numeric else column.dropna().unique())]
    has_encoding = encoding or format_name != "Stata" or _UNICODE_STATA_RELEASE.match(content)
    if not has_encoding and not all(map(str.isascii, texts)):
        message = (
            "This Stata file does not record its encoding, so its text is decoded as cp1252. If "
            "its labels are wrong, give --encoding."
        )
        raw_table.findings.append(make_warning("encoding", message))
    return raw_table


def _find_time_unit(display_format: str, format_name: str) -> str | None:
    for pattern, unit in _TIME_UNITS[format_name]:
        if re.match(pattern, display_format):
            return unit
    return None


def _convert_times(values: np.ndarray, unit: str, epoch: str) -> pa.Array:
    """Convert `values`, which count `unit` from `epoch`, to ISO dates, times or durations."""
    missing_mask = ~np.isfinite(values)
    counts = np.where(missing_mask, 0, values).astype(np.int64)
    if unit == "time":
        if counts.min(initial=0) >= 0 and counts.max(initial=0) < SECONDS_PER_DAY:
            return pa.array(counts.astype(np.int32), pa.time32("s"), mask=missing_mask)
        return pa.array(counts, pa.duration("s"), mask=missing_mask)
    if unit == "week":
        years, weeks = np.divmod(counts, WEEKS_PER_STATA_YEAR)
        times = np.datetime64(epoch) + years.astype("m8[Y]") + weeks.astype("m8[W]").astype("m8[D]")
    else:
        times = np.datetime64(epoch) + counts.astype(f"m8[{unit}]")
    dates = times.astype("M8[D]")
    return pa.array(dates if (dates == times).all() else times.astype("M8[s]"), mask=missing_mask)


def _build_coding(
    labels: dict[Any, str], missing: list[Any], is_numeric: bool, is_categorical: bool
) -> ColumnCoding:
    """Convert pyreadstat's `labels` and its `missing` ranges, each of which has "lo" and "hi"."""
    bounds = [
        (item["lo"], item["hi"]) if isinstance(item, dict) else (item, item) for item in missing
    ]
    coding = ColumnCoding(is_categorical=is_categorical)
    for low, high in bounds:
        if low == high:
            coding.missing_codes.append(format_cell(low))
        else:
            coding.missing_ranges.append(
                (None if isinf(low) else low, None if isinf(high) else high)
            )
    for code, label in labels.items():
        if is_numeric and isinstance(code, str):  # Stata's extended missing values, .a to .z
            coding.missing_codes.extend([f".{code}", label])
        elif any(low <= code <= high for low, high in bounds):
            coding.missing_codes.append(label)
        else:
            coding.labels[format_cell(code)] = label
    return coding


def _convert_to_arrow(column: pd.Series, storage_type: str) -> pa.ChunkedArray:
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("integer", "empty"):
        column = column.astype(np.float64)  # Stata's integers, if some are missing
    if storage_type == "float" and column.dtype == np.float64:
        column = column.astype(np.float32)  # so that it is read as 5.7, not as 5.699999809
    array = pa.array(column, from_pandas=True)
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
