"""The hashes by which a model's result.json is bound to its other files and to its cohort."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from riskflock.model_selection.records import ModelRecord
from riskflock.study.directory import StudyDirectory
from riskflock.utils.files import hash_file
from riskflock.utils.hashing import hash_json


def hash_model_files(
    directory: StudyDirectory, model: str, summary: Mapping[str, Any]
) -> dict[str, str]:
    """Return the `file_hashes` of `model`. `summary` is the parsed JSON of cohort.json.

    Of cohort.json, only the table and the schema are hashed, as the rest can change without them.
    """
    paths = [
        directory.get_predictions_path(model),
        directory.get_refits_path(model),
        directory.get_pipeline_path(model),
    ]
    hashes = {path.name: hash_file(path) for path in paths if path.is_file()}
    return hashes | {directory.cohort.name: hash_json(summary["sha256"], summary["model_input"])}


def find_damaged_file(
    directory: StudyDirectory, model: str, record: ModelRecord, summary: Mapping[str, Any]
) -> Path | None:
    """Return a file of `model` that is missing, or differs from its hash in `record`."""
    record_path = directory.get_record_path(model)
    if record.model != model:
        return record_path
    if not record.file_hashes:  # written before release 0.4.0
        paths = filter(Path.is_file, directory.list_model_paths(model))
        return next(filter(directory.is_replaced, paths), None)
    actual_hashes = hash_model_files(directory, model, summary)
    for name, expected_hash in record.file_hashes.items():
        if actual_hashes.get(name) != expected_hash:
            return (
                directory.cohort if name == directory.cohort.name else record_path.with_name(name)
            )
    return None
