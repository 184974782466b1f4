"""Imputation by regression, after the hypertension paper (Zhou Kaiwen et al.)."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from riskflock.config import Flag
from riskflock.estimators import BPRegressor
from riskflock.estimators.scaling import fit_scaling
from riskflock.preprocessing.definition import StepDefinition
from riskflock.preprocessing.encoding import TableEncoder
from riskflock.preprocessing.imputer import MIN_PATIENT_COUNT, Imputer

RIDGE_PENALTIES = np.geomspace(1e-3, 1e5, 17)[:, None]
MIN_DEGREES_OF_FREEDOM = 1e-9
MIN_NETWORK_ROW_COUNT = 30
CLIPPING_QUANTILES = (0.01, 0.99)
# A text column may have one level for every two rows, within these limits.
MIN_LEVEL_LIMIT = 6
MAX_LEVEL_LIMIT = 100
NUMERIC_INFERRED_TYPES = ("integer", "floating", "mixed-integer-float", "empty")


class ColumnModel(NamedTuple):
    """The model of one column. `codes` is None for a numeric column, which has one output."""

    codes: np.ndarray | None
    value_range: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray
    network: BPRegressor | None

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the column's value or category code for each row of `inputs`."""
        outputs = self.intercepts + inputs @ self.slopes
        if self.network is not None:
            outputs = outputs + self.network.predict(inputs)
        if self.codes is None:
            return outputs[:, 0].clip(*self.value_range)
        return self.codes[outputs.argmax(axis=1)]


