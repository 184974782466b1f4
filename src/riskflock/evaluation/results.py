"""evidence.json: every model's performance, and the differences between the models."""

from collections.abc import Collection, Mapping
from typing import Literal, Self

from pydantic import Field

from riskflock.config import StrictModel
from riskflock.evaluation.calibration import ScoreCalibration
from riskflock.evaluation.comparison import Difference, compare_model_pairs, estimate_selection_bias
from riskflock.evaluation.predictions import Estimate, OutOfFoldPredictions
from riskflock.evaluation.references import ReferenceResult
from riskflock.outcomes import OUTCOME_REGISTRY, OutcomeType
from riskflock.stats.summaries import Moments

# One model's estimates, by metric key.
Estimates = dict[str, Estimate]


def get_metric_values(estimates: Mapping[str, Estimates]) -> dict[str, dict[str, float]]:
    """Return the point estimates, by model and then by metric key."""
    return {
        model: {key: estimate.value for key, estimate in model_estimates.items()}
        for model, model_estimates in estimates.items()
    }


class EvaluationResult(StrictModel):
    """The performance of a study's models, or of one model in an external validation.

    Attributes
    ----------
    kind : the outcome type's name.
    estimates : each model's metrics, in order of rank.
    differences : the planned comparisons, on each primary metric.
    splits : the number of train-test splits, over all repeats.
    by_site, by_time : whether each split holds out a site, or the latest rows.
    corrected : the best model's primary metrics, corrected for selection bias.
    calibrations : by model, the calibration of each class or label.
    references : by column, the comparison with each existing score or risk.
    training_outcomes : by score name, the outcome in the development cohort, if it was recorded.
    failures : the error message of each model that is not in `estimates`.
    scored : a hash of the evaluated rows, and of the validation design.
    sources : a hash of the results and settings from which this was computed.
    checksum : a hash of the other fields and of training.json, if a study wrote the file.
    """

    format: Literal[1] = 1
    kind: str
    estimates: dict[str, Estimates]
    differences: list[Difference] = []
    splits: int = 1
    by_site: bool = False
    by_time: bool = False
    corrected: dict[str, float] = {}
    calibrations: dict[str, list[ScoreCalibration]] = {}
    references: dict[str, ReferenceResult] = Field({}, exclude_if=lambda results: not results)
    training_outcomes: dict[str, Moments] = {}
    failures: dict[str, str] = {}
    scored: str = ""
    sources: str = ""
    checksum: str = ""

    @classmethod
    def from_predictions(
        cls,
        models: Mapping[str, OutOfFoldPredictions],
        estimates: Mapping[str, Estimates],
        test_to_train: float,
        seed: int,
        swarm_models: Collection[str] = (),
    ) -> Self:
        """Rank `models` by their loss in `estimates`, and compare them.

        `test_to_train` is the mean ratio of held-out to training rows in a split.
        """
        outcome_type = next(iter(models.values())).outcome_type
        loss_key = outcome_type.loss_metric.key
        ranking = sorted(models, key=lambda model: estimates[model][loss_key].value)
        ranked_models = {model: models[model] for model in ranking}
        best_estimates = estimates[ranking[0]]
        corrections = estimate_selection_bias(ranked_models, seed) if len(models) > 1 else {}
        _, fold_sizes = models[ranking[0]].compute_fold_metrics()
        return cls(
            kind=outcome_type.type_name,
            estimates={model: estimates[model] for model in ranking},
            differences=compare_model_pairs(ranked_models, test_to_train, seed, swarm_models),
            splits=len(fold_sizes),
            corrected={
                key: best_estimates[key].value + correction
                for key, correction in corrections.items()
                if key in best_estimates
            },
        )

    @property
    def outcome_type(self) -> OutcomeType:
        """The class that `kind` names."""
        return OUTCOME_REGISTRY[self.kind]

    @property
    def best_model(self) -> str:
        """The name of the model with the lowest loss."""
        return next(iter(self.estimates))

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The point estimates, by model or reference and then by metric key."""
        return get_metric_values(self.estimates | self.reference_estimates)

    @property
    def reference_estimates(self) -> dict[str, Estimates]:
        """Each reference's metrics, in the rows that have its value."""
        return {name: result.estimates[name] for name, result in self.references.items()}

    def find_difference(self, model: str, reference_model: str, metric: str) -> Difference | None:
        """Return `model` minus `reference_model` in `metric`, or None if it was not estimated."""
        for difference in self.differences:
            pair = (difference.model, difference.reference_model)
            if pair == (model, reference_model) and difference.metric == metric:
                return difference
        return None
