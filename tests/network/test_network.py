"""The tiled kernel against a reference network, and its derivatives against finite differences."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import expit, log_softmax

from riskflock.network import (
    Bernoulli,
    Head,
    Network,
    Objective,
    Penalty,
    Softmax,
    Squared,
    compute_net_outputs,
)

REFERENCE_ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": expit,
    "relu": lambda z: z * (z > 0),
    "identity": lambda z: z,
}


class HeadCase(NamedTuple):
    """A head, with a reference implementation from net outputs and targets to per-row losses."""

    head: Head
    n_outputs: int
    compute_row_losses: Callable[[np.ndarray, np.ndarray], np.ndarray]


HEAD_CASES = {
    "binary": HeadCase(Bernoulli(), 1, lambda z, y: (np.logaddexp(0, z) - y * z).mean(axis=1)),
    "multilabel": HeadCase(Bernoulli(), 3, lambda z, y: (np.logaddexp(0, z) - y * z).mean(axis=1)),
    "multiclass": HeadCase(Softmax(), 3, lambda z, y: -(y * log_softmax(z, axis=1)).sum(axis=1)),
    "linear": HeadCase(Squared(), 2, lambda z, y: ((z - y) ** 2).mean(axis=1)),
    "sigmoid": HeadCase(Squared("logistic"), 1, lambda z, y: ((expit(z) - y) ** 2).mean(axis=1)),
}


def split_weights(network, vector):
    """Return the (weights, biases) of each layer of one flat `vector`."""
    layers = []
    start = 0
    for fan_in, fan_out in pairwise(network.sizes):
        matrix = vector[start : start + fan_out * (fan_in + 1)].reshape(fan_out, fan_in + 1)
        start += matrix.size
        layers.append((matrix[:, :-1], matrix[:, -1]))
    return layers


def compute_reference_outputs(network, vector, inputs):
    """Return the net outputs of one flat `vector` without tiling, shape (n_rows, n_outputs)."""
    activations = inputs
    for weights, biases in split_weights(network, vector):
        net_outputs = activations @ weights.T + biases
        activations = REFERENCE_ACTIVATIONS[network.activation](net_outputs)
    return net_outputs


def compute_reference_losses(case, network, stack, inputs, targets, sample_weights=None):
    """Return the unpenalized mean loss of each network in `stack`."""
    outputs = [compute_reference_outputs(network, vector, inputs) for vector in stack]
    row_losses = [case.compute_row_losses(net_outputs, targets) for net_outputs in outputs]
    return np.average(row_losses, axis=1, weights=sample_weights)


def make_problem(
    case, hidden_sizes=(4, 3), activation="tanh", n_rows=23, n_networks=2, n_features=5, seed=0
):
    """Return a network with random inputs, targets and weights."""
    rng = np.random.default_rng(seed)
    network = Network((n_features, *hidden_sizes, case.n_outputs), activation)
    targets = np.eye(3)[rng.integers(3, size=n_rows), : case.n_outputs]
    weights = rng.uniform(-1, 1, (n_networks, network.n_weights)) * network.compute_glorot_limits()
    return network, rng.standard_normal((n_rows, n_features)), targets, weights


def test_weight_counts_match_the_papers():
    assert Network((5, 8, 2)).n_weights == 66
    assert Network((8, 50, 50, 1)).n_weights == 3051


@pytest.mark.parametrize("seed", range(25))
def test_float32_stack_matches_the_reference_for_random_shapes(seed):
    rng = np.random.default_rng(seed)
    case = list(HEAD_CASES.values())[seed % len(HEAD_CASES)]
    activation = list(REFERENCE_ACTIVATIONS)[seed % len(REFERENCE_ACTIVATIONS)]
    hidden_sizes = tuple(rng.integers(1, 70, rng.integers(0, 4)).tolist())
    n_rows = rng.choice([1, 17, 686, 2561, 6000])
    n_networks = rng.integers(1, 14)
    network, inputs, targets, weights = make_problem(
        case, hidden_sizes, activation, n_rows, n_networks, n_features=40, seed=seed
    )
    sample_weights = rng.uniform(0.1, 3, n_rows)
    objective = Objective(network, case.head, inputs, targets, sample_weights)

    expected = compute_reference_losses(case, network, weights, inputs, targets, sample_weights)
    assert_allclose(objective.compute_losses(weights), expected, rtol=5e-5)
    expected_outputs = [compute_reference_outputs(network, vector, inputs) for vector in weights]
    assert_allclose(compute_net_outputs(network, weights, inputs).mT, expected_outputs, atol=1e-12)


@pytest.mark.parametrize("case", HEAD_CASES.values(), ids=HEAD_CASES)
def test_loss_does_not_overflow_for_large_net_outputs(case):
    network, inputs, targets, weights = make_problem(case)
    weights *= 500
    objective = Objective(network, case.head, inputs, targets)
    expected = compute_reference_losses(case, network, weights, inputs, targets)
    assert_allclose(objective.compute_losses(weights), expected, rtol=1e-3)


@pytest.mark.parametrize("activation", REFERENCE_ACTIVATIONS)
@pytest.mark.parametrize("case", HEAD_CASES.values(), ids=HEAD_CASES)
def test_penalized_gradient_matches_finite_differences(case, activation):
    network, inputs, targets, weights = make_problem(case, activation=activation)
    training_weights, validation_weights = np.random.default_rng(1).random((2, 2, len(inputs)))
    penalty = Penalty(alpha=0.1, sparsity=2.0)
    objective = Objective(
        network, case.head, inputs, targets, training_weights, validation_weights, penalty, float
    )

    def compute_loss(sample_weights, vector):
        return compute_reference_losses(case, network, [vector], inputs, targets, sample_weights)[0]

    def compute_penalized_loss(sample_weights, vector):
        matrices = [matrix for matrix, _ in split_weights(network, vector)]
        lasso = (np.sqrt((matrices[0] ** 2).sum(axis=0) + 1e-3) - np.sqrt(1e-3)).sum()
        ridge = sum((matrix**2).sum() for matrix in matrices)
        return compute_loss(sample_weights, vector) + 0.05 * ridge + 0.2 * lasso

    state = objective.compute_loss_and_gradient(weights)

    for index, vector in enumerate(weights):
        compute_training_loss = partial(compute_penalized_loss, training_weights[index])
        expected_validation_loss = compute_loss(validation_weights[index], vector)
        expected_gradient = approx_fprime(vector, compute_training_loss)
        assert_allclose(state.loss[index], compute_training_loss(vector))
        assert_allclose(state.validation_loss[index], expected_validation_loss)
        assert_allclose(state.gradient[index], expected_gradient, atol=2e-6)


@pytest.mark.parametrize(("n_rows", "n_features"), [(3000, 90), (600, 2000)])
def test_loss_and_gradient_are_correct_across_tiles_and_blocks(n_rows, n_features):
    case = HEAD_CASES["binary"]
    network, inputs, targets, weights = make_problem(
        case, (50, 50), n_rows=n_rows, n_networks=3, n_features=n_features
    )
    objective = Objective(network, case.head, inputs, targets, dtype=float)
    expected_losses = compute_reference_losses(case, network, weights, inputs, targets)
    assert_allclose(objective.compute_losses(weights), expected_losses)

    direction = np.random.default_rng(1).standard_normal(weights.shape)
    step_size = 1e-6
    upper_losses = objective.compute_losses(weights + step_size * direction)
    lower_losses = objective.compute_losses(weights - step_size * direction)
    expected_derivatives = (upper_losses - lower_losses) / (2 * step_size)
    float32_objective = Objective(network, case.head, inputs, targets)
    gradient = float32_objective.compute_loss_and_gradient(weights).gradient
    assert_allclose(np.vecdot(gradient, direction), expected_derivatives, rtol=1e-3)


@pytest.mark.parametrize("activation", REFERENCE_ACTIVATIONS)
@pytest.mark.parametrize("case_name", ["linear", "sigmoid"])
def test_jacobian_matches_finite_differences(case_name, activation):
    case = HEAD_CASES[case_name]
    network, inputs, targets, weights = make_problem(case, activation=activation, n_rows=16)
    objective = Objective(network, case.head, inputs, targets, dtype=float)
    jacobian = np.hstack([buffer.copy() for buffer in objective.iter_jacobians(weights, 1)])

    def compute_residuals(vector):
        net_outputs = compute_reference_outputs(network, vector, inputs)
        outputs = REFERENCE_ACTIVATIONS[case.head.activation](net_outputs)
        return (outputs - targets).T.ravel() / np.sqrt(targets.size)

    assert_allclose(jacobian[:-1].T, approx_fprime(weights[1], compute_residuals), atol=1e-6)
    assert_allclose(jacobian[-1], compute_residuals(weights[1]))


def test_peak_memory_is_below_one_byte_per_network_and_row():
    network, inputs, targets, weights = make_problem(
        HEAD_CASES["binary"], (16,), n_rows=40_000, n_networks=200
    )
    objective = Objective(network, Bernoulli(), inputs, targets)
    objective.compute_losses(weights[:1])  # so that compilation is not counted
    tracemalloc.start()
    objective.compute_losses(weights)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < len(weights) * len(inputs)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_activation_is_accurate_over_its_whole_range(activation, dtype, tolerance):
    # With one row of input 0, the output weight's gradient of (0 + 1/2)^2 is the activation.
    biases = np.r_[np.linspace(-12, 12, 2001), -1e30, 1e30].astype(dtype)
    weights = np.zeros((len(biases), 4))
    weights[:, 1] = biases
    network = Network((1, 1, 1), activation)
    objective = Objective(network, Squared(), np.zeros((1, 1)), np.full((1, 1), -0.5), dtype=dtype)

    actual = objective.compute_loss_and_gradient(weights).gradient[:, 2]

    expected = REFERENCE_ACTIVATIONS[activation](biases.astype(float))
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", HEAD_CASES.values(), ids=HEAD_CASES)
def test_a_nan_weight_gives_a_nan_loss(case):
    network, inputs, targets, weights = make_problem(case)
    weights[0, 0] = np.nan
    losses = Objective(network, case.head, inputs, targets).compute_losses(weights)
    assert np.isnan(losses).tolist() == [True, False]


def test_a_wrong_shape_is_refused_before_the_kernel_reads_it():
    network, inputs, targets, weights = make_problem(HEAD_CASES["binary"])
    with pytest.raises(ValueError, match="`inputs` must have shape"):
        compute_net_outputs(network, weights, inputs[:, 1:])
    with pytest.raises(ValueError, match="`targets` must have shape"):
        Objective(network, Bernoulli(), inputs, targets[1:])
    with pytest.raises(ValueError, match="`weights` must have shape"):
        Objective(network, Bernoulli(), inputs, targets).compute_losses(weights[:, 1:])
