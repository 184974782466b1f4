"""A linear mixed model, with a network's prediction as an optional additional covariate."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from scipy.optimize import minimize_scalar
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.model_selection import GroupKFold
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

MAX_LOG_VARIANCE_RATIO = 16  # The search bound on |log(between / within)|.
SINGULAR_VARIANCE_RATIO = 1e6  # A fit is singular if one variance exceeds the other by this factor.
RANK_TOLERANCE = 1e-7
N_VARIANCES = 2


class MixedModel(RegressorMixin, BaseEstimator):
    """A random-intercept model, fitted by maximum likelihood so that AICs are comparable.

    Predictions are for new patients, and therefore use only the fixed effects.

    Parameters
    ----------
    network : a regressor whose prediction is an additional covariate. For a training row it comes
        from a clone fitted without that patient; for a new row, from a clone fitted on all rows.
    folds : the number of folds for that cross-fitting.

    Attributes
    ----------
    intercept_, coef_ : the network's coefficient is last; a collinear column's is 0.
    variances_ : the between-patient and within-patient variances.
    log_likelihood_, aic_, bic_ : counting the fixed effects and two variances as parameters, but
        not the network's weights.
    converged_ : whether the likelihood search converged.
    singular_ : whether either variance is negligible relative to the other.
    """

    def __init__(self, network: BaseEstimator | None = None, folds: int = 5) -> None:
        self.network = network
        self.folds = folds

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit one random intercept per value of `groups`, or per row if `groups` is None."""
        inputs, targets = validate_data(
            self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2
        )
        group_ids = np.arange(len(targets)) if groups is None else np.asarray(groups)
        if self.network is not None:
            predictions = np.empty(len(targets))
            for train_rows, test_rows in GroupKFold(self.folds).split(inputs, groups=group_ids):
                fold_network = clone(self.network).fit(
                    inputs[train_rows], targets[train_rows], groups=group_ids[train_rows]
                )
                predictions[test_rows] = fold_network.predict(inputs[test_rows])
            self.network_ = clone(self.network).fit(inputs, targets, groups=group_ids)
            inputs = np.column_stack([inputs, predictions])
        self._fit_effects(inputs, targets, group_ids)
        return self

    def _fit_effects(self, inputs: np.ndarray, targets: np.ndarray, group_ids: np.ndarray) -> None:
        n_rows = len(targets)
        mean = inputs.mean(axis=0)
        scale = np.where(np.ptp(inputs, axis=0), inputs.std(axis=0), np.inf)
        standardized = (inputs - mean) / scale
        columns = _select_independent_columns(standardized)
        design = np.column_stack([np.ones(n_rows), standardized[:, columns]])
        result = _maximize_likelihood(design, targets.astype(float), group_ids)

        self.coef_ = np.zeros(inputs.shape[1])
        self.coef_[columns] = result.fixed_effects[1:] / scale[columns]
        self.intercept_ = result.fixed_effects[0] - self.coef_ @ mean
        self.variances_ = result.variances
        self.log_likelihood_ = result.log_likelihood
        self.converged_ = result.has_converged
        between, within = result.variances
        self.singular_ = not (
            within / SINGULAR_VARIANCE_RATIO < between < within * SINGULAR_VARIANCE_RATIO
        )
        n_parameters = design.shape[1] + N_VARIANCES
        self.aic_ = 2 * n_parameters - 2 * self.log_likelihood_
        self.bic_ = n_parameters * np.log(n_rows) - 2 * self.log_likelihood_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the fixed-effects prediction for each row, shape (n_rows,)."""
        check_is_fitted(self)
        inputs = validate_data(self, X, dtype=float, reset=False)
        if self.network is not None:
            inputs = np.column_stack([inputs, self.network_.predict(inputs)])
        return self.intercept_ + inputs @ self.coef_


class _LikelihoodFit(NamedTuple):
    fixed_effects: np.ndarray
    variances: tuple[float, float]
    log_likelihood: float
    has_converged: bool


def _select_independent_columns(standardized: np.ndarray) -> np.ndarray:
    """Return the sorted indices of at most n_rows - 2 linearly independent columns.

    A full set of dummy variables, for example, is collinear with the intercept.
    """
    n_rows = len(standardized)
    _, upper_triangle, pivots = qr(standardized, mode="economic", pivoting=True)
    rank = (np.abs(upper_triangle.diagonal()) > RANK_TOLERANCE * n_rows**0.5).sum()
    return np.sort(pivots[: min(rank, n_rows - 2)])


def _maximize_likelihood(
    design: np.ndarray, targets: np.ndarray, group_ids: np.ndarray
) -> _LikelihoodFit:
    """Maximize the profile likelihood by a bounded search over the ratio of the two variances.

    `MixedLM.fit` searches without bounds, and fails when either variance is near zero.
    """
    model = MixedLM(targets, design, group_ids)
    model.reml = False
    model.cov_pen = None
    model.fe_pen = None

    def compute_negative_log_likelihood(log_ratio: float) -> float:
        parameters = MixedLMParams.from_components(np.zeros(model.k_fe), np.exp([[log_ratio]]))
        return -model.loglike(parameters)

    with np.errstate(all="ignore"):  # The likelihood of an exact fit is not finite.
        optimum = minimize_scalar(
            compute_negative_log_likelihood,
            bounds=(-MAX_LOG_VARIANCE_RATIO, MAX_LOG_VARIANCE_RATIO),
            options={"xatol": 1e-4},
        )
    variance_ratio = np.exp([[optimum.x]])
    variance_components = np.empty(0)
    fixed_effects, _ = model.get_fe_params(variance_ratio, variance_components)
    within_variance = float(model.get_scale(fixed_effects, variance_ratio, variance_components))
    return _LikelihoodFit(
        fixed_effects=fixed_effects,
        variances=(within_variance * variance_ratio.item(), within_variance),
        log_likelihood=-float(optimum.fun),
        has_converged=bool(optimum.success),
    )
