"""Checks of one column's values: missing-value codes, wild values, dates and coded categories."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from riskflock.cohort.patients import split_words
from riskflock.inference.cells import RowLocator
from riskflock.inference.text import format_cell
from riskflock.utils.findings import Finding, make_stop, make_warning
from riskflock.utils.formatting import format_count, quote_value

# A longer column is checked on a sample of about this many rows, but with its true extremes.
SAMPLE_ROWS = 20_000
# A column with more distinct values than this is treated as continuous.
MAX_DISCRETE_VALUES = 10
SENTINEL_VALUES: frozenset[float] = frozenset(
    sign * value
    for sign in (-1, 1)
    for value in [
        9, 77, 88, 97, 98, 99, 99.9, 99.99, 666, 777, 888, 997, 998, 999, 999.9, 999.99, 7777, 8888,
        9997, 9998, 9999, 9999.9, 77777, 88888, 99999, 999999, 9999999, 99999999,
    ]
) | {-1, -7, -8, 7, 8}  # fmt: skip
MIN_SENTINEL_MARGIN = 2
# A sentinel of less magnitude may be the end of a tail, unless `MIN_SENTINEL_PATIENTS` have it.
MAX_PLAUSIBLE_SENTINEL = 100
MIN_SENTINEL_PATIENTS = 3
# Among measurements, a sentinel is this many times as frequent as any of the nearest values.
SPIKE_FACTOR = 5
SPIKE_NEIGHBOR_COUNT = 5
SPIKE_COUNT_MARGIN = 0.5  # added to the neighbors' count, which is imprecise when small
# Smaller sentinels, such as 88 and 98, are also the preferred values of pulses and temperatures.
MIN_SPIKE_SENTINEL = 99
_SPIKE_SENTINELS = np.array([code for code in SENTINEL_VALUES if abs(code) >= MIN_SPIKE_SENTINEL])
# A repeated extreme value is a code if its gap is this many times each of the preceding gaps.
ISOLATION_FACTOR = 5
# Zero is suspicious if the next value is this many times the spacing of the values after it.
ZERO_SPACING_FACTOR = 5
# An outlier is this many times as far from the median as the farther of the outer quantiles.
OUTLIER_FACTOR = 6
OUTLIER_QUANTILES = (0.02, 0.5, 0.98)
# No predictor's value is this many times as far by nature.
IMPOSSIBLE_FACTOR = 10_000
MAX_MAGNITUDE = 1e30  # models compute in single precision
# Wild outcomes are beyond a gap that is this many times the spacing of the tail's next values,
# and this fraction of the range of the others.
WILD_SPACING_FACTOR = 12
WILD_RANGE_FRACTION = 0.5
# However long the tail, a gap of this many times the range of the others makes them wild.
WILD_RANGE_FACTOR = 12
TAIL_VALUE_COUNT = 15
MAX_WILD_FRACTION = 0.05
# Excel's day numbers of 1980 and 2040, and of 1910 for a column that is named as a date.
MIN_SERIAL_DATE = 29_221
MAX_SERIAL_DATE = 51_136
MIN_NAMED_SERIAL_DATE = 3654
MAX_ROUND_FRACTION = 0.5
MAX_CATEGORY_CODES = 12
HEAD_ROWS = 100

_DATE_WORDS = frozenset(["date", "dt", "dob", "dod", "datum", "fecha", "日期"])
VERIFY_ADVICE = "If it is correct, give the column to --verified (table.verified)."


@dataclass(frozen=True)
class ValueChecker:
    """Checks the numeric column `name`. If it `is_verified`, each stop is only a warning.

    `limits` are the values of its cells such as ">999", which are not missing-value codes.
    `patients` has each row's patient; by default, every row is of a different one.
    """

    name: str
    values: np.ndarray
    locate_row: RowLocator
    is_verified: bool
    limits: Collection[float] = ()
    patients: np.ndarray | None = None

    def check_predictor(self) -> Iterator[Finding]:
        """Report the sentinels, zeros and outliers of a predictor."""
        if not len(self._distinct_values):
            return
        if max(-self._distinct_values[0], self._distinct_values[-1]) > MAX_MAGNITUDE:
            yield self._report_overflow()
            return
        sentinel_findings = list(self._check_sentinels())
        yield from sentinel_findings
        if len(self._distinct_values) <= MAX_DISCRETE_VALUES:
            return
        if self._has_isolated_zero():
            yield make_warning("zeros", self._describe_code(0), self.name)
        if not sentinel_findings:
            yield from self._check_outliers()

    def check_outcome(self) -> Iterator[Finding]:
        """Report the sentinels and wild values of an outcome, either of which distorts metrics."""
        sentinel_findings = list(self._check_sentinels(is_outcome=True))
        yield from sentinel_findings
        if len(self._distinct_values) <= MAX_DISCRETE_VALUES:
            return
        values = self.values[~np.isnan(self.values)]
        for finding in sentinel_findings:
            codes = finding.settings.get("table.missing_codes", {}).get(self.name, [])
            values = values[~np.isin(values, codes)]
        if self._has_isolated_zero() and np.mean(values == 0) <= MAX_WILD_FRACTION:
            values = values[values != 0]
            if values.min() > WILD_RANGE_FRACTION * np.ptp(values):
                settings = {"table.missing_codes": {self.name: [0]}}
                yield self._make_stop("zeros", self._describe_code(0), settings)
        low, high = _find_plausible_range(np.sort(values))
        if low is not None or high is not None:
            yield self._report_wild_values(low, high)

    @cached_property
    def _sorted_sample(self) -> np.ndarray:
        sample = self.values[:: max(1, len(self.values) // SAMPLE_ROWS)]
        return np.sort(sample[~np.isnan(sample)])

    @cached_property
    def _distinct_values(self) -> np.ndarray:
        values = self._sorted_sample
        if len(self.values) >= 2 * SAMPLE_ROWS:
            extremes = [np.fmin.reduce(self.values), np.fmax.reduce(self.values)]
            values = np.concatenate([extremes[:1], values, extremes[1:]])
        return np.concatenate([values[:1], values[1:][values[1:] > values[:-1]]])

    def _count_rows(self, value: float) -> int:
        return int(np.count_nonzero(self.values == value))

    def _count_patients(self, value: float) -> int:
        """Count the patients with `value`. One patient's visits may repeat a true extreme."""
        if self.patients is None:
            return self._count_rows(value)
        return len(np.unique(self.patients[self.values == value]))

    def _make_stop(self, code: str, message: str, settings: dict[str, Any]) -> Finding:
        if self.is_verified:
            return make_warning(code, message, self.name)
        return make_stop(code, f"{message} {VERIFY_ADVICE}", self.name, settings)

    def _describe_code(self, value: float) -> str:
        return (
            f"{quote_value(self.name)} is {format_cell(float(value))} in "
            f"{format_count(self._count_rows(value), 'row')}, unlike its other values. If it means "
            '"not measured", declare it in table.missing_codes.'
        )

    def _check_sentinels(self, is_outcome: bool = False) -> Iterator[Finding]:
        distinct_values = self._distinct_values
        if len(distinct_values) < 2:
            return
        codes = [*self._find_spikes(), *self._find_isolated_extremes()]
        for sentinel in dict.fromkeys([*_find_extreme_sentinels(distinct_values), *codes]):
            if sentinel in self.limits:
                continue
            message = self._describe_code(sentinel)
            is_class = is_outcome and len(distinct_values) <= MAX_DISCRETE_VALUES
            if is_class or sentinel in codes or self._is_implausible(sentinel):
                code = int(sentinel) if sentinel % 1 == 0 else float(sentinel)
                settings = {"table.missing_codes": {self.name: [code]}}
                yield self._make_stop("sentinel", message, settings)
            elif self._count_rows(sentinel) > 1:
                yield make_warning("sentinel", message, self.name)

    def _is_implausible(self, sentinel: float) -> bool:
        """Return whether `sentinel` is too far out, or too frequent, to be the end of a tail."""
        others = np.array(
            [value for value in self._distinct_values if value not in SENTINEL_VALUES]
        )
        if not len(others):
            return True
        nearest = others[np.abs(others - sentinel).argmin()]
        distance = abs(sentinel - nearest)
        is_below_positive_values = sentinel < 0 < others[0] and distance > np.ptp(others) / 5
        if distance > 2 * np.ptp(others) + MIN_SENTINEL_MARGIN:
            return True
        if len(others) > MAX_DISCRETE_VALUES and is_below_positive_values:
            return True
        patient_count = self._count_patients(sentinel)
        if abs(sentinel) > MAX_PLAUSIBLE_SENTINEL:
            return True
        if distance > MIN_SENTINEL_MARGIN:
            return patient_count >= MIN_SENTINEL_PATIENTS
        return patient_count >= MIN_SENTINEL_PATIENTS + 2 * self._count_patients(nearest)

    def _find_spikes(self) -> list[float]:
        """Return the large sentinels that are far more frequent than the values around them."""
        magnitude = max(-self._distinct_values[0], self._distinct_values[-1])
        if magnitude < MIN_SPIKE_SENTINEL or len(self._distinct_values) <= MAX_DISCRETE_VALUES:
            return []
        spikes = []
        counts = self._count_sample_rows(_SPIKE_SENTINELS)
        for index in np.flatnonzero(counts >= SPIKE_FACTOR):
            sentinel = _SPIKE_SENTINELS[index]
            if self._count_patients(sentinel) < MIN_SENTINEL_PATIENTS:
                continue
            position = self._distinct_values.searchsorted(sentinel)
            start = max(position - SPIKE_NEIGHBOR_COUNT, 0)
            neighbors = self._distinct_values[start : position + SPIKE_NEIGHBOR_COUNT + 1]
            neighbors = neighbors[~np.isin(neighbors, _SPIKE_SENTINELS)]
            neighbor_count = self._count_sample_rows(neighbors).max(initial=1)
            if counts[index] > SPIKE_FACTOR * (neighbor_count + SPIKE_COUNT_MARGIN):
                spikes.append(sentinel)
        return spikes

    def _count_sample_rows(self, values: np.ndarray) -> np.ndarray:
        sample = self._sorted_sample
        return sample.searchsorted(values, "right") - sample.searchsorted(values)

    def _find_isolated_extremes(self) -> Iterator[float]:
        """Yield the minimum or maximum of a measurement, if it is repeated and beyond a gap.

        A value that is not a customary sentinel, such as 555, needs a wider gap.
        """
        sample = self._sorted_sample
        if len(self._distinct_values) <= MAX_DISCRETE_VALUES:
            return
        for step in (1, -1):
            values = self._distinct_values[::step]
            extreme = values[0]
            if not extreme or sample[::step][MIN_SENTINEL_PATIENTS - 1] != extreme:
                continue
            if self._count_patients(extreme) < MIN_SENTINEL_PATIENTS:
                continue
            gap, *next_gaps = np.abs(np.diff(values[: SPIKE_NEIGHBOR_COUNT + 2]))
            is_wide = gap > WILD_RANGE_FRACTION * abs(values[-1] - values[1])
            if gap > ISOLATION_FACTOR * max(next_gaps) and (is_wide or extreme in SENTINEL_VALUES):
                yield extreme

    def _has_isolated_zero(self) -> bool:
        """Return whether the values start with a 0 that is far below the next value."""
        if self._distinct_values[0] != 0:
            return False
        spacing = np.median(np.diff(self._distinct_values[1:][: MAX_DISCRETE_VALUES + 1]))
        return bool(self._distinct_values[1] > ZERO_SPACING_FACTOR * spacing)

    def _check_outliers(self) -> Iterator[Finding]:
        sample = self._sorted_sample
        low, median, high = sample[(np.array(OUTLIER_QUANTILES) * (len(sample) - 1)).astype(int)]
        spread = max(median - low, high - median)
        extreme_distance = max(
            median - self._distinct_values[0], self._distinct_values[-1] - median
        )
        if not spread or extreme_distance <= OUTLIER_FACTOR * spread:
            return
        if extreme_distance > IMPOSSIBLE_FACTOR * spread:
            bounds = _find_plausible_range(np.sort(self.values[~np.isnan(self.values)]))
            if bounds != (None, None):
                yield self._report_wild_values(*bounds)
                return
        distances = np.nan_to_num(np.abs(self.values - median))
        message = self._describe_outliers(distances > OUTLIER_FACTOR * spread)
        yield make_warning("wild", message, self.name)

    def _describe_outliers(self, outlier_mask: np.ndarray) -> str:
        distances = np.where(outlier_mask, np.abs(self.values - np.nanmedian(self.values)), 0)
        return (
            f"{quote_value(self.name)} has {format_count(outlier_mask.sum(), 'value')} far from "
            f"the rest (the farthest: {self.locate_row(int(distances.argmax()))}). If that is an "
            "error, correct the file or set table.ranges."
        )

    def _report_wild_values(self, low: float | None, high: float | None) -> Finding:
        bounds = {"low": low, "high": high}
        valid_range = {key: bound for key, bound in bounds.items() if bound is not None}
        wild_mask = (self.values < valid_range.get("low", -np.inf)) | (
            self.values > valid_range.get("high", np.inf)
        )
        message = self._describe_outliers(wild_mask)
        return self._make_stop("wild", message, {"table.ranges": {self.name: valid_range}})

    def _report_overflow(self) -> Finding:
        overflow_mask = np.abs(self.values) > MAX_MAGNITUDE
        value_count = format_count(int(overflow_mask.sum()), "value")
        message = (
            f"{quote_value(self.name)} has {value_count} beyond "
            f"{MAX_MAGNITUDE:g} (first: {self.locate_row(int(overflow_mask.argmax()))}), which "
            "models cannot compute with. Correct the file, rescale the column, or set table.ranges."
        )
        valid_range = {"low": -MAX_MAGNITUDE, "high": MAX_MAGNITUDE}
        return make_stop("wild", message, self.name, {"table.ranges": {self.name: valid_range}})


