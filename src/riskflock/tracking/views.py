"""Saved views of MLflow's UI: the ranking of a study's models, and each model's trials.

The UI reads a saved view from a tag of the experiment. Its layout is that of MLflow 3.19.
"""

import json
from collections.abc import Sequence
from typing import Any

lazy from mlflow.entities import Run

from riskflock.errors import RiskflockError, suggest_name
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.outcomes.metrics import Metric
from riskflock.tracking.paging import iterate_pages
from riskflock.tracking.runs import FOLDS_TAG, PARENT_RUN_TAG, STUDY_TAG, TRIAL_STATE_TAG
from riskflock.tracking.store import COHORT_TAG, RUN_TYPE_TAG, Store

VIEW_TAG_PREFIX = "mlflow.sharedViewState."
RANKING_VIEW_KEY = "riskflock-models"
MAX_CHART_COLUMNS = 2
CURVE_METRICS = ("curves/swarm_fitness", "curves/training_loss")

type ViewState = dict[str, Any]


def save_comparison_views(store: Store, name: str | None) -> str:
    """Save the views of the study `name`, by default the latest, and return the ranking's UI path.

    Only runs that were scored on the same rows and folds as that study's are ranked.
    """
    client = store.client
    experiments = iterate_pages(client.search_experiments)
    id_by_name = {experiment.name: experiment.experiment_id for experiment in experiments}
    if name is not None and name not in id_by_name:
        raise RiskflockError(f'There is no study called "{name}". {suggest_name(name, id_by_name)}')
    experiment_ids = list(id_by_name.values()) if name is None else [id_by_name[name]]
    report_filter = f"tags.`{RUN_TYPE_TAG}` = 'report' and attributes.status = 'FINISHED'"
    model_runs: list[Run] = []
    for report_run in client.search_runs(experiment_ids, report_filter, max_results=1):
        experiment_id = report_run.info.experiment_id
        model_filter = _build_model_filter(report_run)
        model_runs += iterate_pages(client.search_runs, [experiment_id], model_filter)
    if not model_runs:
        if name is None:
            return "/"
        return f"/#/experiments/{id_by_name[name]}/runs?workflowType=machine_learning"

    loss, discrimination = _find_primary_metrics(model_runs[0])
    ranking = _build_ranking_view(model_runs, model_filter, loss, discrimination)
    _save_view(store, report_run, RANKING_VIEW_KEY, "Models, ranked", ranking)
    # The search returns the newest run first.
    latest_runs = {run.info.run_name: run for run in reversed(model_runs)}
    for model, run in latest_runs.items():
        if trial_view := _build_trial_view(store, run, loss):
            _save_view(store, run, f"riskflock-trials-{model}", f"Trials of {model}", trial_view)
    query = f"workflowType=machine_learning&viewStateShareKey={RANKING_VIEW_KEY}"
    return f"/#/experiments/{experiment_id}/runs?{query}"


def _build_model_filter(report_run: Run) -> str:
    """Return the filter of the model runs that have the held-out rows and folds of `report_run`."""
    tags = report_run.data.tags
    model_filter = f"tags.`{RUN_TYPE_TAG}` = 'model' and attributes.status = 'FINISHED'"
    if FOLDS_TAG in tags:
        return f"{model_filter} and tags.`{FOLDS_TAG}` = '{tags[FOLDS_TAG]}'"
    # Releases before 0.4.0 logged no hash of the folds, but did log what determines them.
    params = report_run.data.params
    design_pattern = params["validation"].replace("'", "_").replace('"', "_")
    return (
        f"{model_filter} and tags.`{COHORT_TAG}` = '{tags[COHORT_TAG]}' "
        f"and params.seed = '{params['seed']}' and params.validation LIKE '{design_pattern}'"
    )


def _find_primary_metrics(run: Run) -> tuple[Metric, Metric]:
    """Return the loss and the discrimination metric of the outcome type of the model `run`."""
    return next(
        (outcome_type.loss_metric, outcome_type.discrimination_metric)
        for outcome_type in OUTCOME_REGISTRY.values()
        if outcome_type.loss_metric.key in run.data.metrics
    )


