"""A model's held-out performance with other limits on the number of predictors."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.model_selection.fitting import fit_pipeline, predict_valid_scores
from riskflock.models.base import ModelSpec
from riskflock.models.search_space import SearchSpace

MAX_EVALUATED_LIMITS = 8


def list_predictor_counts(required_count: int, limit: int, total_count: int) -> list[int]:
    """Return up to `MAX_EVALUATED_LIMITS` counts that end at `limit`, and then `total_count`."""
    low = max(1, required_count)
    high = min(limit, total_count)
    counts = np.arange(low, high + 1)
    if len(counts) > MAX_EVALUATED_LIMITS:
        counts = np.geomspace(low, high, MAX_EVALUATED_LIMITS).round().astype(int)
    return sorted({*counts.tolist(), total_count})


def predict_by_predictor_count(
    space: SearchSpace,
    model_spec: ModelSpec,
    training: Cohort,
    held_out: Cohort,
    limit_predicted: np.ndarray,
    seed: int,
) -> dict[int, np.ndarray]:
    """Return the scores of `held_out` by number of predictors, or {} if `space` has no limit.

    `model_spec` is refitted to `training` for each count except the limit, whose scores are
    `limit_predicted`. A count that the estimator refuses is omitted.
    """
    steps = space.steps
    if steps.max_predictors is None:
        return {}
    names = training.schema.inputs.predictor_names
    limit = min(steps.max_predictors, len(names))
    predicted = {limit: limit_predicted}
    for count in list_predictor_counts(len(steps.find_required_names(names)), limit, len(names)):
        if count == limit:
            continue
        count_space = replace(space, steps=steps.model_copy(update={"max_predictors": count}))
        with suppress(ValueError, FloatingPointError):
            pipeline = fit_pipeline(model_spec, count_space.fit_preprocessing(training, seed), seed)
            predicted[count] = predict_valid_scores(pipeline, held_out.X, training.schema.outcome)
    return dict(sorted(predicted.items()))


def compute_count_metrics(
    predicted_by_count: Mapping[int, np.ndarray], held_out: Cohort
) -> dict[int, dict[str, float]]:
    """Return the primary metrics that are defined in `held_out`, by number of predictors."""
    weights = np.ones((len(held_out.y), 1))
    metrics_by_count = {}
    for count, predicted in predicted_by_count.items():
        scorer = held_out.schema.outcome.scorer_class(held_out.targets, predicted)
        metrics = scorer.compute_primary_metrics(weights)
        metrics_by_count[count] = {
            key: value.item() for key, value in metrics.items() if np.isfinite(value)
        }
    return metrics_by_count
