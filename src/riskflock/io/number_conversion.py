"""Conversion of a numeric column's cells, with a finding for each assumption or problem."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.numbers import MIN_LITRE_RATIO, convert_to_fraction
from riskflock.io.distinct_cells import DistinctCells
from riskflock.io.notation import find_scale_factor, find_unitless_scale
from riskflock.io.numbers import parse_number_cells
from riskflock.utils.findings import Finding, make_note, make_stop, make_warning
from riskflock.utils.formatting import format_count, quote_value

# A stop proposes up to this many invalid cells as missing values, and otherwise to drop the column.
MAX_PROPOSED_MISSING_VALUES = 10
# Among values below this, such as 1.25 and 0.9, "1,125" is more likely a typo than 1125.
MIN_VALUE_BESIDE_THOUSANDS = 50


class NumberConverter:
    """Converts the `distinct` cells of the column `name`, and appends to `findings`.

    A cell that causes a stop becomes NaN. After `parse_numbers`, `unit` is that of its result.
    """

    def __init__(self, name: str, distinct: DistinctCells, findings: list[Finding]) -> None:
        self.name = name
        self.distinct = distinct
        self.findings = findings
        self.unit = ""

    def check_values(self, values: np.ndarray, check_scale: bool) -> np.ndarray:
        """Return each row's value of `values`, with NaN for a missing code or an infinite value.

        If `check_scale`, values that seem to be in two units cause a stop.
        """
        if self.distinct.missing_values:
            codes = parse_number_cells(
                pa.array(list(self.distinct.missing_values), pa.string()), "."
            )
            values = np.where(np.isin(values, codes), np.nan, values)
        infinite_mask = np.isinf(values)
        if infinite_count := int(infinite_mask.sum()):
            location = self.distinct.locate_row(int(infinite_mask.argmax()))
            cells = self.distinct.cells.filter(infinite_mask).unique().cast(pa.string()).to_pylist()
            problem = (
                f"has {format_count(infinite_count, 'infinite value')} (first: {location}). "
                f"Correct it, or give --missing {cells[0]}."
            )
            self._add_stop("infinite", problem, self._propose_missing_values(cells))
            values = np.where(infinite_mask, np.nan, values)
        has_stop = any(finding.level == "stop" for finding in self.findings)
        if check_scale and not has_stop and (factor := find_scale_factor(values)):
            problem = (
                f"seems to mix two units: its values form two clusters, a factor of {factor:,} "
                "apart. Convert them to one unit or, if they are correct, declare the column as "
                "a number in table.types."
            )
            self._add_stop("mixed_units", problem, {"table.types": {self.name: "number"}})
        return values

    def parse_numbers(self, decimal_mark: str | None, is_declared: bool) -> np.ndarray:
        """Return each row's value. See `Column.to_numbers`."""
        values = self.distinct.values_by_mark[decimal_mark or "."]
        invalid_mask = np.isnan(values) & ~self.distinct.missing_number_mask
        if invalid_mask.any():
            self._report_invalid_cells(invalid_mask)
        if not is_declared:
            self._check_decimal_mark(values, decimal_mark)
        self._record_annotations(values)
        return self._apply_unit(values)[self.distinct.indices]

    def _report_invalid_cells(self, invalid_mask: np.ndarray) -> None:
        cells = self.distinct.values.filter(invalid_mask).to_pylist()
        invalid_count = self.distinct.count_rows(invalid_mask)
        cell_count = f"{invalid_count:,} of its {len(self.distinct.cells):,} cells"
        unit_mask = self.distinct.notation.unit_mask & invalid_mask
        if unit_mask.sum() > max(1, len(cells) / 2):
            self._report_mixed_units(unit_mask)
            return
        problem = (
            f"has type number, but {cell_count} cannot be parsed (first: "
            f"{self.distinct.describe_first_cell(invalid_mask)}). Correct the file; or give the "
            'value to --missing if it means "not measured"; or give the column to --category or '
            "--drop."
        )
        self._add_stop("invalid_cells", problem, self._propose_missing_values(cells))

    def _report_mixed_units(self, unit_mask: np.ndarray) -> None:
        """Add a stop that quotes a cell of `unit_mask`, and one that is written differently."""
        suffixes = pc.replace_substring_regex(self.distinct.cleaned_cells, r"^[<>=+\-\d., ]*", "")
        first_suffix = suffixes[int(unit_mask.argmax())]
        same_mask = pc.equal(suffixes, first_suffix).to_numpy(zero_copy_only=False)
        other_mask = ~same_mask & ~self.distinct.missing_number_mask
        examples = [
            self.distinct.describe_first_cell(mask)
            for mask in (unit_mask, other_mask)
            if mask.any()
        ]
        problem = (
            f"mixes units ({'; '.join(examples)}). Write every cell in one unit, or give the "
            "column to --drop."
        )
        self._add_stop("mixed_units", problem, {"table.drop": [self.name]})

    def _check_decimal_mark(self, values: np.ndarray, decimal_mark: str | None) -> None:
        """Report the cells, such as 1,234, whose value depends on an inferred `decimal_mark`."""
        with np.errstate(invalid="ignore"):  # for infinite values
            ambiguous_mask = (
                np.abs(self.distinct.values_by_mark["."] - self.distinct.values_by_mark[","]) > 0
            )
        thousands_mask = ambiguous_mask & (np.abs(values) >= 1000)
        other_magnitudes = np.abs(values[~thousands_mask & ~np.isnan(values)])
        are_others_small = (
            other_magnitudes.size and other_magnitudes.max() < MIN_VALUE_BESIDE_THOUSANDS
        )
        if thousands_mask.any() and are_others_small:
            cells = self.distinct.values.filter(thousands_mask).to_pylist()
            self._report_ambiguous_cells(thousands_mask, self._propose_missing_values(cells))
        elif decimal_mark is None and ambiguous_mask.any():
            likely_mark = "," if self.distinct.has_commas else "."
            self._report_ambiguous_cells(ambiguous_mask, {"table.decimal": likely_mark})
        elif thousands_mask.any():
            separator = "," if decimal_mark == "." else "."
            message = (
                f"In {quote_value(self.name)}, {quote_value(separator)} is read as a thousands "
                "separator. If it is the decimal mark, give --decimal."
            )
            self.findings.append(make_warning("thousands", message, self.name))

    def _report_ambiguous_cells(self, ambiguous_mask: np.ndarray, settings: dict[str, Any]) -> None:
        problem = (
            f"has a mark that could be a decimal mark or a thousands separator (first: "
            f"{self.distinct.describe_first_cell(ambiguous_mask)}). Give --decimal . or --decimal ,"
        )
        self._add_stop("decimal_mark", problem, settings)

    def _record_annotations(self, values: np.ndarray) -> None:
        """Count the cells with a limit or a flag, unless their flag L seems to mean litres."""
        limit_mask = self.distinct.notation.limit_mask & ~np.isnan(values)
        flag_mask = self.distinct.notation.flag_mask & ~np.isnan(values)
        for code, mask, description in (
            ("detection_limits", limit_mask, "beyond a detection limit, read at that limit"),
            ("flags", flag_mask, "with a flag such as H or L, read without it"),
        ):
            if row_count := self.distinct.count_rows(mask):
                message = (
                    f"{quote_value(self.name)} has {format_count(row_count, 'cell')} {description}."
                )
                self.findings.append(make_note(code, message, self.name))
        other_values = values[~flag_mask & ~np.isnan(values)]
        if not flag_mask.any() or not other_values.size:
            return
        is_much_lower = MIN_LITRE_RATIO * values[flag_mask].max() < other_values.min()
        if is_much_lower and self.distinct.match_pattern("l$")[flag_mask].all():
            self._report_mixed_units(flag_mask)

    def _apply_unit(self, values: np.ndarray) -> np.ndarray:
        """Set `unit`, and return the distinct `values` on one scale."""
        self.unit = self.distinct.notation.unit
        if not self.unit:
            return values
        name = quote_value(self.name)
        message = f"{name} is read as numbers in the unit {quote_value(self.unit)}."
        unit_mask = self.distinct.notation.unit_mask & np.isfinite(values)
        unitless_mask = ~unit_mask & np.isfinite(values)
        if self.unit == "%" and unitless_mask.any():
            scale = find_unitless_scale(values[unit_mask], values[unitless_mask])
            if scale is None:
                self._report_mixed_units(unit_mask)
                return values
            sign_count = format_count(self.distinct.count_rows(unit_mask), "cell")
            message = (
                f"{name} has {sign_count} with % and {self.distinct.count_rows(unitless_mask):,} "
                f"without. All are read as {'percentages' if scale == 1 else 'fractions'}."
            )
            if scale != 1:
                self.unit = ""
                values = values.copy()
                values[unit_mask] = list(map(convert_to_fraction, values[unit_mask].tolist()))
        self.findings.append(make_note("unit", message, self.name))
        return values

    def _propose_missing_values(self, cells: list[str]) -> dict[str, Any]:
        if len(cells) > MAX_PROPOSED_MISSING_VALUES:
            return {"table.drop": [self.name]}
        return {"table.missing_values": [cell.strip() for cell in cells]}

    def _add_stop(self, code: str, problem: str, settings: dict[str, Any]) -> None:
        message = f"column {quote_value(self.name)} {problem}"
        self.findings.append(make_stop(code, message, self.name, settings))
