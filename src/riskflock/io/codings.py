"""The value labels and missing codes that an SPSS, Stata or SAS file declares."""

from collections import Counter
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from riskflock.inference.columns import EncodedCells, encode_cells, extract_arrow_cells
from riskflock.inference.schema import Interval
from riskflock.inference.text import format_cell, normalize_text, strip_text


@dataclass(frozen=True)
class ColumnCoding:
    """What a file declares about one column.

    Attributes
    ----------
    labels : the label of each code that is not missing. Codes are formatted by `format_cell`.
    missing_codes : the codes that mean "not measured", and their labels.
    missing_ranges : ranges of such codes.
    is_categorical : the measurement level is nominal or ordinal.
    """

    labels: dict[str, str] = field(default_factory=dict)
    missing_codes: list[str] = field(default_factory=list)
    missing_ranges: list[Interval] = field(default_factory=list)
    is_categorical: bool = False

    def apply_labels(self, cells: pa.ChunkedArray) -> EncodedCells:
        """Return `cells` as text, with each labelled code replaced by its label."""
        encoded = encode_cells(extract_arrow_cells(cells))
        codes = ["" if pd.isna(value) else format_cell(value) for value in encoded.values]
        return EncodedCells([self.labels.get(code, code) for code in codes], encoded.indices)

    def find_level_codes(self, levels: list[str]) -> dict[str, str]:
        """Return the one of `levels` for each code, or nothing if a label is also another code."""
        level_by_key = {normalize_text(level): level for level in levels}
        level_by_key |= {level: level for level in levels}
        level_codes = {}
        for code, label in self.labels.items():
            level = level_by_key.get(strip_text(label), level_by_key.get(normalize_text(label)))
            if level:
                level_codes[code] = level
            if level_by_key.get(normalize_text(code), level) != level:
                return {}
        return level_codes

    def find_level_labels(self, levels: list[str]) -> dict[str, str]:
        """Return the one of `levels` for each label, where the levels are the file's codes."""
        level_keys = set(map(normalize_text, levels))
        label_counts = Counter(map(normalize_text, self.labels.values()))
        level_by_label = {}
        for code, label in self.labels.items():
            key = normalize_text(label)
            if code in levels and key and key not in level_keys and label_counts[key] == 1:
                level_by_label[label] = code
        return level_by_label
