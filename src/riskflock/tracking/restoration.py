"""Creating or repairing a promoted version in the store from the project's registry/."""

import json
from pathlib import Path

from riskflock.evaluation.results import EvaluationResult
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.migrations import read_stored_model
from riskflock.tracking import runs
from riskflock.tracking.artifacts import EVIDENCE_FILE_NAME, REPORT_FILE_NAMES, upload_file
from riskflock.tracking.models import get_or_log_model, repair_model_files
from riskflock.tracking.project_registry import EventRecord
from riskflock.tracking.store import (
    COHORT_TAG,
    FILE_HASHES_TAG,
    REPORT_RUN_TAG,
    VERSION_ID_TAG,
    Store,
)
from riskflock.tracking.versions import Version
from riskflock.utils.hashing import hash_json

RESTORED_RUN_TYPE = "restored"


def restore_version(store: Store, record: EventRecord, directory: Path) -> int:
    """Register the version of `record`, whose files are in `directory`. Return its new number.

    One run holds its model, evidence and settings.
    """
    version = record.version
    model_name = version.tags.get("model", "imported")
    model = read_stored_model(directory / DOCUMENT_FILE_NAME)
    report_paths = [directory / name for name in REPORT_FILE_NAMES if name in record.files]
    metrics = {}
    if EVIDENCE_FILE_NAME in record.files:
        content = (directory / EVIDENCE_FILE_NAME).read_bytes()
        estimates = EvaluationResult.model_validate_json(content).estimates[model_name]
        metrics = runs.flatten_estimates(estimates)
    run_record = runs.RunRecord(
        name=f"{model_name} (restored)",
        kind=RESTORED_RUN_TYPE,
        fingerprint=hash_json(version.id, record.files),
        tags={"model": model_name, COHORT_TAG: version.cohort or ""},
        params={},
        metrics=metrics,
        files=dict.fromkeys(report_paths),
    )
    experiment_id = store.get_or_create_experiment(version.name)
    run_id = runs.get_or_create_run(store, experiment_id, run_record)
    logged_model = get_or_log_model(store, run_id, None, model_name, model)
    # This release may serialize the document differently from the one that recorded it.
    file_hashes = record.files | {DOCUMENT_FILE_NAME: model.sha256}
    tags = version.tags | {VERSION_ID_TAG: version.id, FILE_HASHES_TAG: json.dumps(file_hashes)}
    if report_paths:
        tags[REPORT_RUN_TAG] = run_id
    model_version = store.client.create_model_version(
        version.name,
        logged_model.uri,
        run_id,
        tags,
        description=version.description,
        model_id=logged_model.model_id,
    )
    return int(model_version.version)


def repair_version_file(version: Version, path: Path) -> None:
    """Replace the damaged file of `version` that has the name of `path`, which is intact."""
    if path.name == DOCUMENT_FILE_NAME:
        repair_model_files(version, read_stored_model(path))
    elif report_uri := version.artifacts.report_uri:
        upload_file(path, report_uri, version.store.uri)
