"""The scorer, which runs a model document for the command line, Python and HTTP."""

import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.inference.cells import RowLocator, locate_record
from riskflock.inference.columns import Cells, extract_frame_columns
from riskflock.inference.document import DOCUMENT_FORMAT, ModelDocument
from riskflock.inference.explanation import (
    BATCH_EVALUATION_COUNT,
    PATIENT_EVALUATION_COUNT,
    Contribution,
    Explanation,
    format_input,
)
from riskflock.inference.levels import is_withheld_level
from riskflock.inference.operations import Chain
from riskflock.inference.rows import ParsedRows, RowParser
from riskflock.inference.shapley import ShapleyDesign
from riskflock.utils.formatting import format_list, quote_value

OUTSIDE_COLUMN = "outside_training"
IMPUTED_COLUMN = "imputed_predictors"
VERSION_COLUMN = "model_version"

# A batch of this size keeps the intermediate matrices within the processor's cache.
MAX_BATCH_ROWS = 1024
MAX_BATCH_CELLS = 1_000_000
MIN_PARALLEL_BATCHES = 4

type OutputColumns = dict[str, np.ndarray]


class Model:
    """A model that is ready to score rows.

    Attributes
    ----------
    document : the `ModelDocument` that it runs.
    schema : its `InputSchema`.
    version : its registered version, or None if the document does not record one.
    training_ranges : by numeric predictor, the rounded range of its training values.
    typical_values : the baseline of contributions, shape (n_predictors,).
    example_outputs : the score and label columns for one row of typical values.
    """

    def __init__(self, document: ModelDocument) -> None:
        self.document = document
        self.schema = document.inputs
        self.version = document.registration.version if document.registration else None
        self._chain = Chain(document.operations)
        self._names = np.array(self.schema.predictor_names, object)

        profiles = document.training["predictors"]
        self._lows = np.array([profile["low"] for profile in profiles], float)
        self._highs = np.array([profile["high"] for profile in profiles], float)
        self.typical_values = np.array([profile["typical"] for profile in profiles], float)
        for index, predictor in enumerate(self.schema.predictors):
            # The last of a profile's proportions is that of its blanks.
            if predictor.is_checkbox and profiles[index]["shares"][-1] > 0.5:
                self.typical_values[index] = np.nan
        self.training_ranges = {
            name: (profile["low"], profile["high"])
            for name, profile in zip(self._names, profiles, strict=True)
            if profile["low"] is not None
        }
        self._parser = RowParser(self.schema, self.training_ranges)
        self._withheld_codes = {
            index: codes
            for index, predictor in enumerate(self.schema.predictors)
            if (codes := [i for i, name in enumerate(predictor.levels) if is_withheld_level(name)])
        }
        # Scoring one row finds operations whose shapes do not agree.
        scores = self.compute_scores(self.typical_values[None])
        self.example_outputs = document.outputs.build_columns(scores)

    def __repr__(self) -> str:
        predictor_count = len(self._names)
        return (
            f"Model(version={self.version}, predictors={predictor_count}, sha256={self.sha256!r})"
        )

    @cached_property
    def sha256(self) -> str:
        """The hash of the document, which identifies the model."""
        return self.document.compute_sha256()

    def predict(self, frame: pd.DataFrame, explain: int = 0) -> pd.DataFrame:
        """Return one output row for each row of `frame`, with the same index.

        Columns are matched whatever their order, case or padding, and others are ignored.
        `explain` adds that many of each row's main contributing predictors.
        Raise `RiskflockError` for a missing column or an invalid cell.
        """
        if not isinstance(frame, pd.DataFrame):
            raise RiskflockError(f"frame must be a pandas DataFrame, not {type(frame).__name__}.")
        outputs = self.predict_columns(extract_frame_columns(frame, self.schema), explain)
        if self.version is not None:
            outputs[VERSION_COLUMN] = np.full(len(frame), self.version)
        return pd.DataFrame(outputs, index=frame.index, copy=False)

    def explain(self, frame: pd.DataFrame, score_column: str | None = None) -> Explanation:
        """Explain the output `score_column`, by default the highest, for the one row of `frame`."""
        if not isinstance(frame, pd.DataFrame) or len(frame) != 1:
            raise RiskflockError("frame must be a pandas DataFrame of one row: frame.iloc[[i]].")
        rows = self._parser.parse_rows(extract_frame_columns(frame, self.schema))
        return self.explain_inputs(rows.inputs[0], score_column)

    def explain_inputs(self, inputs: np.ndarray, score_column: str | None = None) -> Explanation:
        """Explain one parsed row, shape (n_predictors,). See `explain`."""
        score_columns = self.document.outputs.score_columns
        if score_column is not None and score_column not in score_columns:
            raise RiskflockError(
                f"the model has no output {quote_value(score_column)}. Choose from "
                f"{format_list(score_columns)}."
            )
        scores, baselines = self.compute_scores(np.array([inputs, self.typical_values]))
        index = score_columns.index(score_column) if score_column else int(scores.argmax())
        (values,) = ShapleyDesign(len(inputs), PATIENT_EVALUATION_COUNT).compute_values(
            self.compute_scores, inputs[None], self.typical_values, np.array([index])
        )
        contributions = [
            Contribution(
                predictor.name,
                format_input(predictor, inputs[column]),
                format_input(predictor, self.typical_values[column]),
                float(values[column]),
            )
            for column, predictor in enumerate(self.schema.predictors)
        ]
        return Explanation(
            score_column=score_columns[index],
            is_risk=bool(self.document.outputs.labels),
            baseline=float(baselines[index]),
            prediction=float(scores[index]),
            contributions=sorted(contributions, key=lambda item: -abs(item.contribution)),
        )

    def predict_columns(self, columns: Mapping[str, Cells], explain: int = 0) -> OutputColumns:
        """Parse and score `columns`, which has the cells of every predictor by its name."""
        return self.predict_parsed_rows(self._parser.parse_rows(columns), explain)

    def predict_parsed_rows(
        self, rows: ParsedRows, explain: int = 0, locate_row: RowLocator = locate_record
    ) -> OutputColumns:
        """Return the output columns for `rows`, each of shape (n_rows,)."""
        if isinstance(explain, bool) or not isinstance(explain, Integral) or explain < 0:
            raise RiskflockError("explain should be a number of predictors: an integer from 0.")
        scores = self.compute_scores(rows.inputs, locate_row)
        outputs = self.document.outputs.build_columns(scores)
        outputs[OUTSIDE_COLUMN] = self._name_outside_columns(rows)
        outputs[IMPUTED_COLUMN] = _join_names(rows.missing_mask, self._names)
        if explain:
            outputs |= self._compute_contributions(rows.inputs, scores, explain)
        return outputs

    def compute_scores(
        self, inputs: np.ndarray, locate_row: RowLocator = locate_record
    ) -> np.ndarray:
        """Map `inputs`, shape (n_rows, n_predictors), to recalibrated scores (n_rows, n_scores)."""
        scores = np.empty((len(inputs), len(self.document.outputs.score_columns)))
        batch_size = max(1, min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // inputs.shape[1]))
        batches = [slice(start, start + batch_size) for start in range(0, len(inputs), batch_size)]

        @np.errstate(all="ignore")
        def score_batch(batch: slice) -> None:
            scores[batch] = self._chain.apply(inputs[batch])
            if self.document.recalibration:
                scores[batch] = self.document.recalibration.apply(scores[batch])

        if len(batches) < MIN_PARALLEL_BATCHES:
            for batch in batches:
                score_batch(batch)
        else:
            with ThreadPoolExecutor(os.process_cpu_count()) as executor:  # NumPy releases the GIL
                list(executor.map(score_batch, batches))
        if not np.isfinite(scores).all():
            location = locate_row(int(np.isfinite(scores).all(axis=1).argmin()))
            raise RiskflockError(f"{location}: a value is too large to give a finite prediction.")
        return scores

    def _name_outside_columns(self, rows: ParsedRows) -> np.ndarray:
        """Name the columns in which each row lies outside the training rows."""
        outside_mask = (rows.inputs < self._lows) | (rows.inputs > self._highs)
        outside_mask[rows.missing_mask.all(axis=1)] = True  # no training row was like this
        for index, codes in self._withheld_codes.items():
            outside_mask[:, index] |= np.isin(rows.inputs[:, index], codes)
        names = self._names
        for name, excluded_mask in rows.excluded_masks.items():
            if name not in names:
                names = np.append(names, np.array([name], object))
                outside_mask = np.column_stack([outside_mask, np.zeros_like(excluded_mask)])
            outside_mask[:, np.argmax(names == name)] |= excluded_mask
        return _join_names(outside_mask, names)

    def _compute_contributions(
        self, inputs: np.ndarray, scores: np.ndarray, predictor_count: int
    ) -> OutputColumns:
        """Return the `predictor_count` largest contributions to each row's highest score."""
        row_count, column_count = inputs.shape
        contributions = ShapleyDesign(column_count, BATCH_EVALUATION_COUNT).compute_values(
            self.compute_scores, inputs, self.typical_values, scores.argmax(axis=1)
        )
        order = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :predictor_count]
        outputs = {}
        for rank, column_indices in enumerate(order.T, 1):
            outputs[f"predictor_{rank}"] = self._names[column_indices]
            outputs[f"contribution_{rank}"] = contributions[np.arange(row_count), column_indices]
        return outputs


