"""The interface of an outcome type."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from riskflock.config import StrictModel
from riskflock.inference.outputs import LinkName, OutputSchema
from riskflock.outcomes.metrics import Metric
from riskflock.outcomes.scoring import Scorer
from riskflock.stats.splits import assign_patient_strata
from riskflock.stats.thresholds import Threshold
from riskflock.utils.findings import Finding
from riskflock.utils.formatting import quote_value

# A class, in the table's own values.
Label = int | float | str


class FittedOutcome(NamedTuple):
    """An `outcome`, its encoded values `y`, and the `findings` about its columns."""

    outcome: Outcome
    y: np.ndarray
    findings: list[Finding]


class Outcome(StrictModel):
    """The outcome of a study. Each subclass is an outcome type, and owns the encoding of `y`.

    tests/outcomes/test_contract.py runs every registered type against this interface.

    Attributes
    ----------
    kind : the `type_name`, as it is stored.
    columns : the table's outcome columns.
    classes : for each column, its classes in order of their codes; empty if it has none.
    """

    kind: str
    columns: list[str]
    classes: list[list[Label]]

    type_name: ClassVar[str]
    scorer_class: ClassVar[type[Scorer]]
    # Models are tuned and ranked by `loss_metric`. The promotion gate uses all three metrics.
    loss_metric: ClassVar[Metric]
    discrimination_metric: ClassVar[Metric]
    benefit_metric: ClassVar[Metric]
    # Scores are recalibrated on the linear scale of this link function.
    link: ClassVar[LinkName]
    # What the model `logistic`, the baseline of every comparison, is for this type.
    baseline_name: ClassVar[str]
    # The report's performance charts, in order.
    chart_names: ClassVar[tuple[str, ...]]
    # Whether estimators are classifiers, whose scores are risks.
    is_classification: ClassVar[bool]
    # Whether each column is yes/no, and is labelled by comparing its risk with a threshold.
    has_threshold: ClassVar[bool] = False
    # Whether there are several outcome columns.
    is_multilabel: ClassVar[bool] = False
    # Whether each row is in exactly one class, whose index is `y`.
    has_exclusive_classes: ClassVar[bool] = False
    # Whether `y` is one 0/1 column, as two-sample tests and odds ratios require.
    has_single_event: ClassVar[bool] = False
    # The plural noun for what the scores are about, if there are several scores.
    score_noun: ClassVar[str | None] = None
    # The name of the R² that the sample size criteria take.
    r2_label: ClassVar[str]

    @classmethod
    @abstractmethod
    def fit(cls, frame: pd.DataFrame, positive: list[str]) -> FittedOutcome:
        """Describe and encode `frame`. `positive` lists the values that are the event."""

    @abstractmethod
    def encode_targets(self, frame: pd.DataFrame) -> np.ndarray:
        """Return `y` for another cohort's outcome columns, which have no missing values."""

    @property
    @abstractmethod
    def score_columns(self) -> list[str]:
        """The output column of each score."""

    @property
    def score_names(self) -> list[str]:
        """The class or the outcome column that each score is about."""
        return self.columns

    @property
    @abstractmethod
    def label_columns(self) -> list[str]:
        """The output column of each label."""

    @abstractmethod
    def describe_target(self) -> str:
        """Return the object of the sentence "We predicted ..."."""

    def expand_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the value that each score predicts, shape (n_rows, n_scores)."""
        return y.reshape(len(y), -1).astype(float)

    def decode_targets(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return the outcome's columns of predictions.csv."""
        return {"outcome": y}

    @abstractmethod
    def count_classes(self, y: np.ndarray) -> dict[str, int]:
        """Return the number of rows of each class, or with each label."""

    def format_class_counts(self, class_counts: dict[str, int]) -> str:
        """Return the result of `count_classes` as a phrase, or "" if there are no classes."""
        return ", ".join(f"{quote_value(name)} {count:,}" for name, count in class_counts.items())

    @abstractmethod
    def compute_required_sample_sizes(
        self, y: np.ndarray, parameter_count: int, r2: float
    ) -> dict[str, int]:
        """Return the number of patients that each of Riley's criteria requires.

        `r2` is the anticipated R², as a fraction of the greatest that is possible.
        """

    def estimate_r2(self, y: np.ndarray, metrics: Mapping[str, float]) -> float | None:
        """Return the R² of a model with these `metrics`, or None if the type defines none."""
        return None

    def build_output_schema(self, threshold: Threshold, grades: bool) -> OutputSchema:
        """Return the outputs of a model that labels risks from `threshold`, with any `grades`."""
        return OutputSchema(
            score_columns=self.score_columns,
            labels=dict(zip(self.label_columns, self.classes, strict=True)),
            threshold=threshold,
            exclusive=self.is_classification and not self.has_threshold,
            graded_labels=self.columns if grades else [],
        )

    @classmethod
    @abstractmethod
    def predict_scores(cls, estimator: Any, inputs: np.ndarray) -> np.ndarray:
        """Return the scores of a fitted scikit-learn `estimator`, shape (n_rows, n_scores)."""

    @classmethod
    def assign_strata(
        cls, y: np.ndarray, groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each row's patient, and the stratum of each patient."""
        return assign_patient_strata(y, groups, continuous=not cls.is_classification)

    @classmethod
    def compute_loss(cls, observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return `loss_metric`, reducing the last two axes, (n_rows, n_scores)."""
        row_losses = cls.scorer_class.compute_row_losses(observed, predicted)
        return cls.scorer_class.convert_mean_loss(row_losses.mean(axis=-1))


type OutcomeType = type[Outcome]
