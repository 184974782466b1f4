"""A column as its distinct texts, so that each is processed once."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.cells import RowLocator
from riskflock.inference.text import (
    MISSING_NUMBER_TOKENS,
)
from riskflock.io.notation import Notation, parse_notation
from riskflock.io.numbers import clean_number_cells, match_pattern, parse_number_cells
from riskflock.utils.formatting import quote_value


class DistinctCells:
    """The distinct texts of `cells`, which are computed on first use.

    `missing_values` are additional missing-value tokens, after `clean_number_cells`.
    """

    def __init__(
        self, cells: pa.ChunkedArray, locate_row: RowLocator, missing_values: Collection[str]
    ) -> None:
        self.cells = cells
        self.locate_row = locate_row
        self.missing_values = missing_values

    @cached_property
    def _encoded_cells(self) -> pa.DictionaryArray:
        return pc.cast(self.cells, pa.string()).fill_null("").combine_chunks().dictionary_encode()

    @cached_property
    def values(self) -> pa.Array:
        """The distinct cells. A null is ""."""
        return self._encoded_cells.dictionary

    @cached_property
    def indices(self) -> np.ndarray:
        """Each row's index in `values`."""
        return self._encoded_cells.indices.to_numpy()

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows with each of `values`."""
        return np.bincount(self.indices)

    @cached_property
    def cleaned_cells(self) -> pa.Array:
        """The distinct cells after `clean_number_cells`."""
        return clean_number_cells(self.values)

    @cached_property
    def missing_number_mask(self) -> np.ndarray:
        """Which distinct cells are missing values in a numeric column."""
        return self.match_tokens(MISSING_NUMBER_TOKENS)

    @cached_property
    def notation(self) -> Notation:
        """The units, limits and flags of the distinct cells."""
        return parse_notation(self.values, self.cleaned_cells, self.missing_number_mask)

    @cached_property
    def values_by_mark(self) -> dict[str, np.ndarray]:
        """By decimal mark, the value of each distinct cell, or NaN if it is not a number."""
        cells = self.notation.numbers
        return {
            mark: np.where(self.missing_number_mask, np.nan, parse_number_cells(cells, mark))
            for mark in ".,"
        }

    def match_pattern(self, pattern: str) -> np.ndarray:
        """Mark the distinct cells that contain a match of the regular expression `pattern`."""
        return match_pattern(self.cleaned_cells, pattern)

    def match_tokens(self, tokens: Collection[str]) -> np.ndarray:
        """Mark the distinct cells in `tokens` or `missing_values`, with or without a final "."."""
        texts = pa.array([*tokens, *self.missing_values], pa.string())
        dotted_texts = pc.binary_join_element_wise(texts.filter(pc.not_equal(texts, ".")), ".", "")
        match_mask = pc.is_in(self.cleaned_cells, pa.concat_arrays([texts, dotted_texts]))
        return match_mask.to_numpy(zero_copy_only=False)

    def count_rows(self, distinct_mask: np.ndarray) -> int:
        """Return the number of rows whose distinct cell is marked."""
        return int(self.counts[distinct_mask].sum())

    @property
    def has_commas(self) -> bool:
        """Whether any cell contains a comma."""
        return bool(pc.any(pc.match_substring(self.cleaned_cells, ",")).as_py())

    def describe_first_cell(self, distinct_mask: np.ndarray) -> str:
        """Return the text and the location of the first row whose distinct cell is marked."""
        row_index = int(distinct_mask[self.indices].argmax())
        cell = self.values[self.indices[row_index]].as_py()
        return f"{quote_value(cell)}, {self.locate_row(row_index)}"
