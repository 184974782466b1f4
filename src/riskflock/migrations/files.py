"""Readers of the stored files that have had more than one format."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from riskflock.inference.document import Registration
from riskflock.inference.model import (
    Model,
    check_document_format,
    parse_document,
    wrap_document_errors,
)
from riskflock.inference.operations import OperationSpec
lazy from riskflock.migrations import format_1


def read_stored_model(
    path: Path,
    registration: Registration | None = None,
    read_settings: Callable[[], bytes | None] = lambda: None,
) -> Model:
    """Load the model.json at `path`, of any format.

    `registration` replaces that in the file. `read_settings` returns the study's settings.json;
    it is called for format 1, whose model does not hold the study's filters.
    """
    with wrap_document_errors(path):
        values = json.loads(path.read_bytes())
        if values["format"] == 1:
            settings = json.loads(read_settings() or "{}")
            document = format_1.convert_model(values, path.parent, settings)
        else:
            document = parse_document(values, path)
        return Model(replace(document, registration=registration or document.registration))


def get_format_1_pipeline_path(path: Path) -> Path:
    """Return the path of the pickle that format 1 had in place of the pipeline.json at `path`."""
    return path.with_suffix(".pkl")


def read_pipeline_operations(path: Path, score_count: int) -> list[OperationSpec]:
    """Return the operations in a study's pipeline.json at `path`, or in its format 1 pickle.

    `score_count` is the number of the outcome's score columns.
    """
    pickle_path = get_format_1_pipeline_path(path)
    if pickle_path.exists() and not path.exists():
        with wrap_document_errors(pickle_path):
            return format_1.convert_pipeline(pickle_path, score_count)
    with wrap_document_errors(path):
        values = json.loads(path.read_bytes())
        check_document_format(values, path)
        return values["operations"]


def read_cohort_summary(path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the cohort.json at `path` in the current format. `settings` are the study's."""
    values = json.loads(path.read_bytes())
    if values["format"] == 1:
        schema = values["model_input"]
        training_path = path.with_name("training.json")
        training = None
        if training_path.exists():
            training = json.loads(training_path.read_bytes())["cohort"]
        inputs = format_1.convert_input_schema(schema, settings, training)
        values["model_input"] = asdict(inputs) | {"outcome": schema["outcome"]}
        values["format"] = 2
    return values
