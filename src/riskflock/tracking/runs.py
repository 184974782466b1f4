"""MLflow runs: one for each model, a child for each trial of its final tuning, one per report."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import time
from typing import Any

import pandas as pd
lazy from mlflow import MlflowClient
lazy from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run

from riskflock.evaluation.results import Estimates
from riskflock.model_selection.records import Curves, ModelRecord, Trial
from riskflock.tracking.paging import iterate_pages
from riskflock.tracking.store import (
    DATA_HASH_TAG,
    DATA_MD5_TAG,
    FINGERPRINT_TAG,
    RUN_TYPE_TAG,
    WRITER_TAG,
    Store,
    get_writer_id,
)
from riskflock.utils.signals import defer_signals

FAILURE_RUN_TYPE = "failure"  # the type of a run that records a model's failure
STUDY_TAG = "study"  # identifies the study that logged the run
FOLDS_TAG = "riskflock.folds"  # a hash of the table and of the held-out rows of each fold
CONTENT_TAG = "riskflock.content"
TRIAL_STATE_TAG = "trial_state"
PARENT_RUN_TAG = "mlflow.parentRunId"
# MLflow's limits.
MAX_METRIC_NAME_LENGTH = 250
MAX_DATASET_DIGEST_LENGTH = 32

_RUN_STATUS_BY_TRIAL_STATE = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


@dataclass(frozen=True)
class RunRecord:
    """The content of a run to log.

    Attributes
    ----------
    name, tags, params, metrics : as in MLflow.
    kind : the value of `RUN_TYPE_TAG`, such as "model" or "report".
    fingerprint : a hash of the content, by which an identical run is found.
    files : the artifact directory of each file to log, or None for the artifact root.
    content_hash : distinguishes runs that have the same fingerprint, but other files.
    seconds : the duration that MLflow shows; by default, the time that logging takes.
    """

    name: str
    kind: str
    fingerprint: str
    tags: Mapping[str, str]
    params: Mapping[str, Any]
    metrics: Mapping[str, float]
    files: Mapping[Path, str | None]
    content_hash: str | None = None
    seconds: float | None = None


def flatten_estimates(estimates: Estimates) -> dict[str, float]:
    """Return `estimates` as MLflow metrics: each value, and the bounds of its interval."""
    metrics = {name: estimate.value for name, estimate in estimates.items()}
    for name, estimate in estimates.items():
        for suffix, bound in (("low", estimate.low), ("high", estimate.high)):
            if bound is not None:
                metrics[f"intervals/{name}_{suffix}"] = bound
    return metrics


@defer_signals()  # an interrupted query keeps SQLite locked, so the run could not be terminated
def get_or_create_run(
    store: Store,
    experiment_id: str,
    run_record: RunRecord,
    on_created: Callable[[str], None] = lambda run_id: None,
) -> str:
    """Log `run_record` unless the experiment has a run with its fingerprint. Return the run's ID.

    `on_created` is called with the ID of a new run before it is terminated, to log more to it.
    """
    client = store.client
    run_type = run_record.kind
    final_status = "FAILED" if run_type == FAILURE_RUN_TYPE else "FINISHED"
    query = f"tags.`{FINGERPRINT_TAG}` = '{run_record.fingerprint}'"
    # Without the type, the search would also return each of the run's trials.
    finished_query = (
        f"{query} AND tags.`{RUN_TYPE_TAG}` = '{run_type}' AND attributes.status = '{final_status}'"
    )
    finished_runs = list(iterate_pages(client.search_runs, [experiment_id], finished_query))
    for run in finished_runs:
        # Releases before 0.4.0 logged no hash of the content.
        if run.data.tags.get(CONTENT_TAG) in (None, run_record.content_hash):
            return run.info.run_id
    finished_ids = {run.info.run_id for run in finished_runs}
    matching_runs = iterate_pages(client.search_runs, [experiment_id], query)
    interrupted_runs = [run for run in matching_runs if run.info.run_id not in finished_ids]
    # The parent is deleted last, so that no child is orphaned.
    for run in sorted(interrupted_runs, key=lambda run: run.data.tags[RUN_TYPE_TAG] == run_type):
        _delete_run(client, run)

    tags = {**run_record.tags, FINGERPRINT_TAG: run_record.fingerprint, RUN_TYPE_TAG: run_type}
    if run_record.content_hash:
        tags[CONTENT_TAG] = run_record.content_hash
    metrics = {_sanitize_metric_name(name): value for name, value in run_record.metrics.items()}
    with _open_run(
        client, experiment_id, run_record.name, tags, final_status, run_record.seconds
    ) as run_id:
        _log_batch(client, run_id, run_record.params, metrics, {})
        for path, artifact_directory in run_record.files.items():
            client.log_artifact(run_id, str(path), artifact_directory)
        on_created(run_id)
    return run_id


def end_abandoned_runs(store: Store) -> None:
    """Mark this writer's RUNNING runs as KILLED. The caller must hold the store's lock."""
    client = store.client
    experiments = iterate_pages(client.search_experiments)
    experiment_ids = [experiment.experiment_id for experiment in experiments]
    # The lock of an SQLite store excludes every other writer.
    writer_pattern = "%" if store.database_path else get_writer_id()
    query = f"attributes.status = 'RUNNING' AND tags.`{WRITER_TAG}` LIKE '{writer_pattern}'"
    for run in list(iterate_pages(client.search_runs, experiment_ids, query)):
        client.set_terminated(run.info.run_id, "KILLED")


def log_record(
    client: MlflowClient,
    experiment_id: str,
    run_id: str,
    run_record: RunRecord,
    model_record: ModelRecord,
    loss_name: str,
    trial_seconds: Mapping[int, float],
) -> None:
    """Log the curves, search space and trials of `model_record` to the run `run_id`.

    `run_record` is that run's, and `loss_name` is the key of the metric that tuning minimized.
    `trial_seconds` has the duration of each trial by its number, if that was stored.
    """
    _log_batch(client, run_id, {}, {}, model_record.curves)
    client.log_dict(run_id, model_record.space, "search_space.json")
    client.log_dict(run_id, {"predictors": model_record.predictors}, "predictors.json")
    if model_record.trials:
        trial_table = _tabulate_outer_trials(model_record, loss_name)
        client.log_table(run_id, trial_table, "outer_fold_trials.json")
    tags = {
        **run_record.tags,
        FINGERPRINT_TAG: run_record.fingerprint,
        RUN_TYPE_TAG: "trial",
        PARENT_RUN_TAG: run_id,
    }
    # The UI loads the newest 100 runs. Trials are dated before every model, so that they hide none.
    creation_time_ms = client.get_experiment(experiment_id).creation_time or int(time() * 1000)
    for trial in model_record.trials:
        seconds = trial_seconds.get(trial.number, 0)
        start_time_ms = creation_time_ms - trial.number
        _log_trial(client, experiment_id, trial, tags, loss_name, seconds, start_time_ms)


def log_table_input(
    client: MlflowClient, run_id: str, name: str, uri: str, tags: Mapping[str, str]
) -> None:
    """Log the table `name` at `uri`, without its rows, as the dataset of the run `run_id`.

    The digest is DVC's hash of the table if `tags` has it, and otherwise the SHA-256.
    """
    digest = tags.get(DATA_MD5_TAG) or tags[DATA_HASH_TAG][:MAX_DATASET_DIGEST_LENGTH]
    dataset = Dataset(name, digest, "local", json.dumps({"uri": uri}))
    client.log_inputs(run_id, [DatasetInput(dataset)])


def _sanitize_metric_name(name: str) -> str:
    """Replace the punctuation that MLflow rejects in a metric's name."""
    return re.sub(r"[^\w .:/-]+", "_", name.replace("%", "percent"))[:MAX_METRIC_NAME_LENGTH]