def has_serial_dates(values: np.ndarray, min_value: int = MIN_SERIAL_DATE) -> bool:
    """Return whether `values` look like Excel's day numbers from `min_value`."""
    if not min_value <= np.fmin.reduce(values[:HEAD_ROWS]) <= MAX_SERIAL_DATE:
        return False
    present_values = values[~np.isnan(values)]
    return bool(
        min_value <= present_values.min()
        and present_values.max() <= MAX_SERIAL_DATE
        and len(np.unique(present_values)) > MAX_DISCRETE_VALUES
        and np.mean(present_values % 10 == 0) < MAX_ROUND_FRACTION
    )


def is_named_serial_date(column: pd.Series) -> bool:
    """Return whether the numeric `column` is named as a date, and holds Excel's day numbers."""
    return not _DATE_WORDS.isdisjoint(split_words(str(column.name))) and has_serial_dates(
        column.to_numpy(), MIN_NAMED_SERIAL_DATE
    )


def has_category_codes(values: np.ndarray) -> bool:
    """Return whether `values` are 3 to `MAX_CATEGORY_CODES` small integers from 0 or 1."""
    if not np.fmax.reduce(values[:HEAD_ROWS]) <= MAX_CATEGORY_CODES:
        return False
    codes = pd.unique(values[~np.isnan(values)])
    return bool(
        len(codes) > 2
        and codes.min() in (0, 1)
        and codes.max() <= MAX_CATEGORY_CODES
        and not (codes % 1).any()
    )


