"""The swarm-initialized backpropagation regressor."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from riskflock.estimators.base import BaseBP
from riskflock.estimators.scaling import fit_scaling
from riskflock.network import Squared


class BPRegressor(MultiOutputMixin, RegressorMixin, BaseBP):
    """A swarm-initialized network ensemble for continuous outcomes, with `BaseBP`'s parameters.

    Outcomes are standardized for training, or scaled to [0, 1] for logistic outputs. `goal` and
    the loss curves are on that scale; predictions are in the outcome's original units.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to `y` of shape (n_rows,) or (n_rows, n_outcomes).

        Rows with the same value of `groups` are assigned to the same early-stopping fold.
        """
        self._validate_params()
        inputs, outcomes = validate_data(self, X, y, dtype=float, multi_output=True, y_numeric=True)
        self.outcome_shape_ = outcomes.shape[1:]
        targets = outcomes.reshape(len(outcomes), -1)
        data = self._build_training_data(inputs, targets, sample_weight, groups)
        is_bounded = self.output_activation == "logistic"
        scaling_method = "minmax" if is_bounded else "standard"
        self.outcome_scaling_ = fit_scaling(scaling_method, data.targets, data.sample_weights)
        data = replace(data, targets=self.outcome_scaling_.apply(data.targets))
        self._fit_networks(data, Squared("logistic" if is_bounded else "identity"))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return predictions of shape (n_rows,) or (n_rows, n_outcomes), like the training `y`."""
        outputs = self._predict_outputs(X)
        return self.outcome_scaling_.inverse_transform(outputs).reshape(-1, *self.outcome_shape_)
