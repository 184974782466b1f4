"""Detection of the columns whose cells hold two numbers, such as 120/80."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskflock.inference.columns import encode_cells, extract_arrow_cells
from riskflock.inference.pairs import GENERIC_PARTS, PRESSURE_PARTS, extract_part, format_part_names
from riskflock.inference.text import normalize_text
from riskflock.io.numbers import clean_number_cells, match_pattern, parse_number_cells
from riskflock.utils.findings import Finding, make_note
from riskflock.utils.formatting import format_list, quote_value

SAMPLE_BYTES = 4096
# Fewer different pairs, such as the Gleason patterns 3/4 and 4/3, are levels.
MIN_DISTINCT_PAIRS = 13
# The median of each part lies in these ranges if the pairs are blood pressures, in mmHg.
SYSTOLIC_RANGE = (70, 220)
DIASTOLIC_RANGE = (35, 130)

# A fourth digit, or a leading zero other than in 080, indicates a date or a record number.
_PART_PATTERN = r"(?:0|0[3-9]\d|[1-9]\d{0,2})(?:[.,]\d+)?"
_PAIR_PATTERN = rf"^(?P<first>{_PART_PATTERN}) ?/ ?(?P<second>{_PART_PATTERN}) ?[a-z]*$"
_MONTH_AND_YEAR_PATTERN = r"^(0?[1-9]|1[0-2])/\d\d$"


def split_pairs(
    cells_by_name: dict[str, pa.ChunkedArray], unsplit_keys: set[str], findings: list[Finding]
) -> dict[str, pa.ChunkedArray]:
    """Replace each column of pairs by its parts, unless `unsplit_keys` has its name."""
    columns = {}
    for name, cells in cells_by_name.items():
        part_names = _find_part_names(name, cells)
        if (
            not part_names
            or normalize_text(name) in unsplit_keys
            or not cells_by_name.keys().isdisjoint(part_names)
        ):
            columns[name] = cells
            continue
        columns |= {part_name: extract_part_column(cells, part_name) for part_name in part_names}
        message = f"{quote_value(name)} has pairs of numbers, read as {format_list(part_names)}."
        findings.append(make_note("pairs", message))
    return columns


def _find_part_names(name: str, cells: pa.ChunkedArray) -> list[str]:
    """Return the names of the two parts of the column `name`, or [] unless it holds pairs."""
    if cells.type != pa.string() or not cells.num_chunks:
        return []
    characters = cells.chunk(0).buffers()[2]
    if characters is None or b"/" not in characters[:SAMPLE_BYTES].to_pybytes():
        return []
    distinct_cells = clean_number_cells(cells.drop_null().unique())
    numeric_cells = distinct_cells.filter(match_pattern(distinct_cells, r"\d"))
    pairs = pc.extract_regex(numeric_cells, _PAIR_PATTERN).drop_null()
    if len(pairs) <= len(numeric_cells) / 2:
        return []
    if match_pattern(numeric_cells, _MONTH_AND_YEAR_PATTERN).all():
        return []
    first, second = (np.median(parse_number_cells(part, ".")) for part in pairs.flatten())
    is_systolic = SYSTOLIC_RANGE[0] <= first <= SYSTOLIC_RANGE[1]
    if is_systolic and DIASTOLIC_RANGE[0] <= second <= min(first, DIASTOLIC_RANGE[1]):
        return format_part_names(name, PRESSURE_PARTS)
    return format_part_names(name, GENERIC_PARTS) if len(pairs) >= MIN_DISTINCT_PAIRS else []


def extract_part_column(cells: pa.ChunkedArray, part_name: str) -> pa.ChunkedArray:
    """Return the side of each of `cells` that the predictor `part_name` takes."""
    values, indices = encode_cells(extract_arrow_cells(cells))
    return pa.chunked_array([pa.array(extract_part(values, part_name), pa.string()).take(indices)])
