"""The drift of a model's predictors and predictions from its training cohort."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from riskflock.inference.model import Model
from riskflock.stats.profile import DRIFT_SIGNIFICANCE_LEVEL, Drift, DriftCounts, Profile
from riskflock.study.profiles import TrainingProfile

MIN_PREDICTION_SHIFT = 0.2  # in training SDs


class DriftTracker:
    """Accumulates chunks of rows, and compares them with the training profile of `model`."""

    def __init__(self, model: Model) -> None:
        training = TrainingProfile.model_validate(model.document.training)
        self.row_count = 0
        self._rows_by_patient: Counter[Hashable] = Counter()
        self._predictor_counts = _create_counts(
            model.schema.predictor_names, training.predictors, training.rows
        )
        self._prediction_counts = _create_counts(
            model.document.outputs.score_columns, training.predictions, training.rows
        )

    @property
    def patient_count(self) -> int:
        """The number of patients. A row without an identifier counts as one."""
        return len(self._rows_by_patient) + self.row_count - self._rows_by_patient.total()

    def add_rows(
        self, inputs: np.ndarray, scores: np.ndarray, patients: Iterable[Hashable] | None = None
    ) -> None:
        """Count `inputs`, shape (n_rows, n_predictors), and their `scores`, (n_rows, n_scores).

        `patients` has the identifier of each row that has one.
        """
        self.row_count += len(inputs)
        self._rows_by_patient.update(patients)
        all_counts = [*self._predictor_counts, *self._prediction_counts]
        for counts, values in zip(all_counts, [*inputs.T, *scores.T], strict=True):
            counts.add_values(values)

    def compute_drift(self) -> tuple[list[Drift], list[Drift]]:
        """Return the drift of the predictors, largest first, and that of the predictions.

        The significance level is divided among the predictors (Bonferroni), so that it bounds the
        probability of reporting any drift in rows from the training population.
        """
        level = DRIFT_SIGNIFICANCE_LEVEL / len(self._predictor_counts)
        design_effect = self._compute_design_effect()
        predictor_drift = [
            counts.compute_drift(level, design_effect) for counts in self._predictor_counts
        ]
        predictor_drift.sort(key=lambda drift: (drift.size == "none", -drift.stability_index))

        # The stored predictions are the fold models'. The final model's can be distributed
        # differently on the same population, so a difference alone is not evidence of drift.
        has_changed_predictor = any(
            counts.compute_p_value(design_effect) < level for counts in self._predictor_counts
        )
        prediction_drift = []
        for counts in self._prediction_counts:
            drift = counts.compute_drift(design_effect=design_effect)
            if not has_changed_predictor or abs(drift.shift or 0) < MIN_PREDICTION_SHIFT:
                drift = drift._replace(size="none")
            prediction_drift.append(drift)
        return predictor_drift, prediction_drift

    def _compute_design_effect(self) -> float:
        """Return Kish's design effect for the worst case, in which a patient's rows are equal."""
        pair_count = sum(count * (count - 1) for count in self._rows_by_patient.values())
        return 1 + pair_count / self.row_count


def _create_counts(
    names: Sequence[str], profiles: Sequence[Profile], training_row_count: int
) -> list[DriftCounts]:
    return [
        DriftCounts(name, profile, training_row_count)
        for name, profile in zip(names, profiles, strict=True)
    ]