def _delete_run(client: MlflowClient, run: Run) -> None:
    """Delete `run` and the models that it logged."""
    run_id = run.info.run_id
    if run.info.status == "RUNNING":
        client.set_terminated(run_id, "KILLED")
    query = f"source_run_id = '{run_id}'"
    for model in list(iterate_pages(client.search_logged_models, [run.info.experiment_id], query)):
        client.delete_logged_model(model.model_id)
    client.delete_run(run_id)


@contextmanager
def _open_run(
    client: MlflowClient,
    experiment_id: str,
    name: str,
    tags: dict[str, str],
    final_status: str,
    seconds: float | None,
    start_time_ms: int | None = None,
) -> Iterator[str]:
    """Yield a new run's ID. The run ends with `final_status`, or as KILLED after an exception.

    It is recorded as lasting `seconds` from `start_time_ms`; by default, from now until it ends.
    """
    tags = tags | {WRITER_TAG: get_writer_id()}
    run_info = client.create_run(experiment_id, start_time_ms, tags, name).info
    run_id = run_info.run_id
    end_time_ms = None if seconds is None else run_info.start_time + round(1000 * seconds)
    try:
        yield run_id
        client.set_terminated(run_id, final_status, end_time_ms)
    except BaseException:
        with suppress(Exception):  # the store itself may have failed
            client.set_terminated(run_id, "KILLED")
        raise


def _log_trial(
    client: MlflowClient,
    experiment_id: str,
    trial: Trial,
    tags: dict[str, str],
    loss_name: str,
    seconds: float,
    start_time_ms: int,
) -> None:
    tags = tags | {TRIAL_STATE_TAG: trial.state}
    if trial.error:
        tags["error"] = trial.error
    name = f"{tags['model']} trial {trial.number}"
    if trial.state != "complete":
        name += f" ({trial.state})"
    # The prefix keeps tuning losses from being ranked with held-out ones.
    metrics = {} if trial.loss is None else {f"tuning_{loss_name}": trial.loss}
    curves = trial.curves | {f"tuning_fold_{loss_name}": list(enumerate(trial.losses))}
    status = _RUN_STATUS_BY_TRIAL_STATE[trial.state]
    with _open_run(client, experiment_id, name, tags, status, seconds, start_time_ms) as run_id:
        _log_batch(client, run_id, {"trial": trial.number, **trial.settings}, metrics, curves)


def _log_batch(
    client: MlflowClient,
    run_id: str,
    params: Mapping[str, Any],
    metrics: Mapping[str, float],
    curves: Curves,
) -> None:
    timestamp_ms = int(time() * 1000)
    points = [Metric(name, value, timestamp_ms, 0) for name, value in metrics.items()]
    # The UI charts each prefix in a separate section.
    for name, curve in curves.items():
        points += [Metric(f"curves/{name}", value, timestamp_ms, step) for step, value in curve]
    client.log_batch(run_id, points, [Param(name, str(value)) for name, value in params.items()])


def _tabulate_outer_trials(model_record: ModelRecord, loss_name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "repeat": fold.repeat,
            "fold": fold.fold,
            "trial": trial.number,
            "state": trial.state,
            f"tuning_{loss_name}": trial.loss,
            **trial.settings,
        }
        for fold in model_record.folds
        for trial in fold.trials
    )
