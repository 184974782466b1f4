"""Operations that compute an estimator's scores before its link function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from riskflock.inference.operations.arithmetic import compute_logistic
from riskflock.inference.operations.base import Operation


def _apply_tanh_in_place(values: np.ndarray) -> np.ndarray:
    """Overwrite `values` with `1 - 2 / (exp(2 * values) + 1)`, which is faster than np.tanh."""
    values *= 2
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += 1
    np.divide(-2, values, out=values)
    values += 1
    return values


ACTIVATION_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": _apply_tanh_in_place,
    "logistic": compute_logistic,
    "relu": lambda values: np.maximum(values, 0),
    "identity": np.asarray,
}


class Network(Operation, type_name="network"):
    """Feed-forward networks of one architecture.

    Parameters
    ----------
    activation : of the hidden layers; a key of `ACTIVATION_FUNCTIONS`.
    layers : for each layer, `weights` of shape (n_networks, n_outputs, n_inputs) and `biases` of
        shape (n_networks, n_outputs).
    """

    def __init__(self, activation: str, layers: Sequence[dict[str, Any]]) -> None:
        self.activate = ACTIVATION_FUNCTIONS[activation]
        self.layers = [
            (np.array(layer["weights"], float), np.array(layer["biases"], float)[..., None])
            for layer in layers
        ]

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mean of the networks' last layers."""
        values = matrix.T
        for depth, (weights, biases) in enumerate(self.layers):
            values = weights @ (self.activate(values) if depth else values)
            values += biases
        return values.mean(axis=0).T


class Trees(Operation, type_name="trees"):
    """Binary decision trees, in which a value up to the threshold goes left.

    Parameters
    ----------
    trees : for each tree, the `features`, `thresholds` and (left, right) `children` of its splits,
        and the `values` of its leaves, shape (n_leaves, n_outputs). A child is the index of a later
        split, or `-1 - i` for leaf i.
    single_precision : round the inputs to float32 before comparing them.
    """

    def __init__(self, trees: Sequence[dict[str, Any]], single_precision: bool) -> None:
        self.input_dtype = np.float32 if single_precision else np.float64
        roots = []
        all_children = []
        split_offset = 0
        leaf_offset = 0
        for tree in trees:
            children = np.array(tree["children"], np.intp).reshape(-1, 2)
            is_split = children >= 0
            if (is_split & (children <= np.arange(len(children))[:, None])).any():
                raise ValueError("a tree's child precedes its parent")
            roots.append(split_offset if len(children) else ~leaf_offset)
            all_children.append(np.where(is_split, children + split_offset, children - leaf_offset))
            split_offset += len(children)
            leaf_offset += len(tree["values"])
        self.roots = np.array(roots, np.intp)
        self.children = np.concatenate(all_children).ravel()
        self.features = np.concatenate([np.array(tree["features"], np.intp) for tree in trees])
        self.thresholds = np.concatenate([np.array(tree["thresholds"], float) for tree in trees])
        self.leaf_values = np.concatenate([np.array(tree["values"], float) for tree in trees])

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the sum over trees of each row's leaf values."""
        row_count, feature_count = matrix.shape
        cells = matrix.astype(self.input_dtype).astype(float).ravel()
        # There is one path for each tree and row. All advance by one level in each iteration.
        leaves = np.repeat(self.roots, row_count)
        paths = np.flatnonzero(leaves >= 0)
        nodes = leaves[paths]
        row_offsets = paths % row_count * feature_count
        while len(paths):
            values = cells.take(row_offsets + self.features.take(nodes))
            nodes = self.children.take(2 * nodes + (values > self.thresholds.take(nodes)))
            if nodes.min() < 0:
                leaves[paths] = nodes
                unfinished = np.flatnonzero(nodes >= 0)
                paths = paths.take(unfinished)
                nodes = nodes.take(unfinished)
                row_offsets = row_offsets.take(unfinished)
        tree_values = self.leaf_values.take(~leaves, axis=0)
        return tree_values.reshape(len(self.roots), row_count, -1).sum(axis=0)


class GaussianClasses(Operation, type_name="gaussian_classes"):
    """Gaussian naive Bayes. `means` and `variances` have shape (n_classes, n_inputs)."""

    def __init__(self, means: ArrayLike, variances: ArrayLike, priors: ArrayLike) -> None:
        self.means = np.array(means, float)
        self.variances = np.array(variances, float)
        log_normalizers = np.log(2 * np.pi * self.variances).sum(axis=1) / 2
        self.offsets = np.log(np.array(priors, float)) - log_normalizers

    def apply(self, matrix: np.ndarray) -> np.ndarray:
        """Return the joint log density of each row and class."""
        distances = (np.square(matrix[:, None] - self.means) / self.variances).sum(axis=2)
        return self.offsets - distances / 2
