"""The comparison of models with an existing score or risk, on the rows that have it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from riskflock.config import StrictModel
from riskflock.evaluation.comparison import Difference, compare_pairs
from riskflock.evaluation.predictions import Estimate, OutOfFoldPredictions, build_estimate
from riskflock.evaluation.threshold_metrics import select_table_thresholds
from riskflock.inference.operations import OperationSpec


class NetBenefit(StrictModel):
    """The net benefit of each strategy at a risk `threshold`, or at the model's own if None.

    `difference` is the model's minus the reference's, with a pointwise 95% interval.
    """

    threshold: float | None
    model: float
    reference: float
    treat_all: float
    difference: Estimate


class ReferenceResult(StrictModel):
    """The comparison with one reference. Every figure is from the rows that have its value.

    Attributes
    ----------
    is_risk : whether its values were used as risks, rather than converted by a regression.
    operations : convert its values to predictions; fitted on all rows of the development cohort.
    is_refitted : whether `operations` were instead fitted on the evaluated, external, rows.
    row_count, missing_count : the evaluated rows of one repeat that have a value, and that do not.
    estimates : by name, those of the best and the registered model, and last the reference's.
    differences : each model minus the reference, on each primary metric.
    net_benefits : by model of `estimates`; empty unless the outcome is a single event.
    """

    is_risk: bool
    operations: list[OperationSpec]
    is_refitted: bool = False
    row_count: int
    missing_count: int
    estimates: dict[str, dict[str, Estimate]]
    differences: list[Difference]
    net_benefits: dict[str, list[NetBenefit]]

    @property
    def model_names(self) -> list[str]:
        """The models of `estimates`."""
        return list(self.estimates)[:-1]


@dataclass(frozen=True)
class ReferencePredictions:
    """A reference's `predictions` for the models' held-out rows, with NaN where it is missing.

    `ReferenceResult` documents the other attributes.
    """

    name: str
    is_risk: bool
    operations: list[OperationSpec]
    predictions: OutOfFoldPredictions
    is_refitted: bool = False

    def select_shared_rows(
        self, models: Mapping[str, OutOfFoldPredictions]
    ) -> dict[str, OutOfFoldPredictions]:
        """Return the predictions of `models` and then its own, for the rows that have a value."""
        row_mask = ~np.isnan(self.predictions.predicted[:, 0])
        return {
            name: predictions.select_rows(row_mask)
            for name, predictions in {**models, self.name: self.predictions}.items()
        }

    def compare_with_models(
        self,
        models: Mapping[str, OutOfFoldPredictions],
        leading_models: Collection[str],
        test_to_train: float,
        seed: int,
        reference_count: int,
    ) -> ReferenceResult:
        """Test each of `models` against the reference, and describe `leading_models` in full.

        Bonferroni's correction covers every model and all `reference_count` references, so it
        also covers the choice of the best model.
        """
        shared = self.select_shared_rows(models)
        reference = shared[self.name]
        pairs = [(model, self.name) for model in models]
        net_benefits = {}
        if reference.outcome_type.has_single_event:
            net_benefits = {
                model: compare_net_benefits(shared[model], reference, seed)
                for model in leading_models
            }
        return ReferenceResult(
            is_risk=self.is_risk,
            operations=self.operations,
            is_refitted=self.is_refitted,
            row_count=reference.rows_per_repeat,
            missing_count=self.predictions.rows_per_repeat - reference.rows_per_repeat,
            estimates={
                name: shared[name].compute_estimates(seed) for name in [*leading_models, self.name]
            },
            differences=compare_pairs(shared, pairs, test_to_train, seed, reference_count),
            net_benefits=net_benefits,
        )


def compare_net_benefits(
    model: OutOfFoldPredictions, reference: OutOfFoldPredictions, seed: int
) -> list[NetBenefit]:
    """Return both net benefits at the threshold of `model`, and then at round thresholds.

    The intervals are from a paired bootstrap of patients.
    """
    thresholds = [None, *select_table_thresholds(model)]
    observed = model.observed[:, 0]
    row_benefits = []
    for stated_threshold in thresholds:
        threshold = stated_threshold or model.threshold.ravel()
        # Vickers and Elkin (2006): a false positive costs the odds of the threshold.
        treated_benefits = observed - (1 - observed) * threshold / (1 - threshold)
        row_benefits.append(
            [
                treated_benefits * (model.predicted[:, 0] >= threshold),
                treated_benefits * (reference.predicted[:, 0] >= threshold),
                treated_benefits,
            ]
        )
    benefits = np.array(row_benefits)  # (n_thresholds, 3, n_predictions)
    row_differences = benefits[:, 0] - benefits[:, 1]
    resampled = np.hstack(
        [
            row_differences @ weights / weights.sum(axis=0)
            for weights in model.iter_resample_weights(seed)
        ]
    )
    return [
        NetBenefit(
            threshold=stated_threshold,
            model=means[0],
            reference=means[1],
            treat_all=means[2],
            difference=build_estimate(means[0] - means[1], differences, None),
        )
        for stated_threshold, means, differences in zip(
            thresholds, benefits.mean(axis=2), resampled, strict=True
        )
    ]
