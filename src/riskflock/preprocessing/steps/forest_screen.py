"""Feature selection by a random forest's held-out permutation importance."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.ensemble import RandomForestRegressor

from riskflock.config import Count, StrictModel
from riskflock.preprocessing.definition import StepContext, StepDefinition, make_optional_setting
from riskflock.preprocessing.screen import Screen, draw_seed
from riskflock.stats.splits import make_patient_folds

# The first of this many folds is held out.
FOLD_COUNT = 5
MIN_LEAF_SIZE = 5
MAX_BATCH_CELLS = 20_000_000


class ForestSettings(StrictModel):
    """The parameters of `ForestScreen`."""

    keep: Count = 7
    trees: Count = 500


@dataclass(repr=False, eq=False, kw_only=True)
class ForestScreen(Screen):
    """Select the `keep` predictors with the highest permutation importance on 20% of patients.

    Unless `continuous`, classes are predicted as one-hot columns, so the loss is squared error for
    every outcome type.

    Attributes
    ----------
    importances_ : the mean increase in loss, shape (n_predictors,).
    local_importances_ : the mean absolute change in a row's loss, shape (n_predictors,). It is also
        large for a predictor that reduces the loss of some rows and increases that of others.
    """

    keep: int = 7
    trees: int = 500
    continuous: bool = False
    random_state: Any = None

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        features, source_indices = self._encode_features(X)
        seed = draw_seed(self.random_state)
        if y.ndim == 1 and not self.continuous:
            y = y[:, None] == np.unique(y)
        targets = y.reshape(len(y), -1).astype(float)
        folds = make_patient_folds(np.zeros(len(y), int), groups, FOLD_COUNT, seed)
        train_indices, test_indices = folds[0]
        train_targets = targets[train_indices]
        if targets.shape[1] == 1:
            train_targets = train_targets[:, 0]
        forest = RandomForestRegressor(
            self.trees, min_samples_leaf=MIN_LEAF_SIZE, max_features="sqrt", random_state=seed
        )
        forest.fit(features[train_indices], train_targets)

        predictor_masks = source_indices == np.arange(X.shape[1])[:, None]
        loss_changes = _compute_loss_changes(
            forest, features[test_indices], targets[test_indices], predictor_masks, seed
        )
        self.importances_ = loss_changes.mean(axis=1)
        self.local_importances_ = np.abs(loss_changes).mean(axis=1)
        varying_indices = np.unique(source_indices)
        order = np.argsort(-self.importances_[varying_indices], kind="stable")
        return varying_indices[order][: self.keep]


def _compute_loss_changes(
    forest: RandomForestRegressor,
    features: np.ndarray,
    targets: np.ndarray,
    predictor_masks: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return the change in loss when a predictor is permuted, shape (n_predictors, n_rows).

    `predictor_masks`, shape (n_predictors, n_features), marks each predictor's `features`.
    """

    def compute_row_losses(feature_stack: np.ndarray) -> np.ndarray:
        predicted = forest.predict(feature_stack.reshape(-1, feature_stack.shape[-1]))
        errors = predicted.reshape(len(feature_stack), len(targets), -1) - targets
        return np.square(errors).mean(axis=2)

    features = features.astype(np.float32)
    permuted = features[np.random.default_rng(seed).permutation(len(features))]
    # `forest.predict` has a high fixed cost, so each call scores a batch of permuted copies.
    predictor_count = len(predictor_masks)
    batch_count = min(predictor_count, ceil(predictor_count * features.size / MAX_BATCH_CELLS))
    permuted_losses = [
        compute_row_losses(np.where(masks[:, None], permuted, features))
        for masks in np.array_split(predictor_masks, batch_count)
    ]
    return np.concatenate(permuted_losses) - compute_row_losses(features[None])


def _build_screen(settings: ForestSettings, context: StepContext) -> ForestScreen:
    return ForestScreen(
        keep=settings.keep,
        trees=settings.trees,
        continuous=not context.outcome_type.is_classification,
        random_state=context.seed,
    )


STEP = StepDefinition(
    name="forest_screen",
    build_estimator=_build_screen,
    setting_type=make_optional_setting(ForestSettings),
    describe_method=lambda settings: (
        f"The {settings.keep} predictors with the highest permutation importance in a random "
        f"forest of {settings.trees} trees were selected."
    ),
    description="true, or {keep: 7, trees: 500}",
)
