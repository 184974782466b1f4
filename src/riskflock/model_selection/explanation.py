"""Permutation importance and partial dependence, computed on a fold's held-out rows."""

from collections.abc import Callable, Iterable
from itertools import batched, islice

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.model_selection.records import Dependence
from riskflock.stats.profile import round_to_scale
from riskflock.stats.summaries import find_common_levels, find_common_values

MAX_PERMUTED_PREDICTORS = 50
MAX_PERMUTED_ROWS = 500
MAX_PERMUTATIONS = 5
MAX_CORRELATION_ROWS = 5000
MAX_DEPENDENCE_PREDICTORS = 8
MAX_DEPENDENCE_ROWS = 100
GRID_POINT_COUNT = 9
GRID_QUANTILES = (0.05, 0.95)
MAX_BATCH_CELLS = 2_000_000
MIN_NORM = 1e-300  # avoids dividing by zero for a constant column

# Maps rows, shape (n_rows, n_predictors), to scores, shape (n_rows, n_scores).
type ScoreFunction = Callable[[np.ndarray], np.ndarray]


def compute_permutation_importances(
    predict_scores: ScoreFunction, training: Cohort, held_out: Cohort, seed: int
) -> dict[str, float]:
    """Return, for each predictor, the increase in loss when it is permuted in `held_out`."""
    rng = np.random.default_rng(seed)
    outcome = held_out.schema.outcome
    column_indices = _select_permuted_columns(training)
    sample_indices = rng.permutation(len(held_out.y))[:MAX_PERMUTED_ROWS]
    permutation_count = 1
    if len(column_indices) == held_out.X.shape[1]:
        permutation_count = min(MAX_PERMUTATIONS, MAX_PERMUTED_ROWS // len(sample_indices))
    permuted_indices = np.concatenate(
        [rng.permutation(sample_indices) for _ in range(permutation_count)]
    )
    row_indices = np.tile(sample_indices, permutation_count)

    # The first replacement changes nothing, and gives the baseline loss.
    replacements = [(0, held_out.X[row_indices, 0])]
    replacements += [(index, held_out.X[permuted_indices, index]) for index in column_indices]
    predicted = _predict_with_replacements(
        predict_scores, held_out.select_rows(row_indices), replacements
    )
    observed = outcome.expand_targets(held_out.y[row_indices])
    baseline_loss, *permuted_losses = outcome.compute_loss(observed, predicted)
    return {
        held_out.schema.predictors[index].name: float(loss - baseline_loss)
        for index, loss in zip(column_indices, permuted_losses, strict=True)
    }


def compute_partial_dependence(
    predict_scores: ScoreFunction,
    cohort: Cohort,
    test_indices: np.ndarray,
    importances: dict[str, float],
    seed: int,
) -> dict[str, Dependence]:
    """Return the partial dependence on the most important predictors, in the rows `test_indices`.

    Each grid is computed from the whole `cohort`, so that it is the same in every fold.
    """
    sample_indices = np.random.default_rng(seed).permutation(test_indices)[:MAX_DEPENDENCE_ROWS]
    sample = cohort.select_rows(sample_indices)
    column_indices = {
        predictor.name: index for index, predictor in enumerate(cohort.schema.predictors)
    }
    names = sorted(importances, key=lambda name: -importances[name])[:MAX_DEPENDENCE_PREDICTORS]
    grids = {name: _build_grid(cohort, column_indices[name]) for name in names}
    replacements = [(column_indices[name], value) for name, grid in grids.items() for value in grid]
    if not replacements:
        return {}
    means = iter(
        _predict_with_replacements(predict_scores, sample, replacements).mean(axis=1).tolist()
    )
    return {
        name: Dependence(grid=grid, means=list(islice(means, len(grid))))
        for name, grid in grids.items()
        if grid
    }


def _select_permuted_columns(training: Cohort) -> list[int]:
    """Return the at most `MAX_PERMUTED_PREDICTORS` columns most correlated with the outcome."""
    row_count, column_count = training.X.shape
    if column_count <= MAX_PERMUTED_PREDICTORS:
        return list(range(column_count))
    sample = training.select_rows(np.arange(0, row_count, row_count // MAX_CORRELATION_ROWS + 1))
    is_present = ~np.isnan(sample.X)
    observed = sample.schema.outcome.expand_targets(sample.y)
    column_means = np.nansum(sample.X, axis=0) / is_present.sum(axis=0).clip(1)
    centered = np.where(is_present, sample.X - column_means, 0)
    cross_products = np.abs(centered.T @ (observed - observed.mean(axis=0))).max(axis=1)
    associations = cross_products / np.linalg.norm(centered, axis=0).clip(MIN_NORM)
    return sorted(np.argsort(-associations, kind="stable")[:MAX_PERMUTED_PREDICTORS].tolist())


def _build_grid(cohort: Cohort, column_index: int) -> list[float]:
    """Return the values at which the partial dependence on one column is evaluated."""
    values = cohort.X[:, column_index]
    if column_index in cohort.schema.category_indices:
        return [float(code) for code in find_common_levels(values, cohort.patients)]
    if len(np.unique(values)) <= GRID_POINT_COUNT:
        return sorted(find_common_values(values, cohort.patients))
    low, high = np.nanquantile(values, GRID_QUANTILES)
    return np.unique(round_to_scale(np.linspace(low, high, GRID_POINT_COUNT), high - low)).tolist()


def _predict_with_replacements(
    predict_scores: ScoreFunction,
    cohort: Cohort,
    replacements: Iterable[tuple[int, float | np.ndarray]],
) -> np.ndarray:
    """Predict `cohort` once for each `(column_index, values)`, with that column replaced.

    The result has shape (n_replacements, n_rows, n_scores). A pipeline has a high overhead per
    call, so the modified copies are predicted in batches.
    """
    row_count, column_count = cohort.X.shape
    batch_size = max(1, MAX_BATCH_CELLS // cohort.X.size)
    batch_scores = []
    for batch in batched(replacements, batch_size, strict=False):
        copies = np.tile(cohort.X, (len(batch), 1, 1))
        for copy, (column_index, values) in zip(copies, batch, strict=True):
            copy[:, column_index] = values
        X = copies.reshape(-1, column_count)
        scores = predict_scores(X)
        batch_scores.append(scores.reshape(len(batch), row_count, -1))
    return np.concatenate(batch_scores)
