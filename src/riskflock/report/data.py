"""The inputs of a study's report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riskflock.cohort.cohort import Cohort
from riskflock.evaluation.optimism import BootstrapRefits
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.references import ReferencePredictions
from riskflock.evaluation.results import Estimates, EvaluationResult
from riskflock.model_selection.folds import Fold
from riskflock.model_selection.records import ModelRecord
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.search_space import SearchSpace
from riskflock.models.user_estimators import UserSearchSpace
from riskflock.outcomes import Outcome
from riskflock.preprocessing.settings import StepSettings
from riskflock.stats.thresholds import Threshold
from riskflock.utils.findings import Finding


@dataclass(frozen=True)
class SourceTable:
    """An input table with `rows_read` rows, and the `cohort` and `findings` derived from it.

    `column_names` are in the file's order, if that is known.
    """

    name: str
    sha256: str
    rows_read: int
    findings: Sequence[Finding]
    cohort: Cohort
    column_names: Sequence[str] = ()

    def list_predictor_indices(self) -> list[int]:
        """Return the indices of the cohort's predictors, in the order of `column_names`."""
        positions = {name: position for position, name in enumerate(self.column_names)}
        names = [predictor.name for predictor in self.cohort.schema.predictors]
        return sorted(range(len(names)), key=lambda i: positions.get(names[i], len(positions)))


@dataclass(frozen=True)
class SubgroupResult:
    """One model's performance in the rows whose `column` is `level`.

    `estimates` is empty if there are too few patients.
    """

    column: str
    level: str
    row_count: int
    event_count: int | None
    estimates: Estimates


@dataclass(frozen=True)
class ReportData:
    """A study's settings and results.

    Attributes
    ----------
    design : a description of the validation design.
    threshold : the prespecified risk threshold, if there is one.
    settings : all settings, as the text of a params file.
    records, predictions : by model, in order of rank.
    by_class, subgroups : the best model's performance in each class or label, and subgroup.
    refits : by model; empty unless the study has bootstrap resamples.
    challenger : the model that is registered, if any can be stored.
    search_spaces : by model, including those that failed.
    folds : the outer folds of every repeat.
    time_column, subgroup_columns : the columns that `--time` and `--subgroup` name.
    predict_baseline : maps rows of `cohort.X` to the final regression model's predictions, if any.
    references : the predictions of each existing score or risk.
    """

    name: str
    source: SourceTable
    design: str
    seed: int
    steps: StepSettings
    tuning: TuningSettings
    threshold: float | None
    settings: str
    records: Mapping[str, ModelRecord]
    predictions: Mapping[str, OutOfFoldPredictions]
    evaluation: EvaluationResult
    by_class: Mapping[str, Estimates]
    subgroups: Sequence[SubgroupResult]
    refits: Mapping[str, BootstrapRefits]
    challenger: str | None
    search_spaces: Mapping[str, SearchSpace]
    folds: Sequence[Fold]
    time_column: str | None
    subgroup_columns: Sequence[str]
    predict_baseline: Callable[[np.ndarray], np.ndarray] | None
    references: Sequence[ReferencePredictions] = ()

    @property
    def is_temporal(self) -> bool:
        """Whether the validation holds out the latest rows."""
        return self.cohort.sites is None and self.cohort.times is not None

    @property
    def is_repeatable_by_command(self) -> bool:
        """Whether `settings` define every model, which they cannot for a Python object."""
        return not any(
            isinstance(space, UserSearchSpace) and space.object_description
            for space in self.search_spaces.values()
        )

    @property
    def cohort(self) -> Cohort:
        """The development cohort."""
        return self.source.cohort

    @property
    def outcome(self) -> Outcome:
        """The outcome that the models predict."""
        return self.cohort.schema.outcome

    @property
    def best_model(self) -> str:
        """The name of the model with the lowest loss."""
        return self.evaluation.best_model

    def get_served_threshold(self, model: str) -> Threshold:
        """Return the risk threshold of `model` as fitted on all rows."""
        return self.records[model].resolve_threshold(self.threshold)
