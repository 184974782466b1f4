"""LASSO logistic regression with glmnet's path, standardization and one-standard-error rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from warnings import catch_warnings

import numpy as np
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.linear_model import lasso_path

from riskflock.stats.newton import NewtonState, compute_log_likelihood, solve_newton

N_LAMBDAS = 100
# The ratio of the last lambda to the first, by whether columns outnumber rows.
MIN_LAMBDA_RATIO = 1e-4
WIDE_MIN_LAMBDA_RATIO = 0.01
MIN_FIRST_LAMBDA = 1e-12
RISK_EPSILON = 1e-5  # glmnet clips risks this far from 0 and 1.
SATURATION_FRACTION = 0.001  # glmnet ends its path at this fraction of the null deviance.
MAX_NEWTON_STEPS = 25
COEFFICIENT_TOLERANCE = 1e-4
ROUNDING_TOLERANCE = 1e-10


@dataclass(frozen=True)
class LassoPath:
    """The regularization path with its cross-validated deviance.

    Attributes
    ----------
    lambdas : the penalty strengths in decreasing order, shape (n_lambdas,).
    coefficients : shape (n_lambdas, 1 + n_columns), intercept first, in the columns' units.
    deviance, error : the mean deviance and its standard error (glmnet's cvm and cvsd).
    """

    lambdas: np.ndarray
    coefficients: np.ndarray
    deviance: np.ndarray
    error: np.ndarray

    @property
    def best(self) -> int:
        """The index of lambda.min."""
        return int(self.deviance.argmin())

    @property
    def one_se_index(self) -> int:
        """The index of lambda.1se: the largest lambda within one standard error of the minimum."""
        max_deviance = self.deviance[self.best] + self.error[self.best]
        return int(np.argmax(self.deviance <= max_deviance))


def fit_lasso_cv(
    X: np.ndarray, y: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]
) -> LassoPath:
    """Fit and cross-validate the path of the 0/1 outcome `y` on `X`, (n_rows, n_columns).

    `folds` holds (train, test) row indices. Every fold uses the lambdas of the whole table, and
    standardizes on its training rows.
    """
    lambdas = _compute_lambdas(X, y)
    deviances = []
    for train_rows, test_rows in folds:
        path = _fit_path(X[train_rows], y[train_rows], lambdas)
        logits = path[:, :1] + path[:, 1:] @ X[test_rows].T
        risks = expit(logits).clip(RISK_EPSILON, 1 - RISK_EPSILON)
        likelihoods = np.where(y[test_rows] == 1, risks, 1 - risks)
        deviances.append(-2 * np.log(likelihoods).mean(axis=1))
    fold_sizes = [len(test_rows) for _, test_rows in folds]
    mean_deviance = np.average(deviances, axis=0, weights=fold_sizes)
    variance = np.average((deviances - mean_deviance) ** 2, axis=0, weights=fold_sizes)
    standard_error = np.sqrt(variance / (len(folds) - 1))
    return LassoPath(lambdas, _fit_path(X, y, lambdas), mean_deviance, standard_error)


def _compute_lambdas(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a geometric sequence that starts at the smallest lambda for which all slopes are 0."""
    standardized, _, _ = _standardize_columns(X)
    first_lambda = np.abs(standardized.T @ (y - y.mean())).max() / len(y)
    min_ratio = WIDE_MIN_LAMBDA_RATIO if X.shape[1] > len(y) else MIN_LAMBDA_RATIO
    return max(first_lambda, MIN_FIRST_LAMBDA) * np.geomspace(1, min_ratio, N_LAMBDAS)


def _standardize_columns(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return standardized `X`, its means and its scales. A constant column's scale is infinite."""
    mean = X.mean(axis=0)
    scale = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    return (X - mean) / scale, mean, scale


def _fit_path(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
    """Return the coefficients at each of `lambdas`, by warm-started proximal Newton steps.

    scikit-learn's saga solver gives the same path, but is much slower.
    """
    standardized, mean, scale = _standardize_columns(X)
    coefficients = np.zeros(1 + X.shape[1])
    coefficients[0] = logit(np.clip(y.mean(), RISK_EPSILON, 1 - RISK_EPSILON))
    saturated_log_likelihood = SATURATION_FRACTION * compute_log_likelihood(y, coefficients[0])

    def compute_logits(coefficients: np.ndarray) -> np.ndarray:
        return coefficients[0] + standardized @ coefficients[1:]

    def update_with_penalty(strength: float, state: NewtonState) -> tuple[np.ndarray, bool]:
        if compute_log_likelihood(y, state.logits) >= saturated_log_likelihood:
            return state.coefficients, True
        updated = _solve_weighted_lasso(standardized, state, strength)
        return updated, np.abs(updated - state.coefficients)[1:].max() < COEFFICIENT_TOLERANCE

    path = np.empty((len(lambdas), len(coefficients)))
    for index, strength in enumerate(lambdas):
        update_rule = partial(update_with_penalty, strength)
        coefficients = solve_newton(y, coefficients, compute_logits, update_rule, MAX_NEWTON_STEPS)
        path[index, 0] = coefficients[0] - coefficients[1:] @ (mean / scale)
        path[index, 1:] = coefficients[1:] / scale

    # At the first lambda, one slope is exactly at its threshold and can be nonzero by rounding.
    first_slopes = path[0, 1:]
    first_slopes[np.abs(first_slopes * X.std(axis=0)) < ROUNDING_TOLERANCE] = 0
    return path


def _solve_weighted_lasso(
    standardized: np.ndarray, state: NewtonState, strength: float
) -> np.ndarray:
    """Return the intercept and slopes that optimize the penalized approximation in `state`."""
    weights = np.maximum(state.variances, RISK_EPSILON)
    working_response = state.logits + state.residuals / weights
    column_means = weights @ standardized / weights.sum()
    response_mean = weights @ working_response / weights.sum()
    sqrt_weights = np.sqrt(weights)
    design = np.asfortranarray((standardized - column_means) * sqrt_weights[:, None])
    with config_context(skip_parameter_validation=True), catch_warnings(action="ignore"):
        _, solutions, _ = lasso_path(
            design,
            (working_response - response_mean) * sqrt_weights,
            alphas=[strength],
            coef_init=state.coefficients[1:].copy(),
            precompute=False,
            check_input=False,
            tol=1e-8,
        )
    slopes = solutions[:, 0]
    return np.concatenate([[response_mean - column_means @ slopes], slopes])
