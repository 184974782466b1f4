"""Performance estimates of models, classes and subgroups, computed in parallel."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.results import Estimates
from riskflock.model_selection.executors import run_parallel
from riskflock.outcomes import Outcome
from riskflock.report.data import SubgroupResult

# Smaller subgroups are pooled, without their names or outcomes, which could identify a patient.
MIN_SUBGROUP_PATIENTS = 10


def compute_all_estimates(
    predictions_by_key: Mapping[Any, OutOfFoldPredictions], seed: int, jobs: int | None
) -> dict[Any, Estimates]:
    """Return the estimates of each set of predictions, computed on `jobs` worker processes."""
    tasks = [
        partial(predictions.compute_estimates, seed) for predictions in predictions_by_key.values()
    ]
    return dict(zip(predictions_by_key, run_parallel(jobs, tasks), strict=True))


def compute_breakdown(
    predictions: OutOfFoldPredictions,
    outcome: Outcome,
    groups: Mapping[str, pd.Categorical],
    seed: int,
    jobs: int | None,
) -> tuple[dict[str, Estimates], list[SubgroupResult]]:
    """Return one model's estimates for each class or label, and for each subgroup.

    `groups` maps a column's name to the subgroup of each row of `predictions`.
    """
    class_names = outcome.score_names if len(outcome.score_names) > 1 else []
    class_predictions = {
        name: predictions.select_column(index) for index, name in enumerate(class_names)
    }
    subgroup_predictions = {}
    pooled_row_counts = dict.fromkeys(groups, 0)
    for column, values in groups.items():
        for level in values.remove_unused_categories().categories:
            subset = predictions.select_rows(np.asarray(values == level))
            if len(np.unique(subset.patients)) >= MIN_SUBGROUP_PATIENTS:
                subgroup_predictions[column, level] = subset
            else:
                pooled_row_counts[column] += len(subset.observed)
    estimates = compute_all_estimates({**class_predictions, **subgroup_predictions}, seed, jobs)

    repeat_count = len(predictions.scorers)
    has_single_event = outcome.has_threshold and not class_names
    results = []
    for column, pooled_row_count in pooled_row_counts.items():
        for (subgroup_column, level), subset in subgroup_predictions.items():
            if subgroup_column != column:
                continue
            row_count = round(len(subset.observed) / repeat_count)
            event_count = round(subset.observed.sum() / repeat_count) if has_single_event else None
            results.append(
                SubgroupResult(column, level, row_count, event_count, estimates[column, level])
            )
        if pooled_row_count:
            row_count = round(pooled_row_count / repeat_count)
            results.append(SubgroupResult(column, "smaller groups", row_count, None, {}))
    return {name: estimates[name] for name in class_names}, results
