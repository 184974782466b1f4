"""The other models of the study that registered a version."""

import json
from math import isclose

lazy from mlflow.entities import Run

from riskflock.inference.model import Model
from riskflock.tracking.models import find_logged_model
from riskflock.tracking.paging import iterate_pages
from riskflock.tracking.store import DATA_HASH_TAG, PARENT_NUMBER_TAG, RUN_TYPE_TAG
from riskflock.tracking.versions import Version


def load_study_models(version: Version) -> dict[str, Model]:
    """Return the models of the study of `version` that the store holds, by name, in order of rank.

    The version's own model is included. Another model is identified by its run, which must have
    the study's table and every metric of the version's evidence.
    """
    content = version.artifacts.read_report_file("evidence.json")
    estimates = json.loads(content)["estimates"] if content else {}
    if version.model_name not in estimates or PARENT_NUMBER_TAG in version.tags:
        return {version.model_name: version.model}
    store = version.store
    query = (
        f"tags.`{RUN_TYPE_TAG}` = 'model' AND attributes.status = 'FINISHED' "
        f"AND tags.{DATA_HASH_TAG} = '{version.tags[DATA_HASH_TAG]}'"
    )
    runs = list(iterate_pages(store.client.search_runs, [version.run.info.experiment_id], query))
    models = {}
    for name, model_estimates in estimates.items():
        if name == version.model_name:
            models[name] = version.model
            continue
        metrics = {key: estimate["value"] for key, estimate in model_estimates.items()}
        for run in runs:
            if run.data.tags.get("model") != name or not _has_metrics(run, metrics):
                continue
            if logged_model := find_logged_model(
                store, run.info.run_id, version.artifacts.report_uri
            ):
                models[name] = logged_model.model
                break
    return models


def _has_metrics(run: Run, metrics: dict[str, float]) -> bool:
    """Return whether `run` agrees with those `metrics` whose names MLflow accepts unchanged."""
    shared_keys = metrics.keys() & run.data.metrics.keys()
    return bool(shared_keys) and all(
        isclose(metrics[key], run.data.metrics[key], rel_tol=1e-12) for key in shared_keys
    )
