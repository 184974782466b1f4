"""Recognizing an earlier output of `riskflock predict` by its header."""

import csv
from collections.abc import Callable
from io import StringIO
from itertools import dropwhile
from pathlib import Path

from riskflock.inference.model import IMPUTED_COLUMN, OUTSIDE_COLUMN, VERSION_COLUMN, Model

MAX_HEADER_BYTES = 1_000_000


def is_prediction_file(path: Path, model: Model, is_identifier: Callable[[str], bool]) -> bool:
    """Return whether the file at `path` is empty, or its whole header is one that is predicted.

    That is, in order: columns that satisfy `is_identifier`; the score and label columns of `model`
    or of another model; and `OUTSIDE_COLUMN` with the columns that follow it.
    """
    with path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES).decode(errors="replace")
    if not text:
        return True
    try:
        header = next(csv.reader(StringIO(text, newline="")))
    except csv.Error:
        return False
    if OUTSIDE_COLUMN not in header:
        return False
    outside_index = header.index(OUTSIDE_COLUMN)
    # format_csv puts an apostrophe before a name that a spreadsheet would evaluate.
    score_names = list(
        dropwhile(lambda name: is_identifier(name.removeprefix("'")), header[:outside_index])
    )
    has_scores = score_names == list(model.example_outputs) or _is_score_header(score_names)
    return has_scores and _is_trailing_header(header[outside_index + 1 :])


def _is_score_header(names: list[str]) -> bool:
    """Return whether `names` are the score and label columns of some model."""
    if names in (["risk", "label"], ["prediction"]):
        return True
    risk_names = [name for name in names if name.startswith("risk_")]
    label_names = [name.replace("risk_", "label_", 1) for name in risk_names]
    grade_names = [name.replace("risk_", "grade_", 1) for name in risk_names]
    return len(risk_names) > 1 and names in (
        [*risk_names, "label"],
        [*risk_names, *label_names],
        [*risk_names, *label_names, *grade_names, "primary", "secondary"],
    )


def _is_trailing_header(names: list[str]) -> bool:
    """Return whether `names` are the columns that follow `OUTSIDE_COLUMN`."""
    # Release 0.2.0 wrote neither of these.
    if names[:1] == [IMPUTED_COLUMN] and names[-1] == VERSION_COLUMN:
        names = names[1:-1]
    ranks = range(1, len(names) // 2 + 1)
    return names == [f"{stem}_{rank}" for rank in ranks for stem in ("predictor", "contribution")]
