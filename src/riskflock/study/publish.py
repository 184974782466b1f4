"""Stage 4: log the results to MLflow and register the best model. The stage is idempotent."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shlex import quote
from zipfile import ZipFile, is_zipfile

import numpy as np

from riskflock.evaluation.results import EvaluationResult
from riskflock.model_selection.search_log import read_searches
from riskflock.report.conclusions import build_conclusions
from riskflock.report.styles import get_model_style
from riskflock.study.check import check_table
from riskflock.study.directory import StudyDirectory
from riskflock.study.integrity import load_current_evaluation
from riskflock.study.profiles import StudyProfiles
from riskflock.study.provenance import get_provenance_tags, get_table_tags, make_project_relative
from riskflock.study.registration import register_study_model
from riskflock.study.results import StoredResults
from riskflock.study.run_params import (
    build_identifying_params,
    build_model_params,
    build_report_params,
)
from riskflock.study.settings import Settings
from riskflock.tracking import runs
from riskflock.tracking.models import log_model
from riskflock.tracking.runs import RunRecord
from riskflock.tracking.store import (
    COHORT_TAG,
    Store,
    StoreError,
    open_store_for_writing,
)
from riskflock.utils.hashing import hash_json
lazy from riskflock.study.compare import compare_models

# Both are within MLflow's limit on the length of a tag's value.
MAX_ERROR_LENGTH = 5000
MAX_NOTE_LENGTH = 4000
HASH_TAG_LENGTH = 12
STUDY_HASH_LENGTH = 6


@dataclass(frozen=True)
class PublishResult:
    """The registered model and its version number. Both are None if no model is storable."""

    challenger: str | None
    version: int | None


def load_finished_study(
    settings: Settings, directory: StudyDirectory
) -> tuple[StoredResults, EvaluationResult]:
    """Return the results in `directory`, first comparing the models if the report is stale."""
    results = StoredResults.load(settings, directory)
    if evaluation := load_current_evaluation(results):
        return results, evaluation
    compare_models(settings, check_table(settings), directory, None)
    return results, EvaluationResult.model_validate_json(directory.evidence.read_bytes())


def publish_results(results: StoredResults, evaluation: EvaluationResult) -> PublishResult:
    """Log the runs that MLflow lacks, and register the best storable model as the challenger."""
    root = results.directory.root
    try:
        with open_store_for_writing() as store:
            return _Publisher(store, results, evaluation).publish_study()
    except StoreError as error:
        raise StoreError(
            f"{error}\nThe results are safe in {root}. To log and register them later: "
            f"riskflock publish {quote(str(root))}"
        ) from None


def _hash_folds(results: StoredResults) -> str:
    """Return a hash of the table, and of the rows and outcomes that each fold holds out."""
    digest = hashlib.sha256(results.summary.sha256.encode())
    with np.load(results.directory.get_predictions_path(next(iter(results.records)))) as file:
        for name in ("row", "repeat", "fold", "outcome"):
            digest.update(file[name].astype("<f8").tobytes())
    return digest.hexdigest()


def _hash_report_files(paths: Iterable[Path]) -> str:
    """Return a hash of the content of `paths`, without a workbook's time of creation."""
    digest = hashlib.sha256()
    for path in paths:
        if not is_zipfile(path):
            digest.update(path.read_bytes())
            continue
        with ZipFile(path) as workbook:
            for name in sorted(set(workbook.namelist()) - {"docProps/core.xml"}):
                digest.update(workbook.read(name))
    return digest.hexdigest()


