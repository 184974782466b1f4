"""Feature selection by cross-validated LASSO logistic regression."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from riskflock.config import FoldCount, StrictModel
from riskflock.preprocessing.definition import (
    StepContext,
    StepDefinition,
    is_binary_outcome,
    make_optional_setting,
)
from riskflock.preprocessing.screen import Screen, binarize_targets, draw_seed
from riskflock.stats.lasso import fit_lasso_cv
from riskflock.stats.splits import make_patient_folds


class LassoSettings(StrictModel):
    """The parameters of `LassoScreen`."""

    folds: FoldCount = 10


@dataclass(repr=False, eq=False, kw_only=True)
class LassoScreen(Screen):
    """Select the predictors with a nonzero coefficient at lambda.1se, or if none, at lambda.min.

    `path_` is the regularization path, cross-validated over `folds` folds.
    """

    folds: int = 10
    random_state: Any = None

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        features, source_indices = self._encode_features(X, reference=True)
        events = binarize_targets(y)
        folds = make_patient_folds(events, groups, self.folds, draw_seed(self.random_state))
        self.path_ = fit_lasso_cv(features, events, folds)
        slopes = self.path_.coefficients[:, 1:]
        lambda_index = self.path_.one_se_index
        if not slopes[lambda_index].any():
            warnings.warn("LASSO kept nothing at lambda.1se, so lambda.min is used.", stacklevel=3)
            lambda_index = self.path_.best
        return source_indices[slopes[lambda_index] != 0]


def _build_screen(settings: LassoSettings, context: StepContext) -> LassoScreen:
    return LassoScreen(folds=settings.folds, random_state=context.seed)


STEP = StepDefinition(
    name="lasso",
    build_estimator=_build_screen,
    setting_type=make_optional_setting(LassoSettings),
    supports_outcome=is_binary_outcome,
    describe_method=lambda settings: (
        "Predictors were selected by LASSO logistic regression, with the one-standard-error rule "
        f"in {settings.folds}-fold cross-validation."
    ),
    description="true, or {folds: 10}",
)
