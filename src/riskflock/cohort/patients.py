"""Detection of identifier columns and duplicate rows, and grouping of rows by patient."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from riskflock.cohort.concordance import (
    MIN_DERIVED_FRACTION,
    compute_explained_fraction,
    compute_normal_scores,
)
from riskflock.inference.text import format_cell, normalize_text

MIN_DISTINCT_IDENTIFIERS = 10
SAMPLE_ROWS = 2000
SAMPLE_DISTINCT_VALUES = 500
MIN_RECORD_NUMBER = 100_000
# A column with a generic name such as "no" identifies patients only within both limits.
MAX_ROWS_PER_PATIENT = 20
MAX_SHORT_CODE_LENGTH = 2
# A count, such as 250000 platelets, is often rounded or rarely repeats. A record number is neither.
MAX_ROUND_FRACTION = 0.5
MAX_DISTINCT_FRACTION = 0.9
# Shuffled row numbers have a range below this multiple of the row count.
MAX_ROW_NUMBER_RANGE_FACTOR = 1.5
MIN_SHUFFLED_ROWS = 30
MIN_RECORD_KEY = 1_000_000
# Equal rows are duplicates if chance would give fewer pairs with their values than this.
MAX_EXPECTED_PAIRS = 0.05
# Columns may depend on each other in ways that a regression misses. So while
# duplicates are below this fraction of the rows, and matter little, the limit is stricter.
RARE_DUPLICATE_FRACTION = 0.02
MAX_EXPECTED_RARE_PAIRS = 1e-3
HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio
COLUMNS_PER_PRUNING = 6
MAX_REGRESSION_COLUMNS = 64
MIN_ROWS_PER_INPUT = 10
# A pasted block is at least this long, and most of its rows differ from the row before.
BLOCK_ROWS = 12
MIN_BLOCK_CHANGES = 8
MIN_COMMON_NAMES = 4
MIN_COMMON_NAME_FRACTION = 0.1

_PERSON_WORDS = "patient|subject|participant|person|respondent|subj"
_NUMBER_WORDS = "id|identifier|no|nr|nbr|num|number|key|#"
# Column names that can only identify a person.
_PATIENT_COLUMN_NAME = re.compile(
    rf"(({_PERSON_WORDS})"
    rf"|({_PERSON_WORDS}|pat|pt)[ _.-]*(file[ _.-]*)?({_NUMBER_WORDS}|code|name|initials)"
    rf"|(id|code)[ _.-]*({_PERSON_WORDS}|pat|pt)|({_PERSON_WORDS})[ _.-]\w+[ _.-]id"
    r"|id|pid|eid|mrn|seqn|usubjid|((full|first|last|family|given|sur|fore)[ _.-]*)?name"
    r"|(nhs|case|study|record|chart|medical[ _]record)[ _.-]*(id|no|number)"
    r"|(患者|病人)?(编号|id号?|姓名)|(住院|门诊|病案|病历|身份证)号)[.#]? ?(\(.*\))?"
)
# Column names of any identifier, including those of wards or diagnoses.
_IDENTIFIER_COLUMN_NAME = re.compile(rf"(.*[ _.-])?({_NUMBER_WORDS}|index|row)\.?|unnamed.*|.*号")
_IDENTIFIER_WORDS = frozenset(["id", "identifier", "mrn"])
_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_PARTS = "first|last|middle|family|given|maiden|sur|fore|christian|f|l"
# This applies to the words of a column's name, joined by spaces.
_PARTIAL_NAME_COLUMN = re.compile(
    rf"(.* )?(({_NAME_PARTS}) ?(names?|nm)|name ({_NAME_PARTS})|initials|(nach|vor|familien)name"
    r"|(achter|voor)naam|apellidos?|cognome|sobrenome|pr[eé]nom|nom de famille|姓氏?)( .*)?"
)
_COMMON_NAMES = frozenset(
    [
        "smith", "johnson", "williams", "jones", "miller", "davis", "wilson", "anderson", "taylor",
        "thomas", "moore", "martin", "jackson", "thompson", "harris", "clark", "lewis", "robinson",
        "walker", "wright", "evans", "roberts", "davies", "garcia", "rodriguez", "martinez",
        "hernandez", "lopez", "gonzalez", "perez", "sanchez", "silva", "santos", "rossi", "müller",
        "schmidt", "schneider", "nguyen", "kim", "lee", "wang", "zhang", "liu", "chen", "yang",
        "huang", "singh", "kumar", "patel", "khan", "ali", "ahmed", "james", "john", "robert",
        "michael", "david", "william", "richard", "joseph", "peter", "paul", "mary", "patricia",
        "jennifer", "linda", "elizabeth", "susan", "sarah", "anna", "maria", "emma",
    ]
)  # fmt: skip
# Such as RX12345 and 4857773456.
_RECORD_NUMBER_PATTERN = r"[A-Za-z]{1,4}[-_ /]?\d{4,}[A-Za-z]?|\d{6,}|\d{3}[- ]\d{2,3}[- ]\d{4}"


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a column's `name`, which may be in snake or camel case."""
    return [word.lower() for word in _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name))]