class _Publisher:
    """Writes one study's runs and its challenger to `store`."""

    def __init__(self, store: Store, results: StoredResults, evaluation: EvaluationResult) -> None:
        self.store = store
        self.results = results
        self.evaluation = evaluation
        self.directory = results.directory
        self.settings = results.settings
        self.profiles = StudyProfiles.model_validate_json(self.directory.training.read_bytes())
        self.experiment_id = store.get_or_create_experiment(self.settings.name)
        self.table_path = Path(self.settings.table.path)
        summary = results.summary
        outcome = summary.model_input.outcome
        self.cohort_hash = hash_json(summary.sha256, summary.rows, outcome.model_dump())
        study_hash = evaluation.sources[:STUDY_HASH_LENGTH]
        self.tags = {
            runs.STUDY_TAG: f"{self.directory.root.resolve().name}-{study_hash}",
            runs.FOLDS_TAG: _hash_folds(results)[:HASH_TAG_LENGTH],
            **get_table_tags(self.table_path, summary.sha256),
            COHORT_TAG: self.cohort_hash[:HASH_TAG_LENGTH],
            **get_provenance_tags(),
        }
        self.identifying_params = build_identifying_params(results)

    def publish_study(self) -> PublishResult:
        """Log a run for each model, each failure and the report, and register the challenger."""
        runs.end_abandoned_runs(self.store)
        ranked_models = list(self.evaluation.estimates)
        # The UI lists the newest run first by default, so the best model is logged last.
        run_ids = {model: self._log_model_run(model) for model in reversed(ranked_models)}
        for model, error_message in self.results.failures.items():
            self._log_failure_run(model, error_message)
        report_run_id = self._log_report_run()
        challenger = self.results.find_challenger(ranked_models)
        if challenger is None:
            return PublishResult(None, None)
        version = register_study_model(
            self.store,
            self.results,
            self.evaluation,
            challenger,
            run_ids[challenger],
            report_run_id,
        )
        return PublishResult(challenger, version)

    def _log_model_run(self, model: str) -> str:
        record = self.results.records[model]
        threshold = self.results.get_threshold(model)
        # This layout is part of the stored fingerprint. With another, a run would be logged again.
        metadata = {
            "format": 1,
            "table": self.results.stored_summary["model_input"],
            "threshold": threshold,
            "grades": self.settings.grades,
            "training": self.profiles.get_training_profile(model).model_dump(),
            "recalibration": None,
        }
        metrics = runs.flatten_estimates(self.evaluation.estimates[model])
        fingerprint = hash_json(
            self.cohort_hash,
            self.results.summary.code_sha256,
            self.identifying_params,
            self.results.stored_records[model],
            metrics,
            metadata,
        )
        model_tags = {
            "seconds": str(record.seconds),
            "mlflow.runColor": get_model_style(model)["color"],
            "model": model,
        }
        params = build_model_params(self.results, model)
        run = RunRecord(
            name=model,
            kind="model",
            fingerprint=fingerprint,
            tags=self.tags | model_tags,
            params={**params, "threshold": threshold, **record.settings},
            metrics=metrics,
            files={self.directory.get_figure_path(model): "figures"},
            seconds=record.seconds,
        )
        log_details = partial(self._log_model_details, run)
        return runs.get_or_create_run(self.store, self.experiment_id, run, log_details)

    def _log_model_details(self, run: RunRecord, run_id: str) -> None:
        """Log the table's hash, the curves, the trials and, if it is storable, the model."""
        client = self.store.client
        model = run.name
        table_uri = make_project_relative(self.table_path)
        runs.log_table_input(client, run_id, self.results.summary.table, table_uri, self.tags)
        record = self.results.records[model]
        loss_key = self.evaluation.outcome_type.loss_metric.key
        searches = read_searches(self.directory.get_searches_path(model))
        # The first search is that of the fit on all rows. Releases before 0.4.0 stored none.
        timed_trials = searches[0].trials if searches else []
        trial_seconds = {result.trial.number: result.seconds for result in timed_trials}
        runs.log_record(client, self.experiment_id, run_id, run, record, loss_key, trial_seconds)
        if self.settings.get_search_space(model).spec_class.is_storable:
            log_model(client, self.experiment_id, run_id, model, self.results.load_model(model))

    def _log_failure_run(self, model: str, error_message: str) -> None:
        section = self.settings.models[model]
        fingerprint = hash_json(
            self.cohort_hash, self.identifying_params, model, section, error_message
        )
        params = build_model_params(self.results, model)
        tags = self.tags | {"model": model, "error": error_message[:MAX_ERROR_LENGTH]}
        run = RunRecord(model, runs.FAILURE_RUN_TYPE, fingerprint, tags, params, {}, {})
        runs.get_or_create_run(self.store, self.experiment_id, run)

    def _log_report_run(self) -> str:
        conclusions = build_conclusions(self.evaluation)
        note = "\n\n".join(" ".join(conclusion) for conclusion in conclusions)
        tags = self.tags | {"mlflow.note.content": f"```text\n{note[:MAX_NOTE_LENGTH]}\n```"}
        report_files = self.directory.find_shareable_files()
        run = RunRecord(
            name="report",
            kind="report",
            fingerprint=self.evaluation.sources,
            tags=tags,
            params=build_report_params(self.results),
            metrics={},
            files=report_files | {self.directory.settings: None},
            # A change to the report's code changes its files, but not its sources.
            content_hash=_hash_report_files(report_files),
        )
        return runs.get_or_create_run(self.store, self.experiment_id, run)
