"""The compiled loops that bin features, grow one tree and apply trees. This imports Numba.

A tree is four arrays with one entry for each node: `features` (`LEAF` for a leaf), `thresholds`,
`left_children` and `values`. A value up to the threshold goes left. The right child follows the
left one, and both follow their parent.
"""

import math

import numpy as np

from riskflock.utils.compilation import compile_function, compile_subroutine

type TreeArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

LEAF = -1
# The columns of a row's statistics, and of their sums. There is one residual for each output.
COUNT = 0
HESSIAN = 1
RESIDUALS = 2
MIN_HESSIAN = 1e-3  # of a leaf; it keeps an unpenalised Newton step finite
# Smaller relative differences are rounding errors.
MIN_RELATIVE_GAP = 1e-12
MIN_RELATIVE_GAIN = 1e-10
MIN_GAP = 1e-290


@compile_subroutine
def _choose_cut(low: float, high: float) -> float:
    """Return a round number in the middle half of the interval from `low` to `high`.

    It is not a training value, and unlike the midpoint it does not depend on their last digits.
    """
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    return np.rint((low + high) / 2 / step) * step


@compile_function
def compute_cuts(sorted_columns: np.ndarray, max_bins: int) -> np.ndarray:
    """Return each feature's cut points, shape (n_features, max_bins - 1), padded with infinity.

    `sorted_columns` has shape (n_features, n_rows). A feature with at most `max_bins` distinct
    values gets a bin for each. Otherwise, each bin takes an equal share of the remaining rows.
    """
    feature_count, row_count = sorted_columns.shape
    cuts = np.full((feature_count, max_bins - 1), np.inf)
    boundaries = np.empty(row_count + 1, np.int64)  # the first index of each new value
    for feature in range(feature_count):
        values = sorted_columns[feature]
        boundary_count = 0
        for index in range(1, row_count):
            if values[index] - values[index - 1] > MIN_RELATIVE_GAP * abs(values[index]) + MIN_GAP:
                boundaries[boundary_count] = index
                boundary_count += 1
        boundaries[boundary_count] = row_count
        cut_count = 0
        bin_start = 0
        for rank in range(boundary_count):
            remaining_bins = max_bins - cut_count
            if remaining_bins == 1:
                break
            index = boundaries[rank]
            ideal_index = bin_start + (row_count - bin_start) / remaining_bins
            is_nearest = (index + boundaries[rank + 1]) / 2 >= ideal_index
            if is_nearest or boundary_count - rank < remaining_bins:
                cuts[feature, cut_count] = _choose_cut(values[index - 1], values[index])
                cut_count += 1
                bin_start = index
    return cuts


@compile_subroutine
def _compute_score(sums: np.ndarray, l2_penalty: float) -> float:
    """Return twice the loss reduction of a leaf's Newton step (Chen and Guestrin 2016, eq. 6)."""
    squared_norm = 0.0
    for column in range(RESIDUALS, len(sums)):
        squared_norm += sums[column] ** 2
    return squared_norm / (sums[HESSIAN] + l2_penalty)


@compile_subroutine
def _fill_histogram(
    histogram: np.ndarray, feature_bins: np.ndarray, rows: np.ndarray, statistics: np.ndarray
) -> tuple[int, int]:
    """Add the `statistics` of `rows` to their bins. Return the first and the last occupied bin."""
    first_bin = len(histogram)
    last_bin = 0
    for row in rows:
        bin_index = feature_bins[row]
        first_bin = min(first_bin, bin_index)
        last_bin = max(last_bin, bin_index)
        histogram[bin_index, COUNT] += 1
        histogram[bin_index, HESSIAN] += statistics[row, HESSIAN]
        histogram[bin_index, RESIDUALS] += statistics[row, RESIDUALS]
    for column in range(RESIDUALS + 1, statistics.shape[1]):
        for row in rows:
            histogram[feature_bins[row], column] += statistics[row, column]
    return first_bin, last_bin


