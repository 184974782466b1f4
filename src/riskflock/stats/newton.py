"""Newton's method for logistic regression, with a pluggable update rule.

The rules are step halving (`odds`), a clipped closed-form step for many weightings at once
(`calibration`), and a proximal step with an L1 penalty (`lasso`).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit


class NewtonState(NamedTuple):
    """The quadratic approximation of the log-likelihood at `coefficients`.

    For a design matrix X, the gradient is `X.T @ residuals` and the Fisher information is
    `X.T * variances @ X`. Both `residuals` and `variances` include the sample weights.
    """

    coefficients: np.ndarray
    logits: np.ndarray
    residuals: np.ndarray
    variances: np.ndarray


# Returns the next coefficients, and whether they have converged.
type UpdateRule = Callable[[NewtonState], tuple[np.ndarray, bool]]


def solve_newton(
    y: np.ndarray,
    initial_coefficients: np.ndarray,
    compute_logits: Callable[[np.ndarray], np.ndarray],
    update_rule: UpdateRule,
    max_steps: int,
    sample_weights: np.ndarray | float = 1.0,
    sigmoid: Callable[[np.ndarray], np.ndarray] = expit,
) -> np.ndarray:
    """Apply `update_rule` until it reports convergence or `max_steps`; return the coefficients.

    `compute_logits` maps coefficients to logits of shape (n_rows,), or (n_rows, n_fits) to solve
    several fits at once. The 0/1 outcome `y` and `sample_weights` must broadcast to that shape.
    """
    coefficients = initial_coefficients
    for _ in range(max_steps):
        logits = compute_logits(coefficients)
        risks = sigmoid(logits)
        state = NewtonState(
            coefficients=coefficients,
            logits=logits,
            residuals=sample_weights * (y - risks),
            variances=sample_weights * risks * (1 - risks),
        )
        coefficients, has_converged = update_rule(state)
        if has_converged:
            break
    return coefficients


def compute_log_likelihood(y: np.ndarray, logits: np.ndarray | float) -> float:
    """Return the Bernoulli log-likelihood of the 0/1 outcome `y`, shape (n_rows,), at `logits`."""
    return -np.logaddexp(0, (1 - 2 * y) * logits).sum()
