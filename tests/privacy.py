"""Detection of training rows that are stored in a fitted model, whether or not they are scaled."""

import io
import pickle

import numpy as np
from scipy.spatial import KDTree
from sklearn.pipeline import Pipeline

# The distance, in column standard deviations, within which two values match. It allows for float32.
TOLERANCE = 1e-4
# A column with fewer distinct values can be an affine function of model parameters by chance.
MIN_DISTINCT_VALUE_COUNT = 10


def find_memorized_rows(artifact, X, pipeline=None):
    """Return the sorted indices of the rows of `X` that can be recovered from `artifact`.

    `artifact` is any picklable object, such as a fitted pipeline or a parsed model.json. `X` is the
    training matrix, and `pipeline` is the fitted pipeline, by default `artifact` if it is one.
    A row is memorized if an array or list in `artifact` contains either

    - that row of `X`, or of the output of any of the pipeline's steps, at any index; or
    - an affine function of one of those matrices' columns, in row order.
    """
    if pipeline is None and isinstance(artifact, Pipeline):
        pipeline = artifact
    representations = [X]
    if pipeline is not None:
        for _, step in pipeline.steps[:-1]:
            representations.append(step.transform(representations[-1]))

    row_indices = set()
    for array in _collect_matrices(artifact):
        for stored in (array, array.T):
            for matrix in representations:
                row_indices.update(_find_matching_rows(stored, matrix))
                if _contains_affine_column(stored, matrix):
                    return list(range(len(X)))
    return sorted(row_indices)


def _collect_matrices(artifact):
    """Return each numeric array or list in the pickled state of `artifact`, as a matrix."""
    matrices = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray | list | tuple) and (array := _to_array(value)).size:
                matrices.append(array.reshape(-1, array.shape[-1]))

    Collector(io.BytesIO()).dump(artifact)
    return matrices


def _to_array(value):
    """Return `value` as floats, with NaN for None, or an empty array if it is not numeric."""
    try:
        return np.atleast_1d(np.asarray(value, dtype=float))
    except TypeError, ValueError, KeyError, OverflowError:
        return np.empty(0)


def _find_matching_rows(stored, matrix):
    """Return the indices of the rows of `matrix` that are equal to a row of `stored`."""
    if stored.shape[1] != matrix.shape[1]:
        return []
    scales = np.nan_to_num(matrix).std(axis=0)
    scales[scales == 0] = 1
    finite_stored = np.nan_to_num(stored, posinf=0, neginf=0)
    distances, _ = KDTree(finite_stored / scales).query(np.nan_to_num(matrix) / scales, p=np.inf)
    return np.flatnonzero(distances < TOLERANCE).tolist()


def _contains_affine_column(stored, matrix):
    """Return whether a column of `stored` starts with an affine function of one of `matrix`."""
    if len(stored) < len(matrix):
        return False
    for column in matrix.T:
        is_observed = ~np.isnan(column)
        values = column[is_observed]
        if len(np.unique(values)) < MIN_DISTINCT_VALUE_COUNT:
            continue
        candidates = stored[: len(matrix)][is_observed]
        candidates = candidates[:, np.isfinite(candidates).all(axis=0)]
        candidates = candidates[:, np.ptp(candidates, axis=0) > 0]
        correlations = _standardize(values) @ _standardize(candidates) / len(values)
        if (np.abs(correlations) > 1 - TOLERANCE**2).any():
            return True
    return False


def _standardize(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)
