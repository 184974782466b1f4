"""Paired differences between models, and the selection bias of the best model's metrics."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import stdtr, stdtrit

from riskflock.config import StrictModel
from riskflock.evaluation.predictions import OutOfFoldPredictions, concatenate_metrics
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.outcomes.scoring import MetricValues

BASELINE_MODEL = "logistic"
PLAIN_NETWORK_MODEL = "bp"
SIGNIFICANCE_LEVEL = 0.05
# Two models with identical predictions would otherwise cause a division by zero.
MIN_STANDARD_ERROR = 1e-12


class Difference(StrictModel):
    """The `metric` of `model` minus that of `reference_model`.

    `value` is the difference between the two models' estimates. The 95% limits `low` and `high`,
    and `p`, are adjusted for all of the study's comparisons, on both primary metrics.
    """

    model: str
    reference_model: str = Field(alias="rival")
    metric: str = Field(alias="measure")
    value: float
    low: float
    high: float
    p: float

    @property
    def is_significant(self) -> bool:
        """Whether the confidence interval excludes 0."""
        return self.low > 0 or self.high < 0

    @property
    def favours_model(self) -> bool:
        """Whether `model` has the better value of the metric."""
        return (self.value < 0) == (METRIC_REGISTRY[self.metric].direction == "lower")


class MeanDifference(NamedTuple):
    """A mean paired difference, with the parameters of its t distribution."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def p_value(self) -> float:
        """The two-sided p-value for a true difference of 0."""
        statistic = abs(self.value) / max(self.standard_error, MIN_STANDARD_ERROR)
        return 2 * stdtr(self.degrees_of_freedom, -statistic)

    def compute_limits(self, significance_level: float) -> tuple[float, float]:
        """Return the confidence interval whose level is `1 - significance_level`."""
        critical_value = stdtrit(self.degrees_of_freedom, 1 - significance_level / 2)
        half_width = critical_value * max(self.standard_error, MIN_STANDARD_ERROR)
        return self.value - half_width, self.value + half_width


class ComparisonKey(NamedTuple):
    """Identifies the `metric` of `model` minus that of `reference_model`."""

    model: str
    reference_model: str
    metric: str


def list_planned_pairs(
    ranked_models: list[str], swarm_models: Collection[str]
) -> list[tuple[str, str]]:
    """Return the (model, reference model) pairs to compare.

    Each model is paired with the baseline, and each swarm model with the plain network. Without
    the baseline, all pairs are returned. The set does not depend on the ranking, so a correction
    for its size also covers the choice of the best model's comparison.
    """
    if BASELINE_MODEL not in ranked_models:
        return [
            (second, first) if first == PLAIN_NETWORK_MODEL else (first, second)
            for first, second in combinations(ranked_models, 2)
        ]
    pairs = [(model, BASELINE_MODEL) for model in ranked_models if model != BASELINE_MODEL]
    if PLAIN_NETWORK_MODEL in ranked_models:
        pairs += [(model, PLAIN_NETWORK_MODEL) for model in ranked_models if model in swarm_models]
    return pairs


def compare_model_pairs(
    models: Mapping[str, OutOfFoldPredictions],
    test_to_train: float,
    seed: int,
    swarm_models: Collection[str] = (),
) -> list[Difference]:
    """Compare the planned pairs of `models`, which are in order of rank, on the primary metrics.

    `test_to_train` is the ratio of held-out to training rows.
    """
    pairs = list_planned_pairs(list(models), swarm_models)
    return compare_pairs(models, pairs, test_to_train, seed)


def compare_pairs(
    models: Mapping[str, OutOfFoldPredictions],
    pairs: Sequence[tuple[str, str]],
    test_to_train: float,
    seed: int,
    family_count: int = 1,
) -> list[Difference]:
    """Compare each (model, reference model) of `pairs` on the primary metrics.

    A difference is significant only if it is so both between patients and, given several splits,
    between folds. Either metric can support a conclusion, so Bonferroni's correction counts both,
    in each of `family_count` sets of as many pairs.
    """
    if not pairs:
        return []
    fold_means = estimate_fold_differences(models, pairs, test_to_train)
    patient_means = estimate_patient_differences(models, pairs, seed)
    differences = []
    for key, patient_mean in patient_means.items():
        means = [patient_mean]
        if key in fold_means:
            means.append(fold_means[key])
        differences.append(_combine_tests(key, means, family_count * len(patient_means)))
    return differences


