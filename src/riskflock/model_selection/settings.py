"""The `validation` and `tuning` sections of params.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from riskflock.cohort.cohort import Cohort
from riskflock.config import FoldCount, StrictModel, make_validation_error

OpenFraction = Annotated[float, Field(gt=0, lt=1, strict=True)]

MIN_DEFAULT_TRIALS = 5
MAX_DEFAULT_TRIALS = 20
REFERENCE_CELL_COUNT = 250_000  # the largest table that gets `MAX_DEFAULT_TRIALS`
MAX_DEFAULT_REPEATS = 4
# The default repeats together hold out at most this many rows, and this many cells.
MAX_REPEATED_ROWS = 4000
MAX_REPEATED_CELLS = 400_000


class ValidationSettings(StrictModel):
    """The design of the outer validation."""

    folds: FoldCount = Field(5, description="Outer folds, stratified and shared by all models")
    repeats: Annotated[int, Field(ge=1, le=1000, strict=True)] | None = Field(
        None, description="Repetitions, each with new random folds. null is 4, or fewer if large"
    )
    holdout: OpenFraction | None = Field(
        None, description="Hold out this fraction of the rows instead of using folds"
    )
    bootstrap: Annotated[int, Field(ge=0, le=1000, strict=True)] = Field(
        0, description="Also refit everything on this many resamples, for optimism and stability"
    )

    def resolve_repeat_count(self, cohort: Cohort) -> int:
        """Return `repeats`, or if it is None a count that decreases with the size of `cohort`.

        A hold-out, and a split by site or time, then have one repeat.
        """
        if self.repeats is not None:
            return self.repeats
        if self.holdout or cohort.sites is not None or cohort.times is not None:
            return 1
        repeat_count = min(MAX_REPEATED_ROWS // len(cohort.X), MAX_REPEATED_CELLS // cohort.X.size)
        return min(MAX_DEFAULT_REPEATS, max(1, repeat_count))


class TuningSettings(StrictModel):
    """The hyperparameter search and the threshold selection within each training set."""

    trials: Annotated[int, Field(ge=0, strict=True)] | None = Field(
        None, description="For each model, in each fold; 0 for none. null is 20, or fewer if wide"
    )
    inner_folds: FoldCount = Field(3, description="Folds of the training rows that score a trial")
    pruning: bool = Field(True, description="Stop trials whose loss is above the median")
    rows: Annotated[int, Field(ge=100, strict=True)] | None = Field(
        5000, description="Trials use a sample of about this many training rows; null for all"
    )
    minutes: Annotated[float, Field(gt=0, strict=True)] | None = Field(
        None, description="A time budget for all the trials; results then vary from run to run"
    )
    sensitivity: OpenFraction | None = Field(
        None, description="Choose the threshold in the training rows, to reach this sensitivity"
    )
    specificity: OpenFraction | None = Field(None, description="Or to reach this specificity")

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        if self.sensitivity and self.specificity:
            raise make_validation_error(
                ["specificity"], "cannot be combined with tuning.sensitivity."
            )
        return self

    def resolve_trial_count(self, row_count: int, predictor_count: int) -> int:
        """Return `trials`, or if it is None a count that decreases with the size of the table."""
        if self.trials is not None:
            return self.trials
        cell_count = min(row_count, self.rows or row_count) * predictor_count
        trial_count = MAX_DEFAULT_TRIALS * REFERENCE_CELL_COUNT // cell_count
        return min(MAX_DEFAULT_TRIALS, max(MIN_DEFAULT_TRIALS, trial_count))

    @property
    def target(self) -> tuple[str, float] | None:
        """The metric and the value that the threshold must reach, or None."""
        if self.sensitivity:
            return "sensitivity", self.sensitivity
        if self.specificity:
            return "specificity", self.specificity
        return None
