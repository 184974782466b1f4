"""The interface for computing metrics under many weightings of the rows at once.

`observed` and `predicted` have shape (n_rows, n_scores). A weighting is a column of `weights`,
shape (n_rows, n_weightings): a bootstrap resample, a fold or a subgroup. A metric has shape
(n_weightings,), and is NaN where it is undefined.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from riskflock.stats.calibration import Calibration
from riskflock.stats.discrimination import Ranking

# As in scikit-learn, a certain and wrong prediction has a log loss of 36, not infinity.
MIN_RISK = np.finfo(float).eps

type MetricValues = dict[str, np.ndarray]


class Scorer(ABC):
    """One model's predictions, prepared for computing metrics.

    `threshold` is one risk, or has shape (n_rows,), (n_rows, n_scores) or (1, n_scores). With
    `ranking_groups`, shape (n_rows,), the AUC compares only rows of the same group.
    """

    is_continuous: ClassVar[bool] = False

    def __init__(
        self,
        observed: np.ndarray,
        predicted: np.ndarray,
        threshold: float | np.ndarray = 0.5,
        ranking_groups: np.ndarray | None = None,
    ) -> None:
        self.observed = observed
        self.predicted = predicted
        self.threshold = np.asarray(threshold)
        if self.threshold.ndim < 2:
            self.threshold = self.threshold.reshape(-1, 1)
        self.ranking_groups = ranking_groups
        self.losses = self.compute_row_losses(observed, predicted)

    @staticmethod
    @abstractmethod
    def compute_row_losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's loss, reducing the last axis."""

    @staticmethod
    def convert_mean_loss(mean_loss: np.ndarray) -> np.ndarray:
        """Return the loss metric, given the mean of the row losses."""
        return mean_loss

    @abstractmethod
    def compute_primary_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the loss and the discrimination metric, on which models are compared."""

    @abstractmethod
    def compute_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return every metric of the outcome type."""

    @cached_property
    def labels(self) -> np.ndarray:
        """Which cells of `predicted` the model labels as events; none, unless they are risks."""
        return np.zeros(self.predicted.shape, bool)

    def count_denominators(self) -> dict[str, float]:
        """Return the number of rows behind each metric that is a proportion."""
        return {}

    @cached_property
    def _calibrations(self) -> list[Calibration]:
        columns = zip(self.observed.T, self.predicted.T, strict=True)
        return [Calibration(*pair, continuous=self.is_continuous) for pair in columns]

    def _compute_calibration_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the calibration slope and intercept, as means over the score columns."""
        lines = [calibration.fit_line(weights) for calibration in self._calibrations]
        return {
            "calibration_slope": average_defined([slope for _, slope in lines]),
            "calibration_intercept": average_defined([intercept for intercept, _ in lines]),
        }


class RiskScorer(Scorer):
    """A scorer of risks. Discrimination is a mean over the score columns."""

    @abstractmethod
    def _compute_row_terms(self) -> dict[str, np.ndarray]:
        """Return the quantities, shape (n_rows, n), whose means make up the other metrics."""

    @np.errstate(all="ignore")
    def compute_primary_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the log loss and the AUC."""
        return {
            "log_loss": self.losses @ weights / weights.sum(axis=0),
            "auc": average_defined([ranking.compute_auc(weights) for ranking in self._rankings]),
        }

    @cached_property
    def _rankings(self) -> list[Ranking]:
        columns = zip(self.observed.T, self.predicted.T, strict=True)
        return [Ranking(events, risks, self.ranking_groups) for events, risks in columns]

    @cached_property
    def _row_terms(self) -> tuple[list[str], np.ndarray]:
        terms = self._compute_row_terms()
        return list(terms), np.array([term.mean(axis=1) for term in terms.values()])

    def _compute_term_means(self, weights: np.ndarray) -> MetricValues:
        names, terms = self._row_terms
        return dict(zip(names, terms @ weights / weights.sum(axis=0), strict=True))

    def _compute_shared_metrics(self, weights: np.ndarray) -> MetricValues:
        precisions = [ranking.compute_average_precision(weights) for ranking in self._rankings]
        return {
            **self.compute_primary_metrics(weights),
            **self._compute_calibration_metrics(weights),
            "average_precision": average_defined(precisions),
        }

    def _find_exact_matches(self) -> np.ndarray:
        return (self.labels == self.observed).all(axis=1, keepdims=True)


def average_defined(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the mean of `values` over their first axis, ignoring NaN."""
    stacked = np.array(values)
    return np.nansum(stacked, axis=0) / np.isfinite(stacked).sum(axis=0)
