"""The content hashes that bind a study's results, evidence and models to each other."""

import json
from typing import Any

from riskflock.evaluation.results import EvaluationResult
from riskflock.study.directory import StudyDirectory
from riskflock.study.results import StoredResults
from riskflock.utils.files import hash_file
from riskflock.utils.hashing import hash_json


def write_evidence(directory: StudyDirectory, evaluation: EvaluationResult) -> None:
    """Write evidence.json, with a checksum that also covers the directory's training.json."""
    checksum = _compute_checksum(directory, json.loads(evaluation.model_dump_json()))
    content = evaluation.model_copy(update={"checksum": checksum}).model_dump_json(indent=1)
    directory.write_file(directory.evidence, content.encode())


def load_current_evaluation(results: StoredResults) -> EvaluationResult | None:
    """Return the stored evaluation of `results`, or None if the models must be compared again.

    That is so if a file of the comparison is missing, damaged, or from other results.
    """
    directory = results.directory
    required_paths = [directory.evidence, directory.training, directory.report, directory.tables]
    required_paths += map(directory.get_figure_path, results.records)
    if not all(path.is_file() for path in required_paths) or results.stored_settings is None:
        return None
    return parse_evidence(results, directory.evidence.read_bytes())


def parse_evidence(results: StoredResults, content: bytes) -> EvaluationResult | None:
    """Return the evaluation in `content`, or None unless it is intact and is that of `results`."""
    directory = results.directory
    try:
        values = json.loads(content)
        evaluation = EvaluationResult.model_validate(values)
        json.loads(directory.training.read_bytes())
    except ValueError:
        return None
    if evaluation.sources != results.fingerprint:
        return None
    if evaluation.checksum or any(record.file_hashes for record in results.records.values()):
        is_intact = evaluation.checksum == _compute_checksum(directory, values)
    else:  # written before release 0.4.0
        is_intact = not any(map(directory.is_replaced, [directory.evidence, directory.training]))
    return evaluation if is_intact else None


def _compute_checksum(directory: StudyDirectory, evidence: dict[str, Any]) -> str:
    return hash_json(evidence | {"checksum": ""}, hash_file(directory.training))