def estimate_patient_differences(
    models: Mapping[str, OutOfFoldPredictions], pairs: Sequence[tuple[str, str]], seed: int
) -> dict[ComparisonKey, MeanDifference]:
    """Return each defined difference of pooled metrics, with a paired bootstrap of patients."""
    values = {name: predictions.compute_primary_values() for name, predictions in models.items()}
    # All models share the rows, so the resamples are the same for each.
    first_name, first_model = next(iter(models.items()))
    batches: dict[str, list[MetricValues]] = {name: [] for name in models}
    for weights in first_model.iter_resample_weights(seed):
        for name, predictions in models.items():
            batches[name].append(predictions.compute_metrics(weights, primary_only=True))
    resampled = {name: concatenate_metrics(batches[name]) for name in models}
    degrees_of_freedom = _count_degrees_of_freedom(first_model)
    means = {}
    for metric in values[first_name]:
        for model, reference in pairs:
            value = values[model][metric] - values[reference][metric]
            if np.isfinite(value):
                standard_error = np.nanstd(resampled[model][metric] - resampled[reference][metric])
                key = ComparisonKey(model, reference, metric)
                means[key] = MeanDifference(value, standard_error, degrees_of_freedom)
    return means


def _count_degrees_of_freedom(predictions: OutOfFoldPredictions) -> float:
    """Return one less than the number of patients, or of those in the minority class.

    With few events, the patients who have them contribute nearly all of the variance.
    """
    patient_count: float = len(np.unique(predictions.patients))
    if predictions.outcome_type.is_classification:
        patient_count = predictions.count_minority_patients().mean()
    return max(patient_count - 1, 1)


def estimate_fold_differences(
    models: Mapping[str, OutOfFoldPredictions],
    pairs: Sequence[tuple[str, str]],
    test_to_train: float,
) -> dict[ComparisonKey, MeanDifference]:
    """Return the mean of each difference that is defined in two or more folds.

    This is the corrected resampled t-test of Nadeau and Bengio (2003).
    """
    fold_metrics = {}
    for model, predictions in models.items():
        # All models share the folds, so `fold_sizes` is the same for each.
        fold_metrics[model], fold_sizes = predictions.compute_fold_metrics()
    means = {}
    for model, reference in pairs:
        for metric, fold_values in fold_metrics[model].items():
            differences = fold_values - fold_metrics[reference][metric]
            is_defined = np.isfinite(differences)
            if is_defined.sum() > 1:
                means[ComparisonKey(model, reference, metric)] = compute_corrected_t(
                    differences[is_defined], fold_sizes[is_defined], test_to_train
                )
    return means


def compute_corrected_t(
    differences: np.ndarray, fold_sizes: np.ndarray, test_to_train: float
) -> MeanDifference:
    """Return the mean of `differences`, with Nadeau and Bengio's corrected standard error.

    `differences` and their weights `fold_sizes` have shape (n_splits,).
    """
    split_count = len(differences)
    mean = np.average(differences, weights=fold_sizes)
    mean_square = np.average((differences - mean) ** 2, weights=fold_sizes)
    variance = mean_square * split_count / (split_count - 1)
    standard_error = np.sqrt((1 / split_count + test_to_train) * variance)
    return MeanDifference(mean, standard_error, split_count - 1)


def _combine_tests(
    key: ComparisonKey, means: Sequence[MeanDifference], test_count: int
) -> Difference:
    """Return the first of `means`, with the smallest interval that contains the interval of each.

    The intervals and the p-value have Bonferroni's correction for `test_count` comparisons.
    """
    limits = [mean.compute_limits(SIGNIFICANCE_LEVEL / test_count) for mean in means]
    p_value = min(1, test_count * max(mean.p_value for mean in means))
    has_one_sign = len({np.sign(mean.value) for mean in means}) == 1
    return Difference(
        **key._asdict(),
        value=means[0].value,
        low=min(low for low, _ in limits),
        high=max(high for _, high in limits),
        p=p_value if has_one_sign else 1,
    )


def estimate_selection_bias(
    models: Mapping[str, OutOfFoldPredictions], seed: int
) -> dict[str, float]:
    """Return what to add to the first model's primary metrics to correct for its selection.

    This is bootstrap bias-corrected cross-validation (Tsamardinos et al. 2018): select a model on
    each resample, and evaluate it on the out-of-bag patients. The first model's metrics on those
    patients are subtracted, which removes most of the resampling variance.
    """
    candidates = list(models.values())
    best = candidates[0]
    row_losses = np.array(
        [
            np.concatenate([scorer.losses for _, scorer in candidate.scorers])
            for candidate in candidates
        ]
    )
    differences = []
    for weights in best.iter_resample_weights(seed):
        selected_indices = (row_losses @ weights).argmin(axis=0)
        out_of_bag = (weights == 0).astype(float)
        for index in np.unique(selected_indices[selected_indices > 0]):
            test_weights = out_of_bag[:, selected_indices == index]
            metrics = candidates[index].compute_metrics(test_weights, primary_only=True)
            best_metrics = best.compute_metrics(test_weights, primary_only=True)
            differences.append({key: metrics[key] - best_metrics[key] for key in metrics})
    if not differences:
        outcome_type = best.outcome_type
        return {outcome_type.loss_metric.key: 0.0, outcome_type.discrimination_metric.key: 0.0}
    return {
        key: np.nansum(values) / best.resample_count
        for key, values in concatenate_metrics(differences).items()
    }
