"""Coarse profiles of the training cohort, which a model document holds."""

from typing import Literal

from riskflock.config import StrictModel
from riskflock.stats.profile import Profile


class TrainingProfile(StrictModel):
    """Coarse distributions of the training cohort, for range flags, contributions and drift.

    `predictors` is in the schema's order. `predictions` describes each out-of-fold score column.
    """

    rows: int
    identifiers: list[str]  # the names of the columns that identified rows or patients
    predictors: list[Profile]
    predictions: list[Profile] = []


class StudyProfiles(StrictModel):
    """A study's training.json, from which each model document gets its `TrainingProfile`."""

    format: Literal[1] = 1
    cohort: TrainingProfile
    predictions: dict[str, list[Profile]]

    def get_training_profile(self, model: str) -> TrainingProfile:
        """Return the cohort's profile, with the distribution of the predictions of `model`."""
        return self.cohort.model_copy(update={"predictions": self.predictions[model]})
