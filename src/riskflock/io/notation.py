"""What a column's numbers are written with: units, detection limits and laboratory flags."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.numbers import (
    FLAG_PATTERN,
    LIMIT_PATTERN,
    UNIT_PATTERN,
    clean_number_text,
    split_unit,
)
from riskflock.inference.schema import MAX_FRACTION
from riskflock.io.numbers import clean_number_cells, match_pattern

SCALE_SAMPLE_ROWS = 2000
# Values are in two units if they form two clusters whose medians differ by one of these factors,
# within the ratio that it maps to.
UNIT_FACTORS = {
    2.6: 1.07,  # inches and centimetres; body temperature in °C and °F
    10: 1.3,  # g/dL and g/L; years and months
    18: 1.3,  # glucose and bilirubin, in molar and mass units
    39: 1.3,  # cholesterol
    100: 1.6,
    1000: 1.6,
}
# The ratio across the gap is at least the first of these. Below the second, the clusters must be
# narrow compared with the gap.
MIN_CLUSTER_GAP = 1.7
MIN_SCALE_GAP = 8
MIN_CLUSTER_VALUES = 3
# A narrower cluster of integers, such as 997, 998 and 999, consists of codes.
MIN_CLUSTER_SPREAD = 1.05
# Two sets of percentages are on one scale if their medians are within this ratio.
PERCENT_SCALE_TOLERANCE = 5

_ANNOTATED_NUMBER_PATTERN = r"^[<>≤≥≦≧↑↓]|^[+-]?[\d.,]+[^\d.,]"
_UNITLESS_NUMBER_PATTERN = r"^[↑↓+-]*[\d.,' ]*[1-9][\d.,' ]*(e[+-]?\d+)?$"  # 0 needs no unit


@dataclass(frozen=True)
class Notation:
    """A column's distinct cells, taken apart. Each mask has shape (n_cells,).

    Attributes
    ----------
    numbers : the cleaned cells without limit signs and flags, and without `unit`.
    unit : the unit of all numbers, or "". If it is "%", some numbers may omit it.
    limit_mask, flag_mask, unit_mask : the cells with a limit sign, a flag, or any unit.
    unit_count : the number of different units.
    """

    numbers: pa.Array
    unit: str
    limit_mask: np.ndarray
    flag_mask: np.ndarray
    unit_mask: np.ndarray
    unit_count: int


def parse_notation(cells: pa.Array, cleaned_cells: pa.Array, missing_mask: np.ndarray) -> Notation:
    """Return the notation of the distinct `cells`, ignoring those in `missing_mask`."""
    empty_mask = np.zeros(len(cells), bool)
    if not (match_pattern(cleaned_cells, _ANNOTATED_NUMBER_PATTERN) & ~missing_mask).any():
        return Notation(cleaned_cells, "", empty_mask, empty_mask, empty_mask, 0)
    cells = pc.if_else(missing_mask, "", cells)
    limit_mask = match_pattern(cells, LIMIT_PATTERN)
    split = _UnitSplit(pc.replace_substring_regex(cells, LIMIT_PATTERN, ""))
    flag_mask = empty_mask
    if not split.shared_unit:  # "L" after every number means litres
        flag_mask = match_pattern(split.cells, FLAG_PATTERN)
        if flag_mask.any():
            split = _UnitSplit(pc.replace_substring_regex(split.cells, FLAG_PATTERN, r"\1"))
    return Notation(
        split.numbers, split.shared_unit, limit_mask, flag_mask, split.unit_mask, len(split.units)
    )


class _UnitSplit:
    """Splits `cells` into numbers and units."""

    def __init__(self, cells: pa.Array) -> None:
        self.cells = cells
        self._cleaned_cells = clean_number_cells(cells)
        self._parts = pc.extract_regex(self._cleaned_cells, UNIT_PATTERN)
        self.unit_mask = self._parts.is_valid().to_numpy(zero_copy_only=False)
        self.units = pc.unique(pc.struct_field(self._parts, "unit").drop_null()).to_pylist()

    @cached_property
    def shared_unit(self) -> str:
        if self.units == ["%"]:
            return "%"
        if len(self.units) != 1:
            return ""
        if match_pattern(self._cleaned_cells, _UNITLESS_NUMBER_PATTERN).any():
            return ""
        first_cell = self.cells[int(self.unit_mask.argmax())].as_py()
        return split_unit(clean_number_text(first_cell))[1]

    @property
    def numbers(self) -> pa.Array:
        if not self.shared_unit:
            return self._cleaned_cells
        return pc.coalesce(pc.struct_field(self._parts, "number"), self._cleaned_cells)


def find_unitless_scale(percentages: np.ndarray, unitless_values: np.ndarray) -> int | None:
    """Return 1 if `unitless_values` are percentages too, 100 if they are fractions, or None."""
    percentages = np.abs(percentages[percentages != 0])
    values = np.abs(unitless_values[unitless_values != 0])
    if not values.size or not percentages.size:
        return 1
    ratio = np.median(percentages) / np.median(values)
    is_hundredfold = 1 / PERCENT_SCALE_TOLERANCE < ratio / 100 < PERCENT_SCALE_TOLERANCE
    if is_hundredfold and max(values.max(), percentages.max() / 100) <= MAX_FRACTION:
        return 100
    has_fractions = values.min() < min(1, percentages.min() / MIN_SCALE_GAP)
    is_in_range = percentages.min() <= values.min() and values.max() <= percentages.max()
    is_similar = 1 / PERCENT_SCALE_TOLERANCE < ratio < PERCENT_SCALE_TOLERANCE
    return 1 if (is_similar or is_in_range) and not has_fractions else None


def find_scale_factor(values: np.ndarray) -> float | None:
    """Return the one of `UNIT_FACTORS` that separates two clusters of `values`, if any."""
    sample = values[:: len(values) // SCALE_SAMPLE_ROWS + 1]
    if not 0 < MIN_CLUSTER_GAP * np.fmin.reduce(sample) < np.fmax.reduce(sample):
        return None
    sorted_values = np.sort(sample[sample > 0])
    gaps = sorted_values[1:] / sorted_values[:-1]
    if gaps.max() < MIN_CLUSTER_GAP:
        return None
    clusters = [np.unique(cluster) for cluster in np.split(sorted_values, [gaps.argmax() + 1])]
    low_values, high_values = clusters
    spreads = [cluster[-1] / cluster[0] for cluster in clusters]
    if not (low_values % 1).any() or min(map(len, clusters)) < MIN_CLUSTER_VALUES:
        return None
    if spreads[1] < MIN_CLUSTER_SPREAD and not (high_values % 1).any():
        return None
    if gaps.max() < min(MIN_SCALE_GAP, np.sqrt(max(spreads))):
        return None
    ratio = np.median(high_values) / np.median(low_values)
    for factor, tolerance in UNIT_FACTORS.items():
        if 1 / tolerance < ratio / factor < tolerance:
            return factor
    return None
