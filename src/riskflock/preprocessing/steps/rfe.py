"""Recursive feature elimination with a linear model."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.preprocessing import scale

from riskflock.config import Count, FoldCount, StrictModel
from riskflock.preprocessing.definition import StepContext, StepDefinition, make_optional_setting
from riskflock.preprocessing.screen import Screen, draw_seed
from riskflock.stats.splits import make_patient_folds

# With more predictors than this, an iteration drops 1 / BATCH_DIVISOR of them instead of one.
BATCH_THRESHOLD = 30
BATCH_DIVISOR = 10


class EliminationSettings(StrictModel):
    """The parameters of `RecursiveElimination`."""

    keep: Count | None = None
    folds: FoldCount = 5


@dataclass(repr=False, eq=False, kw_only=True)
class RecursiveElimination(Screen):
    """Repeatedly drop the predictor with the smallest standardized coefficient, and refit.

    It selects `keep` predictors or, if that is None, the number with the lowest loss over `folds`
    folds. While more than 30 remain, an iteration drops 10% of them. The model is ridge regression
    if `continuous`, and otherwise logistic regression. `ranking_` holds the column indices in
    reverse order of elimination.
    """

    keep: int | None = None
    folds: int = 5
    continuous: bool = False
    random_state: Any = None

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        features, source_indices = self._encode_features(X)
        features = scale(features)
        targets = y.astype(float) if self.continuous else np.unique(y, return_inverse=True)[1]
        selected_count = self.keep
        if selected_count is None:
            selected_count = self._cross_validate_count(features, targets, groups, source_indices)
        iterations = self._run_elimination(features, targets, source_indices)
        ordered_indices = np.concatenate([indices for indices, _ in reversed(iterations)])
        self.ranking_ = np.array(list(dict.fromkeys(ordered_indices)))
        return self.ranking_[:selected_count]

    def _cross_validate_count(
        self,
        features: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray | None,
        source_indices: np.ndarray,
    ) -> int:
        """Return the number of predictors with the lowest total loss; in a tie, the smallest."""
        strata = np.zeros(len(y), int) if self.continuous else y
        folds = make_patient_folds(strata, groups, self.folds, draw_seed(self.random_state))
        loss_by_count: dict[int, float] = defaultdict(float)
        for train_indices, test_indices in folds:
            iterations = self._run_elimination(
                features[train_indices], y[train_indices], source_indices
            )
            for predictor_indices, model in iterations:
                inputs = features[test_indices][:, np.isin(source_indices, predictor_indices)]
                loss = self._compute_loss(model, inputs, y[test_indices])
                loss_by_count[len(predictor_indices)] += loss
        return min(sorted(loss_by_count), key=loss_by_count.__getitem__)

    def _run_elimination(
        self, features: np.ndarray, y: np.ndarray, source_indices: np.ndarray
    ) -> list[tuple[np.ndarray, BaseEstimator]]:
        """Return each iteration's predictor indices, in descending importance, and its model."""
        iterations = []
        remaining_indices = np.unique(source_indices)
        while len(remaining_indices):
            feature_mask = np.isin(source_indices, remaining_indices)
            model = Ridge() if self.continuous else LogisticRegression(max_iter=1000)
            model.fit(features[:, feature_mask], y)
            magnitudes = np.abs(np.atleast_2d(model.coef_)).max(axis=0)
            importances = np.zeros(source_indices.max() + 1)
            np.maximum.at(importances, source_indices[feature_mask], magnitudes)
            order = np.argsort(-importances[remaining_indices], kind="stable")
            remaining_indices = remaining_indices[order]
            iterations.append((remaining_indices, model))
            dropped_count = 1
            if len(remaining_indices) > BATCH_THRESHOLD:
                dropped_count = ceil(len(remaining_indices) / BATCH_DIVISOR)
            remaining_indices = remaining_indices[:-dropped_count]
        return iterations

    def _compute_loss(self, model: BaseEstimator, inputs: np.ndarray, y: np.ndarray) -> float:
        if self.continuous:
            return mean_squared_error(y, model.predict(inputs))
        is_known_class = np.isin(y, model.classes_)
        probabilities = model.predict_proba(inputs[is_known_class])
        return log_loss(y[is_known_class], probabilities, labels=model.classes_)


def _build_screen(settings: EliminationSettings, context: StepContext) -> RecursiveElimination:
    return RecursiveElimination(
        keep=settings.keep,
        folds=settings.folds,
        continuous=not context.outcome_type.is_classification,
        random_state=context.seed,
    )


STEP = StepDefinition(
    name="rfe",
    build_estimator=_build_screen,
    setting_type=make_optional_setting(EliminationSettings),
    supports_outcome=lambda outcome_type: not outcome_type.is_multilabel,
    describe_method=lambda settings: (
        "Predictors were selected by recursive elimination, down to "
        f"{settings.keep or f'the number with the lowest {settings.folds}-fold loss'}."
    ),
    description="true, or {keep: 5}",
)
