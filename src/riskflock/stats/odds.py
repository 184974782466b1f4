"""Odds ratios with profile-likelihood intervals, from an unpenalized logistic regression."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri, expit

from riskflock.stats.newton import NewtonState, compute_log_likelihood, solve_newton

CRITICAL_CHI_SQUARE = chdtri(1, 0.05)
# A log odds ratio above this, per SD of the predictor, indicates separation.
SEPARATION_THRESHOLD = 50
MAX_NEWTON_STEPS = 200
MIN_STEP_SIZE = 1e-12
LOG_LIKELIHOOD_TOLERANCE = 1e-10
VARIANCE_OFFSET = 1e-12  # Keeps the information matrix nonzero under separation.
INITIAL_BRACKET_WIDTH = 0.5


@dataclass(frozen=True)
class OddsRatios:
    """A fitted logistic regression, in the original units of the columns.

    Attributes
    ----------
    intercept, coefficients : on the logit scale; `coefficients` has shape (n_columns,).
    limits : 95% intervals of the odds ratios, (n_columns, 2); 0 or infinity under separation.
    nagelkerke : Nagelkerke's R2.
    """

    intercept: float
    coefficients: np.ndarray
    limits: np.ndarray
    nagelkerke: float

    @property
    def ratios(self) -> np.ndarray:
        """The odds ratio per unit of each column, shape (n_columns,)."""
        with np.errstate(over="ignore"):
            return np.exp(self.coefficients)


def compute_odds_ratios(X: np.ndarray, y: np.ndarray, profile: bool = True) -> OddsRatios:
    """Regress the 0/1 outcome `y` on `X`, (n_rows, n_columns), which has no constant column.

    If `profile` is false, the intervals are Wald's, which are much faster and agree with the
    profile-likelihood intervals in a large table.
    """
    n_rows = len(y)
    mean = X.mean(axis=0)
    scale = X.std(axis=0)
    design = np.column_stack([np.ones(n_rows), (X - mean) / scale])
    coefficients, log_likelihood = fit_logistic(design, y, 0.0)
    _, null_log_likelihood = fit_logistic(design[:, :1], y, 0.0)
    if profile:
        limits = _compute_profile_limits(design, y, coefficients, log_likelihood)
    else:
        limits = _compute_wald_limits(design, coefficients)
    with np.errstate(over="ignore"):
        ratio_limits = np.exp(limits / scale[:, None])
    cox_snell_r2 = 1 - np.exp(2 * (null_log_likelihood - log_likelihood) / n_rows)
    return OddsRatios(
        intercept=coefficients[0] - coefficients[1:] @ (mean / scale),
        coefficients=coefficients[1:] / scale,
        limits=ratio_limits,
        nagelkerke=cox_snell_r2 / (1 - np.exp(2 * null_log_likelihood / n_rows)),
    )


def fit_logistic(
    design: np.ndarray, y: np.ndarray, offset: np.ndarray | float
) -> tuple[np.ndarray, float]:
    """Return the maximum-likelihood coefficients and the log-likelihood of the 0/1 outcome `y`.

    The logits are `design @ coefficients + offset`, and `design` has shape (n_rows, n_columns).
    Step halving keeps the fit finite under separation, where statsmodels' solver fails.
    """

    def compute_logits(coefficients: np.ndarray) -> np.ndarray:
        return design @ coefficients + offset

    initial_coefficients = np.zeros(design.shape[1])
    log_likelihood = compute_log_likelihood(y, compute_logits(initial_coefficients))

    def update_with_step_halving(state: NewtonState) -> tuple[np.ndarray, bool]:
        nonlocal log_likelihood
        previous_log_likelihood = log_likelihood
        information = _compute_information(design, state.variances)
        step = np.linalg.lstsq(information, design.T @ state.residuals)[0]
        while True:
            candidate = state.coefficients + step
            log_likelihood = compute_log_likelihood(y, compute_logits(candidate))
            gain = log_likelihood - previous_log_likelihood
            if gain < 0 and np.abs(step).max() > MIN_STEP_SIZE:
                step /= 2
            else:
                return candidate, gain < LOG_LIKELIHOOD_TOLERANCE

    coefficients = solve_newton(
        y, initial_coefficients, compute_logits, update_with_step_halving, MAX_NEWTON_STEPS
    )
    return coefficients, log_likelihood


def _compute_information(design: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return design.T * (variances + VARIANCE_OFFSET) @ design


def _compute_wald_limits(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the limits of each coefficient except the intercept, shape (n_columns, 2)."""
    risks = expit(design @ coefficients)
    covariance = np.linalg.pinv(_compute_information(design, risks * (1 - risks)))
    half_widths = np.sqrt(CRITICAL_CHI_SQUARE * covariance.diagonal())
    return np.column_stack([coefficients - half_widths, coefficients + half_widths])[1:]


def _compute_profile_limits(
    design: np.ndarray, y: np.ndarray, coefficients: np.ndarray, log_likelihood: float
) -> np.ndarray:
    """Return the limits of each coefficient except the intercept, shape (n_columns, 2)."""
    limits = [
        _find_profile_limit(design, y, column, coefficients[column], log_likelihood, direction)
        for column in range(1, design.shape[1])
        for direction in (-1, 1)
    ]
    return np.reshape(limits, (-1, 2))


def _find_profile_limit(
    design: np.ndarray,
    y: np.ndarray,
    column: int,
    estimate: float,
    max_log_likelihood: float,
    direction: int,
) -> float:
    """Return the lower (`direction` -1) or upper (1) limit of the coefficient of `column`."""
    other_columns = np.delete(design, column, axis=1)

    def compute_excess_deviance(coefficient: float) -> float:
        _, log_likelihood = fit_logistic(other_columns, y, coefficient * design[:, column])
        return 2 * (max_log_likelihood - log_likelihood) - CRITICAL_CHI_SQUARE

    if compute_excess_deviance(estimate) >= 0:  # The fit did not converge.
        return direction * np.inf
    inner_bound = estimate
    width = INITIAL_BRACKET_WIDTH
    while compute_excess_deviance(outer_bound := estimate + direction * width) < 0:
        if direction * outer_bound > SEPARATION_THRESHOLD:
            return direction * np.inf
        inner_bound = outer_bound
        width *= 2
    return brentq(compute_excess_deviance, inner_bound, outer_bound, xtol=1e-8)