@compile_subroutine
def _scan_histogram(
    histogram: np.ndarray,
    totals: np.ndarray,
    left_sums: np.ndarray,
    min_leaf_rows: int,
    l2_penalty: float,
) -> tuple[float, int]:
    """Return the best split's score and its last left bin, and reset `histogram` to zero.

    `totals` are the sums over all bins, and `left_sums` is a buffer of the same shape.
    """
    best_score = 0.0
    best_bin = 0
    previous_bin = 0
    for column in range(len(totals)):
        left_sums[column] = 0
    for bin_index in range(len(histogram)):
        if histogram[bin_index, COUNT] == 0:
            continue
        right_hessian = totals[HESSIAN] - left_sums[HESSIAN]
        if (
            min(left_sums[COUNT], totals[COUNT] - left_sums[COUNT]) >= min_leaf_rows
            and min(left_sums[HESSIAN], right_hessian) >= MIN_HESSIAN
        ):
            left_norm = 0.0
            right_norm = 0.0
            for column in range(RESIDUALS, len(totals)):
                left_norm += left_sums[column] ** 2
                right_norm += (totals[column] - left_sums[column]) ** 2
            score = left_norm / (left_sums[HESSIAN] + l2_penalty)
            score += right_norm / (right_hessian + l2_penalty)
            if score > best_score:
                best_score = score
                best_bin = (previous_bin + bin_index - 1) // 2  # the middle of any empty bins
        for column in range(len(totals)):
            left_sums[column] += histogram[bin_index, column]
            histogram[bin_index, column] = 0
        previous_bin = bin_index
    return best_score, best_bin


@compile_subroutine
def _partition_rows(
    rows: np.ndarray, feature_bins: np.ndarray, last_left_bin: int, buffer: np.ndarray
) -> int:
    """Move the rows of the left child to the front, keeping their order, and return their count."""
    left_count = 0
    right_count = 0
    for row in rows:
        is_left = int(feature_bins[row] <= last_left_bin)
        rows[left_count] = row
        buffer[right_count] = row
        left_count += is_left
        right_count += 1 - is_left
    for index in range(right_count):
        rows[left_count + index] = buffer[index]
    return left_count


@compile_subroutine
def _sum_statistics(totals: np.ndarray, rows: np.ndarray, statistics: np.ndarray) -> bool:
    """Set `totals` to the sums over `rows`, and return whether their Newton steps differ."""
    for column in range(len(totals)):
        total = 0.0
        for row in rows:
            total += statistics[row, column]
        totals[column] = total
    for row in rows:
        first = statistics[rows[0]]
        for column in range(RESIDUALS, len(totals)):
            if statistics[row, column] * first[HESSIAN] != first[column] * statistics[row, HESSIAN]:
                return True
    return False


@compile_subroutine
def _draw_feature(feature_order: np.ndarray, drawn_count: int) -> int:
    """Return a random feature from `feature_order[drawn_count:]`, and swap it to the front."""
    remaining_count = len(feature_order) - drawn_count
    index = drawn_count + int(np.random.random() * remaining_count)  # noqa: NPY002
    feature = feature_order[index]
    feature_order[index] = feature_order[drawn_count]
    feature_order[drawn_count] = feature
    return feature


