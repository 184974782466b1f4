"""A table's cells before type inference."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from riskflock.inference.cells import RowLocator
from riskflock.io.codings import ColumnCoding
from riskflock.io.limits import check_shape
from riskflock.utils.findings import Finding

# Starts the text of a formula that was never calculated. The cell's reference follows.
UNCALCULATED_PREFIX = "\0formula "


class DeclaredCategory(NamedTuple):
    """A column that its file declares as categorical.

    None of its `levels` is a missing-value token. Unless `is_ordered`, their order is arbitrary.
    """

    levels: list[str]
    is_ordered: bool = False


def locate_numbered_row(row_index: int, row_offset: int = 0) -> str:
    """Return the location of a row in a file without lines, after `row_offset` other rows."""
    return f"row {row_offset + row_index + 1}"


@dataclass
class RawTable:
    """The cells of a file, or of one chunk of it.

    Attributes
    ----------
    names : the column names, or None if the file has no header.
    columns : the cells of each column.
    locate : maps a row's index to its location in the file, such as "line 7".
    findings : the notes, warnings and stops about how the file was read.
    categories : by name, the columns that the file declares as categorical.
    default_decimal_mark : applies if no cell determines the mark. None if the format has none.
    is_last_chunk : the rows end the file, so the last ones may be summary rows.
    codings : by column, the value labels and missing codes that the file declares.
    row_offsets : if the reader skipped blank rows, each row's offset from the first data line.
    units : by column index, the unit in the header's second row.
    has_uncalculated_cells : some cells may start with `UNCALCULATED_PREFIX`.
    """

    names: list[str] | None
    columns: list[pa.ChunkedArray]
    locate: RowLocator
    findings: list[Finding] = field(default_factory=list)
    categories: dict[str, DeclaredCategory] = field(default_factory=dict)
    default_decimal_mark: str | None = "."
    is_last_chunk: bool = True
    codings: dict[str, ColumnCoding] = field(default_factory=dict)
    row_offsets: np.ndarray | None = None
    units: dict[int, str] = field(default_factory=dict)
    has_uncalculated_cells: bool = False

    @property
    def row_count(self) -> int:
        """The number of data rows."""
        return len(self.columns[0]) if self.columns else 0

    def set_names(self, names: list[str]) -> None:
        """Replace the column names, also in what the file declares about the columns."""
        new_by_old = dict(zip(self.names or names, names, strict=True))
        self.names = names
        self.codings = {new_by_old[name]: coding for name, coding in self.codings.items()}
        self.categories = {new_by_old[name]: levels for name, levels in self.categories.items()}

    def select_rows(self, row_mask: np.ndarray) -> None:
        """Keep the rows that `row_mask`, shape (n_rows,), marks."""
        if row_mask.all():
            return
        row_indices = np.flatnonzero(row_mask)
        self._take_rows(pa.array(row_indices))
        self._remap_locations(row_indices)

    def restore_blank_rows(self) -> None:
        """Insert a row of nulls for each blank row that the reader skipped."""
        offsets = self.row_offsets
        self.row_offsets = None
        if offsets is None or not len(offsets) or offsets[-1] < len(offsets):
            return
        check_shape(int(offsets[-1]) + 1, len(self.columns))
        all_offsets = np.arange(offsets[-1] + 1)
        row_indices = offsets.searchsorted(all_offsets)
        indices_or_nulls = pa.array(row_indices, mask=offsets[row_indices] != all_offsets)
        self._take_rows(indices_or_nulls)
        self._remap_locations(row_indices)

    def _take_rows(self, row_indices: pa.Array) -> None:
        # A sheet's empty columns share one array, and continue to.
        distinct_columns = {id(cells): cells for cells in self.columns}
        new_columns = {key: cells.take(row_indices) for key, cells in distinct_columns.items()}
        self.columns = [new_columns[id(cells)] for cells in self.columns]

    def _remap_locations(self, previous_indices: np.ndarray) -> None:
        locate_previous_row = self.locate
        self.locate = lambda row_index: locate_previous_row(int(previous_indices[row_index]))
