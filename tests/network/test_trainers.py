"""Each trainer against explicitly derived steps or SciPy, and the stopping criteria."""

from functools import partial
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

from riskflock.network import Network, Objective, Penalty, Squared, StoppingCriteria, train_networks
from riskflock.network.conjugate_gradient import iter_conjugate_gradient_epochs
from riskflock.network.descent import (
    iter_adam_epochs,
    iter_gradient_descent_epochs,
    iter_stochastic_descent_epochs,
)
from riskflock.network.levenberg_marquardt import iter_levenberg_marquardt_epochs
from riskflock.network.objective import OptimizerState

TRAINERS = {
    "gd": partial(iter_gradient_descent_epochs, learning_rate=0.1, momentum=0.9),
    "adam": partial(iter_adam_epochs, learning_rate=0.02),
    "sgd": lambda *arguments: iter_stochastic_descent_epochs(*arguments, 0.01, make_rng()),
    "lm": iter_levenberg_marquardt_epochs,
    "scg": iter_conjugate_gradient_epochs,
}


def make_rng():
    return np.random.default_rng(0)


def fit_line(trainer, n_epochs, alpha=0.0, **arguments):
    """Fit y = w x + b to (1, 2) and (2, 3), and return (w, b) after each epoch.

    Training starts at (0, 0), where the loss is 6.5 and its gradient is (-8, -5).
    """
    network = Network((1, 1))
    inputs = np.array([[1.0], [2.0]])
    targets = np.array([[2.0], [3.0]])
    penalty = Penalty(alpha)
    objective = Objective(network, Squared(), inputs, targets, penalty=penalty, dtype=float)
    epochs = trainer(objective, np.zeros((1, 2)), **arguments)
    return np.array([state.weights[0] for state in islice(epochs, 1, n_epochs + 1)])


def make_regression_data(rng):
    inputs = rng.standard_normal((60, 2))
    return inputs, np.tanh(inputs[:, :1] - inputs[:, 1:]) + rng.normal(0, 0.1, (60, 1))


def make_regression_problem(
    n_networks=1, training_weights=None, validation_weights=None, target_offsets=0
):
    """Return the objective and the initial weights of a 2-3-1 network on 60 noisy rows."""
    rng = make_rng()
    network = Network((2, 3, 1))
    inputs, targets = make_regression_data(rng)
    targets += target_offsets
    penalty = Penalty(alpha=0.01)
    objective = Objective(
        network, Squared(), inputs, targets, training_weights, validation_weights, penalty, float
    )
    return objective, rng.uniform(-0.5, 0.5, (n_networks, network.n_weights))


def test_gradient_descent_momentum_averages_the_steps():
    # At (0.4, 0.25) the residuals are -1.35 and -1.95, so the gradient is (-5.25, -3.3).
    expected = [[0.4, 0.25], [0.4 + 0.2 + 0.2625, 0.25 + 0.125 + 0.165]]
    actual = fit_line(iter_gradient_descent_epochs, 2, learning_rate=0.1, momentum=0.5)
    assert_allclose(actual, expected)


def test_adam_uses_bias_corrected_moments():
    first_gradient = np.array([-8, -5])
    second_gradient = np.array([-7.2, -4.5])  # At (0.1, 0.1).
    first_moment = (0.09 * first_gradient + 0.1 * second_gradient) / (1 - 0.9**2)
    second_moment = (0.0099 * first_gradient**2 + 0.01 * second_gradient**2) / (1 - 0.99**2)
    expected = [[0.1, 0.1], 0.1 - 0.1 * first_moment / np.sqrt(second_moment)]
    assert_allclose(fit_line(iter_adam_epochs, 2, learning_rate=0.1), expected)


def test_stochastic_descent_decays_weights_but_not_biases():
    assert make_rng().permutation(2).tolist() == [0, 1]
    # Row 0 has residual -2, giving (0.4, 0.4). Row 1 has residual -1.8 and decay 0.5 * 0.4.
    expected = [[0.4 + 0.1 * (7.2 - 0.2), 0.4 + 0.1 * 3.6]]
    actual = fit_line(
        iter_stochastic_descent_epochs, 1, alpha=0.5, learning_rate=0.1, rng=make_rng()
    )
    assert_allclose(actual, expected)