@compile_function
def grow_tree(
    bins: np.ndarray,
    cuts: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
    hessians: np.ndarray,
    max_depth: int,
    min_leaf_rows: int,
    split_feature_count: int,
    l2_penalty: float,
    seed: int,
) -> TreeArrays:
    """Return the tree that greedily minimises a second-order approximation of a loss.

    With the targets as `residuals`, unit `hessians` and no penalty, this is CART with the squared
    error, or for class indicators with the Gini impurity.

    Parameters
    ----------
    bins : each row's bin under `cuts`, shape (n_features, n_rows).
    weights : how often each row was drawn, shape (n_rows,).
    residuals, hessians : the loss's negative gradient, shape (n_rows, n_outputs), and its second
        derivative, shape (n_rows,).
    min_leaf_rows : the minimum number of distinct drawn rows in a leaf.
    split_feature_count : the features drawn for a split. More are drawn while all are constant.
    """
    np.random.seed(seed)  # noqa: NPY002 (this is Numba's thread-local generator)
    feature_count, row_count = bins.shape
    output_count = residuals.shape[1]
    statistics = np.empty((row_count, RESIDUALS + output_count))
    rows = np.empty(row_count, np.uint32)
    drawn_row_count = 0
    for row in range(row_count):
        statistics[row, COUNT] = 1
        statistics[row, HESSIAN] = weights[row] * hessians[row]
        for output in range(output_count):
            statistics[row, RESIDUALS + output] = weights[row] * residuals[row, output]
        rows[drawn_row_count] = row
        drawn_row_count += int(weights[row] > 0)

    max_leaf_count = min(drawn_row_count // min_leaf_rows + 1, 1 << min(max_depth, 32))
    features = np.empty(2 * max_leaf_count, np.int32)
    left_children = np.empty(2 * max_leaf_count, np.int32)
    thresholds = np.zeros(2 * max_leaf_count)
    values = np.zeros((2 * max_leaf_count, output_count))
    # A node's rows are rows[starts[node] : stops[node]].
    starts = np.zeros(2 * max_leaf_count, np.int64)
    stops = np.zeros(2 * max_leaf_count, np.int64)
    depths = np.zeros(2 * max_leaf_count, np.int64)
    histogram = np.zeros((cuts.shape[1] + 1, statistics.shape[1]))
    totals = np.empty(statistics.shape[1])
    left_sums = np.empty(statistics.shape[1])
    row_buffer = np.empty(row_count, np.uint32)
    feature_order = np.arange(feature_count)

    stops[0] = drawn_row_count
    node_count = 1
    node = -1
    while node + 1 < node_count:
        node += 1
        node_rows = rows[starts[node] : stops[node]]
        is_impure = _sum_statistics(totals, node_rows, statistics)
        features[node] = LEAF
        left_children[node] = LEAF
        if len(node_rows) < min_leaf_rows:  # only a root can have so few; its values stay 0
            continue
        denominator = max(totals[HESSIAN] + l2_penalty, MIN_HESSIAN)
        for output in range(output_count):
            values[node, output] = totals[RESIDUALS + output] / denominator
        if not is_impure or depths[node] == max_depth or len(node_rows) < 2 * min_leaf_rows:
            continue

        best_score = _compute_score(totals, l2_penalty) * (1 + MIN_RELATIVE_GAIN)
        best_bin = 0
        has_varying_feature = False
        for drawn_count in range(feature_count):
            if drawn_count >= split_feature_count and has_varying_feature:
                break
            feature = _draw_feature(feature_order, drawn_count)
            first_bin, last_bin = _fill_histogram(histogram, bins[feature], node_rows, statistics)
            has_varying_feature |= first_bin < last_bin
            score, bin_offset = _scan_histogram(
                histogram[first_bin : last_bin + 1], totals, left_sums, min_leaf_rows, l2_penalty
            )
            if score > best_score:
                best_score = score
                best_bin = first_bin + bin_offset
                features[node] = feature
        if features[node] == LEAF:
            continue

        left_count = _partition_rows(node_rows, bins[features[node]], best_bin, row_buffer)
        thresholds[node] = cuts[features[node], best_bin]
        left_children[node] = node_count
        starts[node_count] = starts[node]
        stops[node_count] = starts[node] + left_count
        starts[node_count + 1] = stops[node_count]
        stops[node_count + 1] = stops[node]
        depths[node_count] = depths[node] + 1
        depths[node_count + 1] = depths[node] + 1
        node_count += 2
    return (
        features[:node_count],
        thresholds[:node_count],
        left_children[:node_count],
        values[:node_count],
    )


@compile_function
def add_leaf_values(
    scores: np.ndarray,
    first_output: int,
    X: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    left_children: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add one tree's values for the rows of `X` to the columns of `scores` from `first_output`."""
    for row in range(len(X)):
        node = 0
        while features[node] != LEAF:
            node = left_children[node] + int(X[row, features[node]] > thresholds[node])
        for output in range(values.shape[1]):
            scores[row, first_output + output] += values[node, output]
