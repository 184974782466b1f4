"""Feature selection by a two-sample test of each predictor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from riskflock.config import Fraction, StrictModel
from riskflock.preprocessing.definition import (
    StepDefinition,
    is_binary_outcome,
    make_optional_setting,
)
from riskflock.preprocessing.screen import Screen, binarize_targets
from riskflock.stats.univariate import compare_groups


class UnivariateSettings(StrictModel):
    """The parameters of `UnivariateScreen`."""

    level: Fraction = 0.05


@dataclass(repr=False, eq=False, kw_only=True)
class UnivariateScreen(Screen):
    """Select the predictors that differ between the two outcome classes with p < `level`.

    `pvalues_` has shape (n_predictors,), and is NaN where no test is possible.
    """

    level: float = 0.05

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        events = binarize_targets(y)
        comparisons = [
            compare_groups(values, events, index in self.categories)
            for index, values in enumerate(X.T)
        ]
        self.pvalues_ = np.array(
            [np.nan if comparison is None else comparison.p for comparison in comparisons]
        )
        return np.flatnonzero(self.pvalues_ < self.level)


STEP = StepDefinition(
    name="univariate_screen",
    build_estimator=lambda settings, context: UnivariateScreen(level=settings.level),
    setting_type=make_optional_setting(UnivariateSettings),
    supports_outcome=is_binary_outcome,
    describe_method=lambda settings: (
        f"Predictors that differed between the outcome groups with p < {settings.level:g} were "
        "selected."
    ),
    description="true, or {level: 0.05}",
)