def test_levenberg_marquardt_follows_the_matlab_damping_schedule():
    jacobian = np.array([[1, 1], [2, 1]])
    targets = np.array([2, 3])
    weights = np.zeros(2)
    expected = []
    for damping in (1e-3, 1e-4):
        system = jacobian.T @ jacobian + damping * np.eye(2)
        weights = weights + np.linalg.solve(system, jacobian.T @ (targets - jacobian @ weights))
        expected.append(weights)
    assert_allclose(fit_line(iter_levenberg_marquardt_epochs, 2), expected, rtol=1e-10)


def test_conjugate_gradient_minimizes_a_quadratic_in_n_weights_steps():
    direction = np.array([8, 5])
    hessian = np.array([[5, 3], [3, 2]])
    exact_step_size = (direction @ direction) / (direction @ hessian @ direction)
    expected = [exact_step_size * direction, [1, 1]]
    assert_allclose(fit_line(iter_conjugate_gradient_epochs, 2), expected, rtol=1e-4)


@pytest.mark.parametrize("solver", TRAINERS)
def test_trainer_converges_to_the_same_minimum_as_scipy(solver):
    objective, initial_weights = make_regression_problem()
    inputs, targets = make_regression_data(make_rng())

    def compute_residuals(vector):
        hidden_layer = vector[:9].reshape(3, 3)
        output_layer = vector[9:]
        activations = np.tanh(inputs @ hidden_layer[:, :2].T + hidden_layer[:, 2])
        outputs = activations @ output_layer[:3] + output_layer[3]
        penalty_residuals = np.sqrt(0.005) * np.r_[hidden_layer[:, :2].ravel(), output_layer[:3]]
        return np.r_[(outputs - targets[:, 0]) / np.sqrt(60), penalty_residuals]

    max_iter = {"gd": 3000, "adam": 2000}.get(solver, 300)
    criteria = StoppingCriteria(max_iter, min_gradient=1e-7)
    result = train_networks(TRAINERS[solver](objective, initial_weights), criteria)

    assert result.score == pytest.approx(np.sum(compute_residuals(result.weights[0]) ** 2))
    min_loss = 2 * least_squares(compute_residuals, result.weights[0]).cost
    relative_suboptimality = (result.score - min_loss) / (result.loss_curve[0] - min_loss)
    assert relative_suboptimality < (1e-8 if solver in ("lm", "scg") else 0.02)


@pytest.mark.parametrize("solver", TRAINERS)
def test_weights_are_independent_of_validation_rows_and_of_other_networks(solver):
    validation_weights = np.array([np.arange(60) < 20, np.arange(60) >= 40], float)

    def train_five_epochs(target_offsets):
        problem = make_regression_problem(
            2, 1 - validation_weights, validation_weights, target_offsets
        )
        *_, last_state = islice(TRAINERS[solver](*problem), 6)
        return last_state.weights

    original = train_five_epochs(0)
    perturbed = train_five_epochs(5 * validation_weights[0, :, None])

    assert_array_equal(perturbed[0], original[0])
    assert not np.allclose(perturbed[1], original[1])


@pytest.mark.parametrize(
    ("losses", "validation_losses", "criteria", "expected_reason", "expected_epoch"),
    [
        ([5, 4, 3, 2], [0] * 4, {"max_iter": 2}, "max_iter", 2),
        ([5, 4, 3, 2], [0] * 4, {"goal": 4}, "goal", 1),
        ([5, 4, 3, 2], [0] * 4, {"min_gradient": 3.5}, "min_gradient", 2),
        ([5, 4, 3, 2, 1], [9, 7, 8, 7.5, 1], {"n_iter_no_change": 2}, "validation", 1),
        ([5, 4, 3, 2], [9, 8.9, 8.8, 1], {"n_iter_no_change": 2, "tol": 0.5}, "validation", 2),
        ([5, 4, np.nan, 1], [0] * 4, {}, "diverged", 1),
        ([5, 4, 1e9, 1], [0] * 4, {}, "diverged", 1),
        ([5, 4], [0] * 2, {}, "stalled", 1),
    ],
)
def test_result_has_the_stop_reason_and_the_weights_of_the_best_epoch(
    losses, validation_losses, criteria, expected_reason, expected_epoch
):
    states = (
        OptimizerState(
            weights=np.array([[epoch]]),
            loss=np.array([loss]),
            validation_loss=np.array([validation_loss]),
            gradient=np.array([[loss]]),
        )
        for epoch, (loss, validation_loss) in enumerate(zip(losses, validation_losses, strict=True))
    )
    result = train_networks(states, StoppingCriteria(**criteria))
    assert result.stop_reason == expected_reason
    assert result.weights.item() == expected_epoch