def is_partial_name(column: pd.Series) -> bool:
    """Return whether `column` holds surnames or given names, which different patients share."""
    if column.dtype == float:
        return False
    if _PARTIAL_NAME_COLUMN.fullmatch(" ".join(split_words(str(column.name)))):
        return True
    words = {normalize_text(cell) for cell in column[:SAMPLE_ROWS].dropna().unique()}
    common_count = len(words & _COMMON_NAMES)
    return common_count >= max(MIN_COMMON_NAMES, MIN_COMMON_NAME_FRACTION * len(words))


def is_patient_name(name: str) -> bool:
    """Return whether a column called `name` identifies patients, such as "Patient ID"."""
    return bool(_PATIENT_COLUMN_NAME.fullmatch(normalize_text(name)))


def is_identifier_name(name: str) -> bool:
    """Return whether a column called `name` may identify patients, such as "id_case"."""
    words = split_words(name)
    return is_patient_name(name) or not _IDENTIFIER_WORDS.isdisjoint(words)


def is_patient_identifier(column: pd.Series) -> bool:
    """Return whether `column` identifies patients, by its name or its values. They may repeat."""
    name = normalize_text(str(column.name))
    has_patient_name = _PATIENT_COLUMN_NAME.fullmatch(name)
    has_identifier_name = _IDENTIFIER_COLUMN_NAME.fullmatch(name) and not name.endswith("index")
    if column.dtype == float:
        sample = column.to_numpy()[:SAMPLE_ROWS]
        if (sample % 1 > 0).any():
            return False
        has_long_numbers = np.fmin.reduce(sample) >= MIN_RECORD_NUMBER
        if not (has_patient_name or has_identifier_name or has_long_numbers):
            return False
    distinct_values = column.dropna().unique()
    if len(distinct_values) < MIN_DISTINCT_IDENTIFIERS:
        return False
    if has_patient_name:
        return True
    texts = pd.Series([format_cell(value) for value in distinct_values[:SAMPLE_DISTINCT_VALUES]])
    if (
        has_identifier_name
        and len(distinct_values) >= len(column) / MAX_ROWS_PER_PATIENT
        and texts.str.len().median() > MAX_SHORT_CODE_LENGTH
    ):
        return True
    if not texts.str.fullmatch(_RECORD_NUMBER_PATTERN).all():
        return False
    if not texts.str.isdecimal().all():
        return True
    return bool(
        texts.str.len().nunique() == 1
        and texts.str.endswith("0").mean() < MAX_ROUND_FRACTION
        and len(distinct_values) < MAX_DISTINCT_FRACTION * column.count()
    )


def is_row_identifier(column: pd.Series) -> bool:
    """Return whether `column` is numeric, and holds row numbers or unique record keys."""
    if column.dtype != float or len(column) < MIN_DISTINCT_IDENTIFIERS:
        return False
    values = column.to_numpy()
    sample = values[:SAMPLE_ROWS]
    if (sample % 1 != 0).any() or len(np.unique(sample)) < len(sample):
        return False
    if (np.rint(values) != values).any():
        return False
    differences = np.diff(values)
    if (differences > 0).all() or (differences < 0).all():
        return True
    low = values.min()
    high = values.max()
    is_dense = high - low < MAX_ROW_NUMBER_RANGE_FACTOR * len(values)
    is_shuffled = is_dense and len(values) >= MIN_SHUFFLED_ROWS
    is_record_key = low >= MIN_RECORD_KEY and high < 10 * low
    name = normalize_text(str(column.name))
    is_named = _IDENTIFIER_COLUMN_NAME.fullmatch(name) or _PATIENT_COLUMN_NAME.fullmatch(name)
    return bool(is_shuffled or is_record_key or is_named) and column.is_unique


def encode_identifiers(column: pd.Series) -> np.ndarray:
    """Return codes in order of first occurrence, ignoring case and ".0". A blank is -1."""
    indices, values = pd.factorize(column)
    if column.dtype == float:
        return indices
    keys = pd.Index(values).astype("str").str.lower().str.replace(r"\.0+$", "", regex=True)
    return np.append(pd.factorize(keys)[0], -1)[indices]


def find_duplicate_rows(matrix: np.ndarray) -> np.ndarray:
    """Return a code for each row of `matrix`: equal for duplicates, and -1 for any other row.

    Equal rows are duplicates only if chance would be unlikely to give any two rows those values.
    In a few yes/no columns, rows are equal by chance.
    """
    row_count = len(matrix)
    codes = np.full(row_count, -1)
    row_indices, hashes = _find_repeated_hashes(matrix)
    if not len(row_indices):
        return codes
    pattern_codes = pd.factorize(hashes)[0]
    example_indices = row_indices[np.unique(pattern_codes, return_index=True)[1]]
    log_expected_pairs = np.full(len(example_indices), np.log(row_count**2 / 2))
    log_threshold = np.log(MAX_EXPECTED_RARE_PAIRS)
    for index, residual_fraction in _iter_independent_columns(matrix):
        column = pd.Series(matrix[:, index])
        example_values = matrix[example_indices, index]
        counts = column[column.isin(example_values)].value_counts(dropna=False)
        # A row can agree only with the other rows that have its value.
        frequencies = (counts.reindex(example_values).to_numpy() - 1) / row_count
        # Given the earlier columns, this one varies less, and so agrees more often.
        log_expected_pairs += np.log(frequencies / np.sqrt(residual_fraction)).clip(max=0)
        if log_expected_pairs.max() < log_threshold:
            break
    is_duplicate = log_expected_pairs[pattern_codes] < np.log(MAX_EXPECTED_PAIRS)
    if is_duplicate.sum() < RARE_DUPLICATE_FRACTION * row_count:
        is_duplicate = log_expected_pairs[pattern_codes] < log_threshold
    codes[row_indices] = np.where(is_duplicate, pattern_codes, -1)
    return codes


