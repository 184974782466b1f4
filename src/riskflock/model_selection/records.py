"""The stored records of a model's validation. They contain no patient-level data."""

from datetime import datetime
from statistics import fmean
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_jsonable_python

from riskflock.config import StrictModel
from riskflock.models.points.score import PointsScore
from riskflock.stats.thresholds import FALLBACK_THRESHOLD, Threshold

# Maps a curve's name to its (step, value) pairs.
Curves = dict[str, list[tuple[int, float]]]


def serialize_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with JSON types only. A value that has no JSON form becomes its `repr`."""
    return to_jsonable_python(settings, fallback=repr)


class Trial(StrictModel):
    """One tuning trial. Its losses select the settings, so they overestimate performance."""

    number: int
    state: Literal["complete", "pruned", "failed"]
    settings: dict[str, Any]
    losses: list[float]  # one for each inner fold that was evaluated
    curves: Curves = {}  # of the fit on the first inner fold
    error: str | None = None

    @property
    def loss(self) -> float | None:
        """The mean loss over the inner folds, or None unless the trial is complete."""
        return fmean(self.losses) if self.state == "complete" else None


class LossDifference(StrictModel):
    """A trial's mean row loss minus the first trial's, with the standard error over patients."""

    mean: float
    standard_error: float


class TrialResult(StrictModel):
    """A trial, with the details that result.json omits.

    Attributes
    ----------
    parameters : Optuna's internal representation of each setting that its distribution contains.
    difference : None for the first trial, and unless both that and this one are complete.
    """

    trial: Trial
    parameters: dict[str, float]
    difference: LossDifference | None = None
    start_time: datetime
    seconds: float


class Search(StrictModel):
    """The trials of one fit. `distributions` has Optuna's JSON for each searched setting."""

    name: str
    distributions: dict[str, str]
    trials: list[TrialResult]
    selected_number: int


class Dependence(StrictModel):
    """Partial dependence: `means[i]` holds the mean scores with the predictor set to `grid[i]`."""

    grid: list[float]
    means: list[list[float]]


class FitRecord(StrictModel):
    """The settings, trials and explanations of one tuned fit."""

    settings: dict[str, Any]
    predictors: list[str]  # after feature selection
    trials: list[Trial]
    curves: Curves = {}
    threshold: float | None = None  # only with a sensitivity or specificity target
    # Of the training rows. Omitted if None, so that the hash of an older record is unchanged.
    prevalence: Threshold | None = Field(None, exclude_if=lambda value: value is None)
    setting_importances: dict[str, float] = {}  # only in the results of earlier releases
    importances: dict[str, float] = {}
    dependence: dict[str, Dependence] = {}
    # With a limit on the predictors, the held-out primary metrics of an explained fit's refits.
    metrics_by_predictor_count: dict[int, dict[str, float]] = Field(
        {}, exclude_if=lambda metrics: not metrics
    )
    # Of the model points. An item's `index` is that of its name in `predictors`.
    points_score: PointsScore | None = Field(None, exclude_if=lambda value: value is None)

    def resolve_threshold(self, stated_threshold: float | None) -> Threshold:
        """Return the threshold of a target, or else `stated_threshold`, or else the prevalence."""
        return self.threshold or stated_threshold or self.prevalence or FALLBACK_THRESHOLD


class FoldRecord(FitRecord):
    """The record of the fit in one outer fold."""

    repeat: int
    fold: int


class ModelRecord(FitRecord):
    """One model's result.json: the fit on all rows, and the fit in each outer fold."""

    format: Literal[1] = 1
    model: str
    space: dict[str, Any]
    folds: list[FoldRecord]
    seconds: float
    fingerprint: str  # a hash of the data, code and settings
    # By file name, the SHA-256 of the model's other files. Releases before 0.4.0 recorded none.
    file_hashes: dict[str, str] = {}

    @property
    def failures(self) -> list[Trial]:
        """The failed trials of every fit."""
        fits = (self, *self.folds)
        return [trial for fit in fits for trial in fit.trials if trial.state == "failed"]
