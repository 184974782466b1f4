"""Metrics of held-out predictions, with 95% confidence intervals from a bootstrap of patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from statsmodels.stats.proportion import proportion_confint

from riskflock.config import StrictModel
from riskflock.outcomes import OutcomeType
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.outcomes.scoring import MetricValues, Scorer
from riskflock.stats.thresholds import Threshold

MIN_RESAMPLES = 200
MAX_RESAMPLES = 2000
# Between those limits, the number of resamples times the number of rows is at most this.
MAX_RESAMPLED_ROWS = 10_000_000
# A batch of weights has at most this many cells, unless that is under MIN_BATCH_SIZE resamples.
MAX_BATCH_CELLS = 400_000
MIN_BATCH_SIZE = 8
# A bootstrap variance up to this is rounding error.
VARIANCE_TOLERANCE = 1e-20


class Estimate(StrictModel):
    """A metric's value and 95% confidence limits. The limits are None if they are undefined."""

    value: float
    low: float | None = None
    high: float | None = None

    def excludes_value(self, value: float) -> bool:
        """Return whether there is a confidence interval, and `value` lies outside it."""
        return self.low is not None and self.high is not None and not self.low <= value <= self.high


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """One model's predictions for rows that it was not trained on.

    Metrics pool the folds of a repeat, and are then averaged over the repeats.

    Attributes
    ----------
    observed, predicted : shape (n_predictions, n_scores).
    threshold : shape (n_predictions, n_scores), or (n_predictions,) if all scores share it.
    patients, repeats, folds : indices, shape (n_predictions,). A repeat's rows are adjacent.
    within_folds : if true, the AUC and average precision compare only rows of the same fold.
    """

    outcome_type: OutcomeType
    observed: np.ndarray
    predicted: np.ndarray
    threshold: np.ndarray
    patients: np.ndarray
    repeats: np.ndarray
    folds: np.ndarray
    within_folds: bool = False

    @classmethod
    def from_single_split(
        cls,
        outcome_type: OutcomeType,
        observed: np.ndarray,
        predicted: np.ndarray,
        threshold: Threshold,
        patients: np.ndarray | None = None,
    ) -> Self:
        """Return predictions that form one fold. Without `patients`, each row is a patient."""
        zeros = np.zeros(len(observed), int)
        if patients is None:
            patients = np.arange(len(observed))
        thresholds = np.full(predicted.shape, threshold, float)
        return cls(outcome_type, observed, predicted, thresholds, patients, zeros, zeros)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the predictions in `rows`, which is a mask or sorted indices."""
        array_names = ("observed", "predicted", "threshold", "patients", "repeats", "folds")
        return replace(self, **{name: getattr(self, name)[rows] for name in array_names})

    def select_column(self, index: int) -> Self:
        """Return the one-versus-rest predictions for the class or label at `index`."""
        return replace(
            self,
            outcome_type=BinaryOutcome,
            observed=self.observed[:, [index]],
            predicted=self.predicted[:, [index]],
            threshold=self.threshold[:, index] if self.threshold.ndim == 2 else self.threshold,
        )

    @cached_property
    def scorers(self) -> list[tuple[slice, Scorer]]:
        """The rows and the scorer of each repeat."""
        starts = np.unique(self.repeats, return_index=True)[1].tolist()
        slices = map(slice, starts, [*starts[1:], None], strict=True)
        return [(rows, self._make_scorer(rows)) for rows in slices]

    def _make_scorer(self, rows: slice) -> Scorer:
        ranking_groups = self.folds[rows] if self.within_folds else None
        return self.outcome_type.scorer_class(
            self.observed[rows], self.predicted[rows], self.threshold[rows], ranking_groups
        )

    @property
    def repeat_count(self) -> int:
        """The number of repeats of the validation."""
        return len(self.scorers)

    @property
    def rows_per_repeat(self) -> int:
        """The mean number of held-out rows in a repeat, rounded down."""
        return len(self.patients) // self.repeat_count

    @property
    def resample_count(self) -> int:
        """The number of bootstrap resamples, which is lower for a large cohort."""
        return min(max(MAX_RESAMPLED_ROWS // self.rows_per_repeat, MIN_RESAMPLES), MAX_RESAMPLES)

    def compute_metrics(self, weights: np.ndarray, primary_only: bool = False) -> MetricValues:
        """Return the metrics under each column of `weights`, (n_predictions, n_weightings)."""
        repeat_metrics = []
        for rows, scorer in self.scorers:
            compute = scorer.compute_primary_metrics if primary_only else scorer.compute_metrics
            repeat_metrics.append(compute(weights[rows]))
        return {
            key: np.mean([metrics[key] for metrics in repeat_metrics], axis=0)
            for key in repeat_metrics[0]
        }

    def compute_primary_values(self) -> dict[str, float]:
        """Return the loss and the discrimination metric, as the performance table shows them."""
        metrics = self.compute_metrics(np.ones((len(self.patients), 1)), primary_only=True)
        return {key: values.item() for key, values in metrics.items()}

    def count_minority_patients(self) -> np.ndarray:
        """Return the patients with, or if fewer without, each class or label, shape (n_scores,)."""
        return np.array(
            [
                min(len(np.unique(self.patients[column == value])) for value in (0, 1))
                for column in self.observed.T
            ]
        )

    def compute_fold_metrics(self) -> tuple[MetricValues, np.ndarray]:
        """Return the primary metrics and the row count of each fold of each repeat."""
        fold_metrics = []
        fold_sizes = []
        for rows, scorer in self.scorers:
            fold_weights = (self.folds[rows, None] == np.unique(self.folds[rows])).astype(float)
            fold_metrics.append(scorer.compute_primary_metrics(fold_weights))
            fold_sizes.append(fold_weights.sum(axis=0))
        return concatenate_metrics(fold_metrics), np.concatenate(fold_sizes)

    def iter_resample_weights(self, seed: int) -> Iterator[np.ndarray]:
        """Yield how often each row is drawn, shape (n_predictions, batch_size).

        A patient's rows are drawn together.
        """
        rng = np.random.default_rng(seed)
        unique_patients, patient_indices = np.unique(self.patients, return_inverse=True)
        patient_count = len(unique_patients)
        max_batch_size = max(MIN_BATCH_SIZE, MAX_BATCH_CELLS // len(patient_indices))
        for start in range(0, self.resample_count, max_batch_size):
            batch_size = min(max_batch_size, self.resample_count - start)
            drawn_patients = rng.integers(patient_count, size=(patient_count, batch_size))
            flat_indices = drawn_patients * batch_size + np.arange(batch_size)
            counts = np.bincount(flat_indices.ravel(), minlength=patient_count * batch_size)
            yield counts.reshape(patient_count, batch_size).astype(float)[patient_indices]

    def compute_estimates(self, seed: int) -> dict[str, Estimate]:
        """Return each metric that is defined, with its 95% confidence interval."""
        values = self.compute_metrics(np.ones((len(self.patients), 1)))
        resampled_metrics = concatenate_metrics(
            [self.compute_metrics(weights) for weights in self.iter_resample_weights(seed)]
        )
        denominators = self._count_patient_denominators()
        estimates = {}
        for key, value in values.items():
            if not np.isfinite(value):
                continue
            resampled = resampled_metrics[key]
            if self.observed.shape[1] > 1 and METRIC_REGISTRY[key].is_biased_upwards:
                # Each class's estimate is biased, and its resamples by the same amount again. A
                # mean over classes has that bias but a lower variance, so both are subtracted.
                resampled = resampled - 2 * (_compute_finite_median(resampled) - value)
            estimates[key] = build_estimate(value.item(), resampled, denominators.get(key))
        return estimates

    def _count_patient_denominators(self) -> dict[str, float]:
        """Return the denominator of each metric that is a proportion, in patients."""
        rows, scorer = self.scorers[0]
        patients_per_row = len(np.unique(self.patients[rows])) / len(self.patients[rows])
        return {key: count * patients_per_row for key, count in scorer.count_denominators().items()}


def concatenate_metrics(batches: list[MetricValues]) -> MetricValues:
    """Join each metric's values from all `batches`."""
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def _compute_finite_median(values: np.ndarray) -> float:
    finite_values = values[np.isfinite(values)]
    return float(np.median(finite_values)) if len(finite_values) else np.nan


def build_estimate(value: float, resampled: np.ndarray, denominator: float | None) -> Estimate:
    """Return `value` with its interval. `denominator` is None unless it is a proportion."""
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < len(resampled) / 2:
        return Estimate(value=value)
    if denominator is None:
        low, high = np.quantile(defined, [0.025, 0.975])
        if low == high == 0:  # no event was observed, which does not imply a variance of 0
            return Estimate(value=value)
        return Estimate(value=value, low=min(low, value), high=max(high, value))
    # Percentile intervals fail for a proportion near 0 or 1. Wilson's interval does not, and is
    # given the effective sample size from the bootstrap variance (Korn and Graubard 1998).
    variance = defined.var()
    sample_size = value * (1 - value) / variance if variance > VARIANCE_TOLERANCE else denominator
    low, high = proportion_confint(value * sample_size, sample_size, method="wilson")
    return Estimate(value=value, low=max(low, 0), high=min(high, 1))