def _build_ranking_view(
    model_runs: Sequence[Run], model_filter: str, loss: Metric, discrimination: Metric
) -> ViewState:
    logged_keys = {key for run in model_runs for key in run.data.metrics}
    primary_keys = [loss.key, discrimination.key]
    columns = [*(f"metrics.`{key}`" for key in primary_keys), f"tags.`{STUDY_TAG}`"]
    charts = [{"type": "BAR", "metricKey": key} for key in primary_keys]
    charts += [{"type": "LINE", "metricKey": key} for key in CURVE_METRICS if key in logged_keys]
    return _build_view(model_filter, columns, "Held-out scores and training curves", charts)


def _build_trial_view(store: Store, model_run: Run, loss: Metric) -> ViewState | None:
    """Return parallel coordinates of the complete trials of `model_run`, if their settings vary.

    A pruned trial was scored on fewer folds, so its loss is not comparable.
    """
    trial_filter = (
        f"tags.`{PARENT_RUN_TAG}` = '{model_run.info.run_id}' "
        f"and tags.{TRIAL_STATE_TAG} = 'complete'"
    )
    experiment_ids = [model_run.info.experiment_id]
    trials = list(iterate_pages(store.client.search_runs, experiment_ids, trial_filter))
    names = sorted({name for trial in trials for name in trial.data.params} - {"trial"})
    values_by_name = {name: {trial.data.params.get(name) for trial in trials} for name in names}
    varied_names = [name for name, values in values_by_name.items() if len(values) > 1]
    if not varied_names:
        return None
    # One value such as "auto" would make a numeric axis categorical, in no order.
    for number in _find_non_numeric_trials(trials, varied_names):
        trial_filter += f" and params.trial != '{number}'"
    loss_key = f"tuning_{loss.key}"
    chart = {"type": "PARALLEL", "selectedParams": varied_names, "selectedMetrics": [loss_key]}
    columns = [f"metrics.`{loss_key}`", *(f"params.`{name}`" for name in varied_names)]
    return _build_view(trial_filter, columns, "Complete trials", [chart])


def _find_non_numeric_trials(trials: Sequence[Run], names: Sequence[str]) -> set[str]:
    """Return the numbers of the `trials` that alone have a non-numeric value of one of `names`."""
    numbers = set()
    for name in names:
        outliers = [trial for trial in trials if not _is_number(trial.data.params.get(name, ""))]
        if len(outliers) == 1:
            numbers.add(outliers[0].data.params["trial"])
    return numbers


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _build_view(
    search_filter: str, columns: Sequence[str], section_name: str, charts: Sequence[dict[str, Any]]
) -> ViewState:
    """Return a view of `columns`, in ascending order of the first, with `charts` as a section."""
    section_id = "riskflock"
    return {
        "searchFilter": search_filter,
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": columns,
        "runsHiddenMode": "SHOW_ALL",  # by default, only the first ten rows are charted
        # Otherwise, the UI sorts the sections by name, with the interval limits above the scores.
        "isAccordionReordered": True,
        "compareRunSections": [
            {
                "uuid": section_id,
                "name": section_name,
                "display": True,
                "isReordered": True,
                "columns": min(len(charts), MAX_CHART_COLUMNS),
            }
        ],
        "compareRunCharts": [
            {"uuid": f"{section_id}-{index}", "metricSectionId": section_id, **chart}
            for index, chart in enumerate(charts)
        ],
    }


def _save_view(store: Store, run: Run, key: str, name: str, state: ViewState) -> None:
    """Save `state` as the view `key` of the experiment of `run`."""
    view = {"name": name, "createdAt": run.info.start_time, "state": json.dumps(state)}
    store.client.set_experiment_tag(run.info.experiment_id, VIEW_TAG_PREFIX + key, json.dumps(view))
