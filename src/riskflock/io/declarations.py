"""Application of what a file declares about its columns: labels, units and formulas."""

import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.numbers import clean_number_text
from riskflock.inference.text import (
    format_cell,
)
from riskflock.io.column_types import can_be_levels
from riskflock.io.columns import is_supported
from riskflock.io.raw_table import UNCALCULATED_PREFIX, DeclaredCategory, RawTable
from riskflock.utils.findings import Finding, make_stop, make_warning
from riskflock.utils.formatting import format_count, format_list, quote_value


def apply_value_labels(raw_table: RawTable) -> None:
    """Make a category of each column that is nominal or ordinal, or has a label for every value."""
    for index, name in enumerate(raw_table.names or []):
        coding = raw_table.codings.get(name)
        if coding is None or not (coding.labels or coding.is_categorical):
            continue
        cells = raw_table.columns[index]
        values = sorted(cells.drop_null().unique().to_pylist())
        codes = [format_cell(value) for value in values if value != ""]
        labels = [coding.labels[code] for code in codes if code in coding.labels]
        if labels and len(labels) == len(codes):
            texts, row_indices = coding.apply_labels(cells)
            label_cells = pa.array([text or None for text in texts], pa.string()).take(row_indices)
            raw_table.columns[index] = pa.chunked_array([label_cells])
            raw_table.categories[name] = DeclaredCategory(labels, is_ordered=True)
            continue
        if coding.is_categorical and codes:
            # SPSS assigns these measurement levels by itself, so a quantity often has one.
            has_fractions = any("." in code for code in codes)
            if can_be_levels(len(codes), len(cells) - cells.null_count) and not has_fractions:
                raw_table.categories[name] = DeclaredCategory(codes, is_ordered=True)
            else:
                message = (
                    f"{quote_value(name)} is declared nominal or ordinal, but has fractions or "
                    "many values, so it is read as a quantity. Otherwise give it to --category."
                )
                raw_table.findings.append(make_warning("measurement_level", message, name))
        if labels:
            message = (
                f"Only some values of {quote_value(name)} have labels ({format_list(labels)}), so "
                'its codes are used. If they mean "not measured", declare them in '
                "table.missing_codes."
            )
            raw_table.findings.append(make_warning("labels", message, name))


def check_readable(name: str, cells: pa.ChunkedArray, raw_table: RawTable) -> Finding | None:
    """Return a stop if the column `name` of `raw_table` has `cells` that hold no usable value."""
    settings = {"table.drop": [name]}
    if not is_supported(cells):
        message = f"column {quote_value(name)} has nested or binary values. Exclude it with --drop."
        return make_stop("nested", message, name, settings)
    if not raw_table.has_uncalculated_cells:
        return None
    markers = cells.filter(pc.starts_with(cells, UNCALCULATED_PREFIX))
    if not len(markers):
        return None
    reference = markers[0].as_py().removeprefix(UNCALCULATED_PREFIX)
    message = (
        f"in column {quote_value(name)}, cell {reference} is a formula with no saved value "
        f"({format_count(len(markers), 'cell')} in all). Open the workbook in Excel, or "
        "recalculate it in LibreOffice (Ctrl+Shift+F9), and save it again."
    )
    return make_stop("uncalculated", message, name, settings)


def get_header_units(raw_table: RawTable) -> dict[str, str]:
    """Return the units in the second row of the header, by column name."""
    names = raw_table.names or []
    return {names[index]: clean_number_text(unit) for index, unit in raw_table.units.items()}
