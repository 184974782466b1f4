"""The operations of a fitted `BPClassifier` or `BPRegressor`, up to its output link."""

from itertools import pairwise
from typing import Any

from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import OperationSpec

# The value at which robust scaling starts to compress, in standard deviations.
SOFT_CLIP_KNEE = 2.0

_LINK_BY_HEAD = {"Bernoulli": "logistic", "Softmax": "softmax"}


def export_scaling(scaling: Any) -> list[OperationSpec]:
    """Return the operations that reproduce a network's input `scaling`."""
    operations = [build_spec("standardize", center=scaling.center, scale=scaling.scale)]
    if scaling.soft:
        operations.append(build_spec("soft_clip", knee=SOFT_CLIP_KNEE))
    return operations


def export_network(estimator: Any) -> list[OperationSpec]:
    """Return the operations from the inputs of `estimator` to its linked outputs."""
    layers = []
    start = 0
    for input_count, output_count in pairwise(estimator.network_.sizes):
        stop = start + output_count * (input_count + 1)
        matrices = estimator.weights_[:, start:stop].reshape(-1, output_count, input_count + 1)
        layers.append({"weights": matrices[..., :-1], "biases": matrices[..., -1]})
        start = stop
    link = _LINK_BY_HEAD.get(type(estimator.head_).__name__) or estimator.head_.activation
    return [
        *export_scaling(estimator.scaling_),
        build_spec("network", activation=estimator.network_.activation, layers=layers),
        build_spec("link", function=link),
    ]