def _join_names(mask: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each row of `mask`, join the `names` of its true columns with "; "."""
    joined_names = np.full(len(mask), "", object)
    row_indices = np.flatnonzero(mask.any(axis=1))
    if len(row_indices):
        marked_rows = mask[row_indices]
        flat_names = names[np.nonzero(marked_rows)[1]].tolist()
        ends = marked_rows.sum(axis=1).cumsum().tolist()
        spans = zip([0, *ends], ends, strict=False)
        joined_names[row_indices] = ["; ".join(flat_names[start:end]) for start, end in spans]
    return joined_names


@contextmanager
def wrap_document_errors(path: Path) -> Iterator[None]:
    """Turn the failure to interpret the file at `path` into a `RiskflockError`."""
    try:
        yield
    except RiskflockError:
        raise
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise RiskflockError(
            f"{path} is damaged or is not a riskflock model ({type(error).__name__})."
        ) from error


def check_document_format(values: dict[str, Any], path: Path) -> None:
    """Raise if the parsed JSON `values` of the file at `path` are from a later release."""
    if values["format"] > DOCUMENT_FORMAT:
        raise RiskflockError(
            f"{path} has format {values['format']}, but this riskflock reads formats up to "
            f"{DOCUMENT_FORMAT}. Upgrade riskflock."
        )


def parse_document(values: dict[str, Any], path: Path) -> ModelDocument:
    """Return the document in the parsed JSON `values`. `path` is for the error message."""
    check_document_format(values, path)
    return ModelDocument.from_dict(values)


def read_model(path: Path) -> Model:
    """Load the model document of the current format at `path`."""
    with wrap_document_errors(path):
        return Model(parse_document(json.loads(path.read_bytes()), path))
