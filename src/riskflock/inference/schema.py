"""The input schema: the columns that a model takes, and the values that each accepts."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, Self

from riskflock.inference.levels import MIN_PATIENTS_PER_LEVEL, build_placeholders, is_withheld_level
from riskflock.inference.pairs import find_pair_sources
from riskflock.inference.text import NEGATIVE_TOKENS, find_genotype_keys, normalize_text

# Inclusive bounds. None is unbounded.
type Interval = tuple[float | None, float | None]

# A column without a unit holds fractions, not percentages, if no training value exceeded this.
MAX_FRACTION = 2.0

_INTEGER_CODE = re.compile(r"0|-?[1-9][0-9]{0,14}")


@dataclass(frozen=True)
class Predictor:
    """One input column.

    Attributes
    ----------
    name : the column's name.
    type : "number", or "category" with its `levels`.
    levels : the levels in order of their codes. `levels.py` describes the withheld ones.
    level_codes : the value labels of an SPSS or Stata file. For a number, the label of each
        labelled value. For a category, the level that each code, or else each label, stands for.
    unit : the unit in the training cells, "" if they had none, or None if it was not recorded.
    missing_codes, missing_ranges : values that mean "not measured".
    valid_range : a number outside it is refused.
    cuts : if not empty, the number is replaced by the index of its bin.
    is_checkbox : the training rows had one value or a blank, so 0 and "no" equal a blank.
    """

    name: str
    type: Literal["number", "category"]
    levels: list[str] = field(default_factory=list)
    level_codes: dict[str, str] = field(default_factory=dict)
    unit: str | None = ""
    missing_codes: list[str] = field(default_factory=list)
    missing_ranges: list[Interval] = field(default_factory=list)
    valid_range: Interval | None = None
    cuts: list[float] = field(default_factory=list)
    is_checkbox: bool = False

    @property
    def named_levels(self) -> list[str]:
        """The levels whose text is stored."""
        return [level for level in self.levels if not is_withheld_level(level)]

    @property
    def takes_numbers(self) -> bool:
        """Whether callers send numbers: a measurement, or a category coded 1, 2, 3."""
        if self.type == "number":
            return True
        keys = [normalize_text(level) for level in self.named_levels]
        return bool(keys) and all(_INTEGER_CODE.fullmatch(key) for key in keys)

    @property
    def level_names(self) -> list[str]:
        """The name of each level or bin, by code. It is empty for a number without `cuts`."""
        return format_bin_names(self.cuts) if self.cuts else self.levels

    def withhold_rare_levels(
        self, patient_counts: Iterable[int], has_missing_values: bool = False
    ) -> Self:
        """Return a copy with a placeholder for each level whose count of patients is too low.

        If the training column `has_missing_values`, one remaining level makes it a checkbox.
        """
        genotype_keys = find_genotype_keys(self.levels)  # a checksum would ignore their case
        rare_levels = [
            level
            for level, patient_count in zip(self.levels, patient_counts, strict=True)
            if patient_count < MIN_PATIENTS_PER_LEVEL and normalize_text(level) not in genotype_keys
        ]
        names = {level: level for level in self.levels}
        names.update(zip(rare_levels, build_placeholders(rare_levels), strict=True))
        level_codes = {code: names[level] for code, level in self.level_codes.items()}
        predictor = replace(self, levels=list(names.values()), level_codes=level_codes)
        if has_missing_values and is_checkbox_level(predictor.named_levels):
            return replace(predictor, is_checkbox=True)
        return predictor


@dataclass(frozen=True)
class AuxiliaryColumn:
    """A numeric outcome or filter column. It is not a predictor, but is parsed as one is.

    `training_range` is rounded outwards. The other attributes are those of `Predictor`.
    """

    name: str
    unit: str | None = None
    training_range: tuple[float, float] | None = None
    level_codes: dict[str, str] = field(default_factory=dict)
    missing_codes: list[str] = field(default_factory=list)
    missing_ranges: list[Interval] = field(default_factory=list)


@dataclass(frozen=True)
class RowFilter:
    """The study kept the rows whose `column` is one of `values`, or else lies in `value_range`."""

    column: str
    values: list[str] = field(default_factory=list)
    value_range: Interval | None = None


@dataclass(frozen=True)
class InputSchema:
    """All that is required to parse a row.

    Attributes
    ----------
    predictors : in the order of the model's input matrix.
    missing_values : cells that mean "not measured" in any column.
    decimal_comma : the training file used decimal commas, so 1.234 is ambiguous.
    filters : the study's inclusion criteria.
    auxiliary_columns : the numeric outcome and filter columns that are not predictors.
    """

    predictors: list[Predictor]
    missing_values: list[str] = field(default_factory=list)
    decimal_comma: bool = False
    filters: list[RowFilter] = field(default_factory=list)
    auxiliary_columns: list[AuxiliaryColumn] = field(default_factory=list)

    @property
    def predictor_names(self) -> list[str]:
        """The columns that every row must have."""
        return [predictor.name for predictor in self.predictors]

    @property
    def pair_sources(self) -> dict[str, str]:
        """By predictor, such as "bp (systolic)", the column of pairs that can stand in for it."""
        return find_pair_sources(self.predictor_names)

    def list_required_names(self, present_names: Container[str]) -> list[str]:
        """Return the columns to read from an input that has `present_names`."""
        names = self.predictor_names
        sources = {
            name: source
            for name, source in find_pair_sources(names).items()
            if name not in present_names and source in present_names
        }
        return list(dict.fromkeys(sources.get(name, name) for name in names)) if sources else names

    @property
    def optional_names(self) -> list[str]:
        """The filters' columns that are not predictors. They are checked if a row has them."""
        names = {row_filter.column for row_filter in self.filters}
        return sorted(names.difference(self.predictor_names))

    @property
    def numeric_filter_columns(self) -> list[AuxiliaryColumn]:
        """Those of `optional_names` that are known to hold numbers."""
        columns = {}
        for row_filter in self.filters:
            if row_filter.value_range:
                bounds = [bound for bound in row_filter.value_range if bound is not None]
                columns[row_filter.column] = infer_auxiliary_column(row_filter.column, bounds)
        columns |= {column.name: column for column in self.auxiliary_columns}
        return [columns[name] for name in self.optional_names if name in columns]


def infer_auxiliary_column(name: str, values: Sequence[float]) -> AuxiliaryColumn:
    """Describe a column whose unit was not recorded, from `values` such as its cut points.

    It is taken to hold fractions if one of `values` is in (0, 1) and none exceeds `MAX_FRACTION`.
    """
    if any(0 < value < 1 for value in values) and max(values) <= MAX_FRACTION:
        return AuxiliaryColumn(name, training_range=(min(values), max(values)))
    return AuxiliaryColumn(name)


def is_checkbox_level(levels: list[str]) -> bool:
    """Return whether a category's `levels` are a single one that does not mean "no"."""
    return len(levels) == 1 and normalize_text(levels[0]) not in NEGATIVE_TOKENS


def format_bin_names(cuts: list[float]) -> list[str]:
    """Return the `len(cuts) + 1` names of the bins between `cuts`."""
    inner_names = [f"{low:g} to <{high:g}" for low, high in pairwise(cuts)]
    return [f"<{cuts[0]:g}", *inner_names, f">={cuts[-1]:g}"]