def _find_extreme_sentinels(distinct_values: np.ndarray) -> list[float]:
    """Return the `SENTINEL_VALUES` at either end of sorted values that are far from the others."""
    first_index = 0
    last_index = len(distinct_values) - 1
    while last_index - first_index > 1 and _is_sentinel(distinct_values[last_index], sign=1):
        last_index -= 1
    while last_index - first_index > 1 and _is_sentinel(distinct_values[first_index], sign=-1):
        first_index += 1
    low = distinct_values[first_index]
    high = distinct_values[last_index]
    # Among -1, 0 and 1, the -1 is a value. Below a non-negative measurement, it is a sentinel.
    is_nonnegative_measurement = low >= 0 and len(distinct_values) > MAX_DISCRETE_VALUES
    lower_bound = 0 if is_nonnegative_measurement else low - _compute_margin(low, high)
    sentinels = [value for value in distinct_values[:first_index] if value < lower_bound]
    # The 7, 8 and 9 of a scale continue it, and so extend the range.
    for value in distinct_values[last_index + 1 :]:
        if value > high + _compute_margin(low, high):
            sentinels.append(value)
        else:
            high = value
    return sentinels


def _compute_margin(low: float, high: float) -> float:
    """Return the distance beyond the range from `low` to `high` at which sentinels begin."""
    return max((high - low) / 2, MIN_SENTINEL_MARGIN)


