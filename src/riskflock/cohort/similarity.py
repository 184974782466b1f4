"""Detection of a patient's rows that are similar rather than equal, such as repeated measures."""

import numpy as np
lazy from scipy.cluster.hierarchy import DisjointSet

from riskflock.cohort.concordance import (
    MIN_DERIVED_FRACTION,
    compare_distances,
    compute_min_z_score,
    compute_normal_scores,
    count_repeated_values,
    predict_linearly,
)

MAX_COLUMNS = 96
MIN_ROWS = 60

SERIAL_SAMPLE_ROWS = 1500
CONTROL_LAGS = (7, 11, 17)
MIN_SERIAL_REDUCTION = 0.2
# In a wider table, two columns may drift with the batch in which rows were entered.
MAX_NARROW_COLUMNS = 8

MAX_REFERENCE_ROWS = 4000
# In a longer shuffled table, the reference rows rarely include two of one patient.
MAX_SHUFFLED_ROWS = 50_000
QUERY_ROWS = 600
MIN_ROWS_PER_INPUT = 10
# The control neighbors start at this fraction of the rows, within these ranks, beyond most
# patients' own rows.
CONTROL_RANK_FRACTION = 0.025
CONTROL_RANK_RANGE = (6, 16)
CONTROL_COUNT = 8
MIN_NEIGHBOR_CORRELATION = 0.08
# Under a real effect, the controls have more than this fraction of the nearest one's correlation.
MAX_CONTROL_SHARE = 0.4
# Weaker evidence in the targets is not worth a search for the columns that patients keep.
MIN_SUGGESTIVE_Z_SCORE = 1.5
MIN_NEIGHBOR_Z_SCORE = 4.5
MIN_STABLE_COLUMNS = 3
MAX_COLUMN_FOLDS = 12
MAX_SELECTION_ROWS = 2000
SELECTION_ROUNDS = 2
# A stable column has this fraction of the mean z-score of the `MIN_STABLE_COLUMNS` most stable.
STABLE_Z_FRACTION = 0.3
TIE_BREAKING_NOISE = 0.01
LINKED_NEIGHBOR_COUNT = 10
MAX_LINK_RATIO = 0.85
MAX_LINKED_ROWS = 20
DISTANCES_PER_CHUNK = 2_000_000


