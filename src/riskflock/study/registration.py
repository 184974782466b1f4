"""Registering one of a study's models, bound to its evidence and its table."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.evaluation.results import EvaluationResult
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.study.integrity import parse_evidence
from riskflock.study.provenance import get_table_tags, make_project_relative
from riskflock.study.results import StoredResults
from riskflock.study.settings import Settings
from riskflock.tracking.artifacts import VersionArtifacts, upload_file
from riskflock.tracking.registry import register_challenger
from riskflock.tracking.store import EVIDENCE_MD5_TAG, REPORT_RUN_TAG, TABLES_TAG, Store
from riskflock.utils.files import hash_file

SHOWN_METRIC_KEYS = ("log_loss", "auc", "rmse", "r2")


def register_study_model(
    store: Store,
    results: StoredResults,
    evaluation: EvaluationResult,
    model: str,
    run_id: str,
    report_run_id: str,
) -> int:
    """Make `model`, of the run `run_id`, the challenger, and return its version number.

    Any of the version's files that is damaged in the store is replaced from `results`.
    """
    _repair_report_files(store, results, report_run_id)
    table_path = Path(results.settings.table.path)
    sha256 = results.summary.sha256
    metrics = evaluation.metrics[model]
    scores = {key: f"{metrics[key]:.4f}" for key in SHOWN_METRIC_KEYS if key in metrics}
    tags = {
        **scores,
        **get_table_tags(table_path, sha256),
        REPORT_RUN_TAG: report_run_id,
        TABLES_TAG: json.dumps({sha256: make_project_relative(table_path)}),
        EVIDENCE_MD5_TAG: hash_file(results.directory.evidence, "md5"),
    }
    score_text = ", ".join(f"{METRIC_REGISTRY[key].label} {text}" for key, text in scores.items())
    return register_challenger(
        store,
        results.settings.name,
        run_id,
        tags,
        model=results.load_model(model),
        description=f"{model}. On held-out rows: {score_text}.",
    )


def _repair_report_files(store: Store, results: StoredResults, report_run_id: str) -> None:
    """Log evidence.json and settings.json again unless the run's copies are intact."""
    directory = results.directory
    report_uri = store.client.get_run(report_run_id).info.artifact_uri
    artifacts = VersionArtifacts(None, "", report_uri, store.uri)
    parsers: dict[Path, Callable[[bytes], object]] = {
        directory.evidence: lambda content: parse_evidence(results, content),
        directory.settings: Settings.model_validate_json,
    }
    for path, parse in parsers.items():
        with suppress(RiskflockError, ValueError):
            if parse(artifacts.read_report_file(path.name) or b""):
                continue
        upload_file(path, report_uri, store.uri)