def _is_sentinel(value: float, sign: int) -> bool:
    return value in SENTINEL_VALUES and value * sign > 0


def _find_plausible_range(sorted_values: np.ndarray) -> tuple[float | None, float | None]:
    """Return round bounds that exclude the wild values, with None for a side that has none."""
    low, median, high = np.quantile(sorted_values, [0.25, 0.5, 0.75])
    # On these scales the tails of skewed measurements, such as costs, decay at least exponentially.
    if sorted_values[0] > 0:
        scaled_values = np.log(sorted_values)
    else:
        scale = (high - low) or np.median(np.abs(np.unique(sorted_values) - median))
        scaled_values = np.arcsinh((sorted_values - median) / (2 * scale))
    upper_bound = _find_upper_bound(sorted_values, scaled_values)
    # A few negative values must not hide that a positive measurement has a short lower tail.
    if sorted_values[0] < 0 < np.quantile(sorted_values, MAX_WILD_FRACTION):
        scaled_values = sorted_values
    negated_bound = _find_upper_bound(-sorted_values[::-1], -scaled_values[::-1])
    return None if negated_bound is None else 0 - negated_bound, upper_bound


def _find_upper_bound(sorted_values: np.ndarray, scaled_values: np.ndarray) -> float | None:
    """Return a round number in the lowest gap of the upper tail that chance would not explain.

    In an exponential tail, the i-th gap from the top times i has a constant mean (Rényi 1953).
    """
    max_wild_count = max(1, int(MAX_WILD_FRACTION * len(sorted_values)))
    inner_low = sorted_values[max_wild_count]
    tail = sorted_values[-max_wild_count - 1 :]
    gap_positions = np.flatnonzero(np.diff(tail) > WILD_RANGE_FRACTION * (tail[:-1] - inner_low))
    for index in gap_positions + len(sorted_values) - len(tail):
        next_values = np.unique(scaled_values[: index + 1])[-TAIL_VALUE_COUNT - 1 :]
        if len(next_values) <= MAX_DISCRETE_VALUES // 2:
            continue
        spacing = np.mean(np.diff(next_values)[::-1] * np.arange(1, len(next_values)))
        last_value = sorted_values[index]
        gap = sorted_values[index + 1] - last_value
        if (
            scaled_values[index + 1] - scaled_values[index] > WILD_SPACING_FACTOR * spacing
            or gap > WILD_RANGE_FACTOR * (last_value - inner_low) > 0
        ):
            # The bound is stored with the settings, so it must not be a patient's value.
            margin = min(gap, last_value - inner_low) / 2
            return round(float(last_value + margin), -int(np.floor(np.log10(margin))))
    return None