def _iter_independent_columns(matrix: np.ndarray) -> Iterator[tuple[int, float]]:
    """Yield the index of each column that is not derived from the coarser ones, in that order.

    With it comes the fraction of its variance that they do not explain.
    """
    sample = matrix[:: max(1, len(matrix) // SAMPLE_ROWS), :MAX_REGRESSION_COLUMNS]
    scores = compute_normal_scores(sample)
    max_input_count = len(sample) // MIN_ROWS_PER_INPUT
    input_indices: list[int] = []
    for index in np.argsort([len(pd.unique(column)) for column in sample.T], kind="stable"):
        inputs = scores[:, input_indices[max(len(input_indices) - max_input_count, 0) :]]
        explained_fraction = compute_explained_fraction(inputs, scores[:, index])
        if explained_fraction < MIN_DERIVED_FRACTION:
            input_indices.append(index)
            yield index, 1 - explained_fraction
    for index in range(sample.shape[1], matrix.shape[1]):
        yield index, 1.0


def find_equal_rows(matrix: np.ndarray) -> np.ndarray:
    """Return a code for each row of `matrix`: equal for equal rows, and -1 for a unique row."""
    codes = np.full(len(matrix), -1)
    row_indices, hashes = _find_repeated_hashes(matrix)
    codes[row_indices] = pd.factorize(hashes)[0]
    return codes


def find_pasted_blocks(X: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """Return arrays of codes that link the rows of a repeated block with their originals.

    In a few coarse columns single rows are equal by chance, but long sequences of rows are not.
    """
    row_count = len(X)
    if row_count < 2 * BLOCK_ROWS or np.count_nonzero(find_equal_rows(X) >= 0) < 2 * BLOCK_ROWS:
        return []
    codes = find_equal_rows(np.column_stack([X, targets])).astype(float)
    unique_mask = codes < 0
    codes[unique_mask] = -1 - np.flatnonzero(unique_mask)
    windows = sliding_window_view(codes, BLOCK_ROWS)
    change_counts = sliding_window_view(np.diff(codes) != 0, BLOCK_ROWS - 1).sum(axis=1)
    window_codes = np.where(change_counts >= MIN_BLOCK_CHANGES, find_duplicate_rows(windows), -1)
    if np.count_nonzero(window_codes >= 0) < 2 * BLOCK_ROWS:
        return []
    return [
        np.pad(window_codes, (offset, BLOCK_ROWS - 1 - offset), constant_values=-1)
        for offset in range(BLOCK_ROWS)
    ]


def select_first_rows(groups: np.ndarray | None) -> np.ndarray | slice:
    """Return an index of the first row of each group, in order, or of all rows if None."""
    if groups is None:
        return slice(None)
    return np.flatnonzero(~pd.Series(groups).duplicated())


def _find_repeated_hashes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows of `matrix` that equal another row, and their hashes."""
    row_count, column_count = matrix.shape
    row_indices = np.arange(row_count)
    hashes = np.zeros(row_count, np.uint64)
    for hashed_count, column in enumerate(matrix.T, 1):
        values = column if len(row_indices) == row_count else column[row_indices]
        hashes += (values + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
        hashes ^= hashes >> 32
        hashes *= HASH_MULTIPLIER
        # Most rows are unique after a few columns, and need no further hashing.
        if hashed_count % COLUMNS_PER_PRUNING == 0 or hashed_count == column_count:
            sorted_hashes = np.sort(hashes)
            repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
            if not len(repeated_hashes):
                return row_indices[:0], hashes[:0]
            repeated_mask = pd.Series(hashes).isin(repeated_hashes).to_numpy()
            row_indices = row_indices[repeated_mask]
            hashes = hashes[repeated_mask]
    return row_indices, hashes


def link_rows(code_arrays: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return each row's connected component, or None if no two rows are linked.

    Rows are linked if they have the same code, other than -1, in any of `code_arrays`.
    """
    edges = []
    for codes in code_arrays:
        row_indices = np.flatnonzero(codes >= 0)
        if np.bincount(codes[row_indices], minlength=1).max() > 1:
            _, first_indices, inverse = np.unique(
                codes[row_indices], return_index=True, return_inverse=True
            )
            edges.append([row_indices, row_indices[first_indices][inverse]])
    if not edges:
        return None
    sources, targets = np.concatenate(edges, axis=1)
    row_count = len(code_arrays[0])
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]
