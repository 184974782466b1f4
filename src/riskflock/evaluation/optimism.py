"""Optimism and prediction instability, from refitting the procedure on bootstrap resamples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskflock.outcomes import OutcomeType
from riskflock.outcomes.scoring import MetricValues

MIN_OPTIMISM_RESAMPLES = 20
MAX_BAND_GROUPS = 20
MIN_BAND_GROUP_SIZE = 10


class OptimismEstimate(NamedTuple):
    """A metric's `apparent` value, on the training rows, and its estimated `optimism`.

    `optimism` is a mean over `resample_count` resamples, with the Monte Carlo `standard_error`.
    """

    apparent: float
    optimism: float
    standard_error: float
    resample_count: int

    @property
    def corrected(self) -> float:
        """The optimism-corrected value."""
        return self.apparent - self.optimism


@dataclass(frozen=True)
class BootstrapRefits:
    """The predictions for all rows of the final model (first), and of each bootstrap model.

    Attributes
    ----------
    observed : shape (n_rows, n_scores).
    predicted : shape (n_fits, n_rows, n_scores).
    counts : how often each fit's training sample contains each row, shape (n_fits, n_rows).
    thresholds : each fit's risk threshold, shape (n_fits,) or (n_fits, n_scores).
    """

    outcome_type: OutcomeType
    observed: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray

    @property
    def resample_count(self) -> int:
        """The number of bootstrap models."""
        return len(self.predicted) - 1

    def compute_optimism(self) -> dict[str, OptimismEstimate]:
        """Return the optimism of each metric that is defined (Harrell et al. 1996)."""
        all_rows = np.arange(len(self.observed))
        # Calibration must be refitted on each resample, so rows are repeated and not weighted.
        apparent_metrics, *bootstrap_metrics = (
            self._compute_metrics(fit_index, np.repeat(all_rows, counts))
            for fit_index, counts in enumerate(self.counts)
        )
        test_metrics = [
            self._compute_metrics(fit_index, all_rows) for fit_index in range(1, len(self.counts))
        ]
        pairs = list(zip(bootstrap_metrics, test_metrics, strict=True))
        estimates = {}
        for key, apparent in apparent_metrics.items():
            differences = np.concatenate([bootstrap[key] - test[key] for bootstrap, test in pairs])
            defined = differences[np.isfinite(differences)]
            if np.isfinite(apparent) and len(defined):
                standard_error = float(defined.std() / np.sqrt(max(len(defined) - 1, 1)))
                estimates[key] = OptimismEstimate(
                    apparent.item(), float(defined.mean()), standard_error, len(defined)
                )
        return estimates

    def _compute_metrics(self, fit_index: int, row_indices: np.ndarray) -> MetricValues:
        scorer = self.outcome_type.scorer_class(
            self.observed[row_indices],
            self.predicted[fit_index][row_indices],
            self.thresholds[fit_index].reshape(1, -1),
        )
        return scorer.compute_metrics(np.ones((len(row_indices), 1)))

    def compute_instability(self) -> float:
        """Return the mean absolute difference between bootstrap and final predictions.

        This is the mean absolute prediction error of Riley and Collins (2023).
        """
        return float(np.abs(self.predicted[1:] - self.predicted[0]).mean())

    def compute_label_instability(self) -> float:
        """Return the fraction of the bootstrap models' labels that differ from the final ones."""
        labels: np.ndarray
        if self.outcome_type.has_threshold:
            labels = self.predicted >= self.thresholds.reshape(len(self.thresholds), 1, -1)
        else:
            labels = self.predicted.argmax(axis=2)
        return float((labels[1:] != labels[0]).mean())

    def compute_stability_band(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the final prediction, and the 2.5th and 97.5th bootstrap percentiles.

        Each is a mean within quantile groups of the final predictions, shape (n_groups,).
        """
        final = self.predicted[0].ravel()
        low, high = np.quantile(self.predicted[1:], [0.025, 0.975], axis=0).reshape(2, -1)
        group_count = min(MAX_BAND_GROUPS, max(1, len(final) // MIN_BAND_GROUP_SIZE))
        groups = np.array_split(final.argsort(), group_count)

        def average_groups(values: np.ndarray) -> np.ndarray:
            return np.array([values[indices].mean() for indices in groups])

        return average_groups(final), average_groups(low), average_groups(high)