@dataclass(repr=False, eq=False)
class BPImputer(Imputer):
    """Impute each missing value from the row's other columns, which may also be missing.

    Each column has a ridge regression. A network is fitted to its residuals for the columns with
    missing training values, or for all columns if there are none. A column with fewer than three
    values is not imputed, and an estimate is clipped to its column's 1st and 99th percentiles.

    Parameters
    ----------
    network : a `BPRegressor` to use instead of the default ensemble of three 5-unit networks.
    categories : the indices of the columns that hold category codes. The non-numeric columns of a
        DataFrame are also categories, and `transform` then returns a DataFrame.
    random_state : the seed of the networks.
    """

    network: BPRegressor | None = None
    categories: tuple[int, ...] = ()
    random_state: Any = None

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit a model for each column of `X`, shape (n_rows, n_columns). `y` is ignored."""
        self.text_levels_ = {}
        text_indices = []
        if isinstance(X, pd.DataFrame):
            self.text_levels_ = _collect_text_levels(X)
            text_indices = [X.columns.get_loc(name) for name in self.text_levels_]
        matrix = self._validate_input(self._encode_text_columns(X), reset=True)
        if not set(self.categories) <= set(range(matrix.shape[1])):
            raise ValueError(
                f"`categories` must be column indices in [0, {matrix.shape[1]}), "
                f"but is {self.categories}."
            )
        self.encoder_ = TableEncoder((*self.categories, *text_indices)).fit(matrix)
        encoded = self.encoder_.transform(matrix)
        self.scaling_ = fit_scaling("robust", encoded, np.ones(len(matrix)))
        features = self.scaling_.apply(encoded)

        observed_mask = ~np.isnan(matrix)
        is_complete = bool(observed_mask.all())
        self.models_ = {}
        for index in np.flatnonzero(observed_mask.sum(axis=0) >= MIN_PATIENT_COUNT).tolist():
            row_mask = observed_mask[:, index]
            self.models_[index] = self._fit_column_model(
                features[row_mask][:, self.encoder_.sources_ != index],
                matrix[row_mask, index],
                is_category=index in self.encoder_.categories,
                use_network=is_complete or not row_mask.all(),
            )
        return self

    def _fit_column_model(
        self, inputs: np.ndarray, values: np.ndarray, is_category: bool, use_network: bool
    ) -> ColumnModel:
        codes = None
        targets = values[:, None]
        if is_category:
            codes = np.unique(values)
            targets = (targets == codes).astype(float)
        intercepts, slopes = _fit_ridge_by_gcv(inputs, targets)
        network = None
        if use_network and len(inputs) >= MIN_NETWORK_ROW_COUNT and inputs.size:
            network = self._build_network()
            network.fit(inputs, targets - intercepts - inputs @ slopes)
        value_range = np.quantile(values, CLIPPING_QUANTILES)
        return ColumnModel(codes, value_range, intercepts, slopes, network)

    def _build_network(self) -> BPRegressor:
        network = self.network or BPRegressor(
            5, swarm=None, alpha=1e-3, n_networks=3, learning_rate_init=0.05, n_iter_no_change=12
        )
        return clone(network).set_params(random_state=self.random_state)

    def transform(self, X: ArrayLike) -> ArrayLike:
        """Return a copy of `X` with the missing values imputed."""
        check_is_fitted(self)
        matrix = self._validate_input(self._encode_text_columns(X), reset=False)
        missing_mask = np.isnan(matrix)
        features = self.scaling_.apply(self.encoder_.transform(matrix))
        for index, model in self.models_.items():
            row_mask = missing_mask[:, index]
            if row_mask.any():
                inputs = features[row_mask][:, self.encoder_.sources_ != index]
                matrix[row_mask, index] = model.predict(inputs)
        if not self.text_levels_ or not isinstance(X, pd.DataFrame):
            return matrix
        imputed = pd.DataFrame(matrix, X.index, X.columns)
        for name, levels in self.text_levels_.items():
            decoded = imputed[name].map(dict(enumerate(levels)))
            imputed[name] = X[name].astype(object).fillna(decoded)
        return imputed.infer_objects()

    def _encode_text_columns(self, X: Any) -> Any:
        """Replace the levels in a DataFrame by their codes. An unseen level has the code -1."""
        if not isinstance(X, pd.DataFrame):
            return X
        encoded = X.copy()
        fitted_text_columns = X.columns.intersection(list(self.text_levels_))
        for name in X.select_dtypes(exclude="number").columns.union(fitted_text_columns):
            values = X[name].astype(object)
            if name in self.text_levels_:
                values = pd.Index(self.text_levels_[name], dtype=object).get_indexer(values)
            encoded[name] = np.where(X[name].isna(), np.nan, values)
        return encoded


def _collect_text_levels(frame: pd.DataFrame) -> dict[Any, list[Any]]:
    """Return the levels of each non-numeric column. Raise `ValueError` for dates or free text."""
    max_level_count = min(MAX_LEVEL_LIMIT, max(MIN_LEVEL_LIMIT, len(frame) // 2))
    levels_by_column = {}
    for name, column in frame.select_dtypes(exclude="number").items():
        inferred_type = pd.api.types.infer_dtype(column)
        if inferred_type in NUMERIC_INFERRED_TYPES:
            continue
        levels = pd.factorize(column)[1].tolist()
        if "date" in inferred_type or len(levels) > max_level_count:
            raise ValueError(
                f'Column "{name}" contains dates or free text (more than {max_level_count} '
                "distinct values). Remove it from `X`."
            )
        levels_by_column[name] = levels
    return levels_by_column


def _fit_ridge_by_gcv(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intercepts, shape (n_targets,), and slopes, shape (n_inputs, n_targets).

    The penalty minimizes the generalized cross-validation error. `RidgeCV` minimizes the exact
    leave-one-out error, so it can select another penalty, and it takes ten times as long.
    """
    input_means = inputs.mean(axis=0)
    target_means = targets.mean(axis=0)
    centered_inputs = inputs - input_means
    centered_targets = targets - target_means
    eigenvalues, eigenvectors = np.linalg.eigh(centered_inputs.T @ centered_inputs)
    eigenvalues = eigenvalues.clip(0)
    projections = eigenvectors.T @ (centered_inputs.T @ centered_targets)

    # Each of these arrays has one row or element for each penalty.
    inverse_eigenvalues = 1 / (eigenvalues + RIDGE_PENALTIES)
    shrinkage = eigenvalues * inverse_eigenvalues
    explained_sums = (inverse_eigenvalues * (2 - shrinkage)) @ np.square(projections).sum(axis=1)
    residual_sums = np.square(centered_targets).sum() - explained_sums
    degrees_of_freedom = np.maximum(len(inputs) - 1 - shrinkage.sum(axis=1), MIN_DEGREES_OF_FREEDOM)

    penalty_index = np.argmin(residual_sums / degrees_of_freedom**2)
    slopes = eigenvectors @ (inverse_eigenvalues[penalty_index, :, None] * projections)
    return target_means - input_means @ slopes, slopes


STEP = StepDefinition(
    name="bp_imputer",
    build_estimator=lambda setting, context: BPImputer(random_state=context.seed),
    setting_type=Flag,
    disabled_value=False,
    describe_method=lambda setting: (
        "Missing values were predicted from the other predictors, by ridge regression and networks."
    ),
    description="Predict missing values, instead of using medians and indicators",
)
