"""Gradient descent compared with scikit-learn's MLP, and Levenberg-Marquardt with SciPy's."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from cases import EXTRA_CASES, MAIN_CASES, format_case, make_dataset, measure_min_seconds
from commands import Tables
from scipy.optimize import least_squares
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from riskflock import BPClassifier
from riskflock.network import Network, Objective, Squared, StoppingCriteria, train_networks
from riskflock.network.levenberg_marquardt import iter_levenberg_marquardt_epochs

NOISE_SCALE = 0.1
INITIALIZATION_COUNT = 5
LEAST_SQUARES_CASES = [((5, 8, 1), 100), ((8, 16, 1), 686), ((8, 16, 1), 5_000)]


def compare_gradient_descent() -> Tables:
    """Yield both libraries' microseconds per epoch of full-batch descent with momentum."""
    rows = []
    for layer_sizes, row_count in MAIN_CASES + EXTRA_CASES:
        X, y = make_dataset(layer_sizes[0], row_count)
        X = X.astype(np.float32)
        epoch_count = 1000 if row_count < 10_000 else 200
        shared_parameters: dict[str, Any] = {
            "hidden_layer_sizes": layer_sizes[1:-1],
            "activation": "tanh",
            "learning_rate_init": 0.1,
            "momentum": 0.9,
            "max_iter": epoch_count,
            "alpha": 0,
            "early_stopping": False,
            "random_state": 0,
        }
        model = BPClassifier(**shared_parameters, solver="gd", swarm=None, n_networks=1)
        mlp = MLPClassifier(
            **shared_parameters,
            solver="sgd",
            batch_size=row_count,
            shuffle=False,
            nesterovs_momentum=False,
            n_iter_no_change=epoch_count,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = measure_min_seconds(partial(model.fit, X, y)) / model.n_iter_
            mlp_seconds = measure_min_seconds(partial(mlp.fit, X, y)) / mlp.n_iter_
        rows.append(
            {
                "Case": format_case(layer_sizes, row_count),
                "riskflock µs": f"{seconds * 1e6:,.0f}",
                "MLPClassifier µs": f"{mlp_seconds * 1e6:,.0f}",
                "Ratio": f"{mlp_seconds / seconds:.1f}x",
            }
        )
    yield "Gradient descent, per epoch", pd.DataFrame(rows)


def compare_levenberg_marquardt() -> Tables:
    """Yield both libraries' median time to fit the noisy outputs of a smaller network.

    Both start from the same weights, and stop when the mean squared error reaches the noise's.
    """
    rows = []
    for layer_sizes, row_count in LEAST_SQUARES_CASES:
        rng = np.random.default_rng(0)
        input_count = layer_sizes[0]
        teacher_width = layer_sizes[1] // 2
        X = rng.standard_normal((row_count, input_count))
        activations = np.tanh(X @ rng.normal(0, 0.5, (input_count, teacher_width)))
        noise = rng.normal(0, NOISE_SCALE, row_count)
        y = activations @ rng.standard_normal(teacher_width) + noise
        network = Network(layer_sizes)
        shape = (INITIALIZATION_COUNT, network.n_weights)
        initial_weights = rng.uniform(-1, 1, shape) * network.compute_glorot_limits()
        median_seconds = []
        for fit_to_target in (_fit_with_riskflock, _fit_with_scipy):
            fit = partial(fit_to_target, network, X, y, float(np.mean(noise**2)))
            durations = [measure_min_seconds(partial(fit, weights)) for weights in initial_weights]
            median_seconds.append(np.median(durations))
        seconds, scipy_seconds = median_seconds
        rows.append(
            {
                "Case": format_case(layer_sizes, row_count),
                "riskflock ms": f"{seconds * 1e3:,.1f}",
                "SciPy ms": f"{scipy_seconds * 1e3:,.1f}",
                "Ratio": f"{scipy_seconds / seconds:.1f}x",
            }
        )
    yield "Levenberg-Marquardt, to a given loss", pd.DataFrame(rows)


def _fit_with_riskflock(
    network: Network, X: np.ndarray, y: np.ndarray, target_loss: float, initial_weights: np.ndarray
) -> None:
    objective = Objective(network, Squared(), X, y[:, None], dtype=np.float64)
    epochs = iter_levenberg_marquardt_epochs(objective, initial_weights[None])
    if train_networks(epochs, StoppingCriteria(goal=target_loss)).stop_reason != "goal":
        raise RuntimeError(f"riskflock did not reach the target loss {target_loss:.4g}")


class _TargetLossReached(Exception):
    """Stops SciPy's solver, which has no option for a target loss."""


def _fit_with_scipy(
    network: Network, X: np.ndarray, y: np.ndarray, target_loss: float, initial_weights: np.ndarray
) -> None:
    design_matrix = np.column_stack([X, np.ones(len(X))])
    hidden_count = network.sizes[1]
    output_start = -hidden_count - 1

    def compute_activations(weights: np.ndarray) -> np.ndarray:
        return np.tanh(design_matrix @ weights[:output_start].reshape(hidden_count, -1).T)

    def compute_residuals(weights: np.ndarray) -> np.ndarray:
        residuals = compute_activations(weights) @ weights[output_start:-1] + weights[-1] - y
        if np.mean(residuals**2) <= target_loss:
            raise _TargetLossReached
        return residuals

    def compute_jacobian(weights: np.ndarray) -> np.ndarray:
        activations = compute_activations(weights)
        deltas = (1 - activations**2) * weights[output_start:-1]
        hidden_jacobian = (deltas[:, :, None] * design_matrix[:, None, :]).reshape(len(X), -1)
        return np.column_stack([hidden_jacobian, activations, np.ones(len(X))])

    with suppress(_TargetLossReached):
        least_squares(
            compute_residuals, initial_weights, compute_jacobian, method="lm", x_scale=1.0
        )
        raise RuntimeError(f"SciPy did not reach the target loss {target_loss:.4g}")