def select_informative_columns(matrix: np.ndarray) -> np.ndarray:
    """Return the indices of at most `MAX_COLUMNS` columns in which to look for repeated patients.

    They are those with most repeated values, and those that change least between adjacent rows.
    """
    if matrix.shape[1] <= MAX_COLUMNS:
        return np.arange(matrix.shape[1])
    sample = matrix[:SERIAL_SAMPLE_ROWS]
    lag = min(CONTROL_LAGS[-1], len(sample) - 1)
    excess_agreement = (sample[1:] == sample[:-1]).mean(axis=0)
    excess_agreement -= (sample[lag:] == sample[:-lag]).mean(axis=0)
    rankings = (
        np.argsort(-criterion, kind="stable")[: MAX_COLUMNS // 2]
        for criterion in (count_repeated_values(sample), excess_agreement)
    )
    return np.union1d(*rankings)


def has_similar_rows(matrix: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether rows come in small sets that are alike in `matrix` and in a target."""
    if len(matrix) < MIN_ROWS:
        return False
    if len(_find_serial_columns(matrix, targets)):
        return True
    return len(matrix) <= MAX_SHUFFLED_ROWS and _has_near_copies(matrix, targets)


def group_similar_rows(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return equal codes for similar rows. A group may hold several patients."""
    if len(matrix) < MIN_ROWS:
        return np.arange(len(matrix))
    serial_indices = _find_serial_columns(matrix, targets)
    if len(serial_indices):
        scores = compute_normal_scores(matrix[:, serial_indices])
        lag = CONTROL_LAGS[-1]
        max_distance = np.median(np.linalg.norm(scores[lag:] - scores[:-lag], axis=1))
        is_boundary = np.linalg.norm(np.diff(scores, axis=0), axis=1) > max_distance
        return np.append(0, is_boundary.cumsum())

    points = _select_stable_columns(_compute_points(matrix), compute_normal_scores(targets))[0]
    distances, neighbors = _find_neighbors(points, points, LINKED_NEIGHBOR_COUNT + 1)
    row_indices, ranks = np.nonzero(distances <= MAX_LINK_RATIO * distances[:, -1:])
    groups = DisjointSet(range(len(points)))
    for edge in np.argsort(distances[row_indices, ranks], kind="stable"):
        first = int(row_indices[edge])
        second = int(neighbors[first, ranks[edge]])
        if groups.subset_size(first) + groups.subset_size(second) <= MAX_LINKED_ROWS:
            groups.merge(first, second)
    return np.array([groups[index] for index in range(len(points))])


def _find_serial_columns(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the columns in which adjacent rows are alike, if they are so in a target too.

    The controls are a few rows apart, so that a sorted table or a slow trend is no evidence.
    """
    target_count = targets.shape[1]
    rows = slice(SERIAL_SAMPLE_ROWS)
    scores = compute_normal_scores(np.column_stack([targets[rows], matrix[rows]]))
    # Runs of one diagnosis are alike too, so compare only what the targets do not explain.
    scores[:, target_count:] -= predict_linearly(scores[:, :target_count], scores[:, target_count:])
    pair_count = len(scores) - CONTROL_LAGS[-1]
    adjacent_distances, *lagged_distances = (
        np.abs(scores[lag : lag + pair_count] - scores[:pair_count]) for lag in (1, *CONTROL_LAGS)
    )
    result = compare_distances(
        adjacent_distances, np.mean(lagged_distances, axis=0), np.arange(pair_count)
    )
    is_serial = (result.reduction >= MIN_SERIAL_REDUCTION) & (
        result.z_score >= compute_min_z_score(1)
    )
    column_indices = np.flatnonzero(is_serial[target_count:])
    min_column_count = 2 if matrix.shape[1] <= MAX_NARROW_COLUMNS else MIN_STABLE_COLUMNS
    if is_serial[:target_count].any() and len(column_indices) >= min_column_count:
        return column_indices
    return column_indices[:0]


def _has_near_copies(matrix: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether a row's nearest neighbor resembles it far more than the next neighbors do.

    That must hold for a target and for several columns, none of which is used to find neighbors.
    A real effect varies smoothly, so a whole neighborhood shares it.
    """
    points = _compute_points(matrix[:MAX_REFERENCE_ROWS])
    scores = compute_normal_scores(targets[:MAX_REFERENCE_ROWS])
    z_scores = _compare_neighbors(points, scores)
    if points.shape[1] < MIN_STABLE_COLUMNS or z_scores.max() < MIN_SUGGESTIVE_Z_SCORE:
        return False
    stable_points, column_z_score = _select_stable_columns(points, scores)
    if column_z_score < MIN_NEIGHBOR_Z_SCORE:
        return False
    z_score = _compare_neighbors(stable_points, scores).max()
    return bool(z_score >= MIN_NEIGHBOR_Z_SCORE)


def _select_stable_columns(
    points: np.ndarray, target_scores: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the columns that nearest neighbors in the other columns share, and their evidence.

    The evidence is the mean z-score of the `MIN_STABLE_COLUMNS` best. The other columns vary
    between a patient's visits, and so hide how near those rows are.
    """
    evidence = 0.0
    for _ in range(SELECTION_ROUNDS):
        sample = points[:MAX_SELECTION_ROWS]
        column_count = points.shape[1]
        if column_count < MIN_STABLE_COLUMNS:
            break
        z_scores = np.zeros(column_count)
        for fold in range(min(column_count, MAX_COLUMN_FOLDS)):
            mask = np.arange(column_count) % MAX_COLUMN_FOLDS == fold
            # The patients of one diagnosis share many columns too, so the targets are covariates.
            z_scores[mask] = _compare_neighbors(
                sample[:, ~mask], sample[:, mask], target_scores[: len(sample)]
            )
        top_z_score = float(np.sort(z_scores)[-MIN_STABLE_COLUMNS:].mean())
        evidence = max(evidence, top_z_score)
        stable_mask = z_scores >= STABLE_Z_FRACTION * top_z_score
        if not MIN_STABLE_COLUMNS <= stable_mask.sum() < column_count:
            break
        points = points[:, stable_mask]
    return points, evidence


def _compare_neighbors(
    points: np.ndarray, scores: np.ndarray, *covariates: np.ndarray
) -> np.ndarray:
    """Return z-scores of how much better nearest neighbors share `scores` than controls do.

    Linear effects of `points` and `covariates` are removed first. A z-score is at most 0 if the
    nearest neighbors' advantage is small, or if the controls have much of it too.
    """
    relevance = np.abs(points.T @ scores).max(axis=1)
    input_indices = np.argsort(-relevance)[: len(points) // MIN_ROWS_PER_INPUT]
    inputs = np.column_stack([points[:, input_indices], *covariates]).astype(float)
    residuals = scores - predict_linearly(inputs, scores)
    # The residuals of a derived column stay small, and so are no evidence.
    residuals /= np.maximum(residuals.std(axis=0), np.sqrt(1 - MIN_DERIVED_FRACTION))

    query_rows = np.random.default_rng(0).permutation(len(points))[:QUERY_ROWS]
    control_rank = int(np.clip(CONTROL_RANK_FRACTION * len(points), *CONTROL_RANK_RANGE))
    neighbors = _find_neighbors(points[query_rows], points, control_rank + CONTROL_COUNT)[1]
    products = residuals[neighbors] * residuals[query_rows, None]
    result = compare_distances(
        -products[:, 1],
        -products[:, control_rank:].mean(axis=1),
        np.minimum(query_rows, neighbors[:, 1]),  # mutual neighbors are one pair
    )
    nearest_correlation = -result.paired_distance
    is_abrupt = result.reduction >= np.maximum(
        MIN_NEIGHBOR_CORRELATION, (1 - MAX_CONTROL_SHARE) * nearest_correlation
    )
    return np.where(is_abrupt, result.z_score, result.z_score.clip(max=0))


def _compute_points(matrix: np.ndarray) -> np.ndarray:
    """Return the normal scores, with noise so that the order of the rows breaks no tie."""
    scores = compute_normal_scores(matrix).astype(np.float32)
    noise = np.random.default_rng(0).standard_normal(scores.shape, np.float32)
    return scores + np.float32(TIE_BREAKING_NOISE) * noise


def _find_neighbors(
    queries: np.ndarray, points: np.ndarray, neighbor_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of the nearest `points`, each with a row for each query."""
    squared_norms = np.square(points).sum(axis=1)
    chunk_count = 1 + len(queries) * len(points) // DISTANCES_PER_CHUNK
    all_distances = []
    all_indices = []
    for chunk in np.array_split(queries, chunk_count):
        ranking = squared_norms - 2 * chunk @ points.T
        indices = np.argpartition(ranking, neighbor_count - 1, axis=1)[:, :neighbor_count]
        distances = np.linalg.norm(points[indices] - chunk[:, None], axis=2)
        order = np.argsort(distances, axis=1)
        all_distances.append(np.take_along_axis(distances, order, axis=1))
        all_indices.append(np.take_along_axis(indices, order, axis=1))
    return np.concatenate(all_distances), np.concatenate(all_indices)
