"""Forward selection of a limited number of whole predictors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from riskflock.exporters.preprocessing import STEPS, export_screen
from riskflock.preprocessing.screen import Screen

AIC_PENALTY = 2
# Added to the Gram matrix of unit-norm features, so that collinear ones have a solution.
RIDGE_PENALTY = 1e-6


@dataclass(repr=False, eq=False, kw_only=True)
class ForwardSelection(Screen):
    """Select `max_count` predictors: those at the indices `required`, and then the best addition.

    The best addition most improves the AIC of a least-squares fit to the outcome. A number enters
    as its rank, the square of its centred rank and any missing indicator, so that neither an
    outlier nor a U-shaped effect misleads. Unless `continuous`, each class has a 0/1 target.
    The selection for a lower `max_count` is a subset of that for a higher one.
    """

    max_count: int = 1
    required: tuple[int, ...] = ()
    continuous: bool = False

    def _select_indices(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> ArrayLike:
        if self.max_count >= X.shape[1]:
            return np.arange(X.shape[1])
        features, source_indices = self._expand_features(X)
        targets = self._expand_targets(y)
        selected_indices: list[int] = []
        while len(selected_indices) < self.max_count:
            if len(selected_indices) < len(self.required):
                index = self.required[len(selected_indices)]
            else:
                gains = _compute_aic_gains(features, source_indices, targets, X.shape[1])
                gains[selected_indices] = -np.inf
                if np.isneginf(gains).all():  # the other columns are constant
                    break
                index = int(gains.argmax())
            selected_indices.append(index)
            block = features[:, source_indices == index]
            gram = block.T @ block + RIDGE_PENALTY * np.eye(block.shape[1])
            targets -= block @ np.linalg.solve(gram, block.T @ targets)
            features -= block @ np.linalg.solve(gram, block.T @ features)
        return selected_indices or [0]

    def _expand_features(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return centred features of unit norm, and the predictor index of each."""
        features, source_indices = self._encode_features(X, reference=True)
        # An indicator, and a number with two values, is determined by its extremes.
        is_extreme = (features == features.min(axis=0)) | (features == features.max(axis=0))
        is_ranked = ~is_extreme.all(axis=0) & ~np.isin(source_indices, self.categories)
        ranks = rankdata(features[:, is_ranked], axis=0) - (len(X) + 1) / 2
        features[:, is_ranked] = ranks
        features = np.hstack([features, ranks**2])
        return _normalize_columns(features), np.append(source_indices, source_indices[is_ranked])

    def _expand_targets(self, y: np.ndarray) -> np.ndarray:
        """Return centred targets of unit norm, shape (n_rows, n_targets)."""
        if self.continuous or y.ndim == 2:
            return _normalize_columns(y.reshape(len(y), -1).astype(float))
        classes = np.unique(y)
        target_classes = classes[1:] if len(classes) == 2 else classes
        return _normalize_columns((y[:, None] == target_classes).astype(float))


STEPS.register("ForwardSelection")(export_screen)


def _normalize_columns(matrix: np.ndarray) -> np.ndarray:
    centered = matrix - matrix.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    return centered / np.where(norms > 0, norms, 1)


def _compute_aic_gains(
    features: np.ndarray, source_indices: np.ndarray, targets: np.ndarray, predictor_count: int
) -> np.ndarray:
    """Return each predictor's score statistic minus its AIC penalty; -inf if it has no feature.

    `features` and `targets` are residuals from the predictors that are already selected.
    """
    variances = np.square(targets).mean(axis=0).clip(np.finfo(float).eps)
    covariances = features.T @ (targets / np.sqrt(variances))
    order = np.argsort(source_indices, kind="stable")
    widths = np.bincount(source_indices, minlength=predictor_count)
    gains = np.full(predictor_count, -np.inf)
    # Predictors with the same number of features are solved as one batch.
    for width in np.unique(widths[widths > 0]):
        feature_indices = order[widths[source_indices[order]] == width].reshape(-1, width)
        blocks = features.T[feature_indices]  # (n_predictors, width, n_rows)
        grams = blocks @ blocks.transpose(0, 2, 1) + RIDGE_PENALTY * np.eye(width)
        products = covariances[feature_indices]
        statistics = (products * np.linalg.solve(grams, products)).sum(axis=(1, 2))
        gains[widths == width] = statistics - AIC_PENALTY * width * targets.shape[1]
    return gains
