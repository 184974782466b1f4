"""One outcome with several exclusive classes."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import xlogy

from riskflock.outcomes.base import FittedOutcome
from riskflock.outcomes.classification import ClassificationOutcome, find_classes
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.outcomes.scoring import MIN_RISK, MetricValues, RiskScorer, average_defined
from riskflock.utils.formatting import format_list


class MulticlassScorer(RiskScorer):
    """Scores the risks of exclusive classes."""

    @staticmethod
    def compute_row_losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's log loss."""
        return -xlogy(observed, np.clip(predicted, MIN_RISK, 1 - MIN_RISK)).sum(axis=-1)

    @cached_property
    def labels(self) -> np.ndarray:
        """Which class has each row's highest risk."""
        return self.predicted.argmax(axis=1)[:, None] == np.arange(self.predicted.shape[1])

    @np.errstate(all="ignore")
    def compute_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the metrics of the risks, and of the most likely class."""
        metrics = self._compute_shared_metrics(weights) | self._compute_term_means(weights)
        del metrics["calibration_intercept"]  # the classes' errors cancel in the mean
        class_counts = self.observed.T @ weights
        label_counts = self.labels.T @ weights
        correct_counts = (self.observed * self.labels).T @ weights
        gain_count = correct_counts.sum(axis=0) - class_counts.max(axis=0)
        frequencies = class_counts / class_counts.sum(axis=0)
        return metrics | {
            "log_loss_gain": -xlogy(frequencies, frequencies).sum(axis=0) - metrics["log_loss"],
            "balanced_accuracy": average_defined(correct_counts / class_counts),
            "f1": average_defined(2 * correct_counts / (class_counts + label_counts)),
            "accuracy_gain": gain_count / class_counts.sum(axis=0),
        }

    def count_denominators(self) -> dict[str, float]:
        """Return the number of rows behind the accuracy."""
        return {"accuracy": len(self.observed)}

    def _compute_row_terms(self) -> dict[str, np.ndarray]:
        squared_errors = np.square(self.observed - self.predicted).sum(axis=1, keepdims=True)
        return {"brier": squared_errors, "accuracy": self._find_exact_matches()}


class MulticlassOutcome(ClassificationOutcome):
    """`y` has shape (n_rows,), and holds class indices. Each class has a risk."""

    type_name = "multiclass"
    scorer_class = MulticlassScorer
    # Accuracy would fail a useful model in which a rare class is never the most likely.
    benefit_metric = METRIC_REGISTRY["log_loss_gain"]
    link = "softmax"
    chart_names = ("roc", "precision_recall", "calibration", "risk_by_outcome")
    has_exclusive_classes = True
    score_noun = "classes"

    @classmethod
    def fit(cls, frame: pd.DataFrame, positive: list[str]) -> FittedOutcome:
        """Encode the one column of `frame` by its sorted classes."""
        y, labels = find_classes(frame.iloc[:, 0])
        return FittedOutcome(cls(kind=cls.type_name, columns=list(frame), classes=[labels]), y, [])

    @property
    def score_names(self) -> list[str]:
        """The classes."""
        return [str(label) for label in self.classes[0]]

    def describe_target(self) -> str:
        """Return a phrase that names the column and counts its classes."""
        return f"which of {len(self.classes[0])} classes {format_list(self.columns)} is"

    def expand_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the one-hot encoding of `y`."""
        return np.eye(len(self.classes[0]))[y]

    def decode_targets(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return each row's class, in the table's own values."""
        return {"outcome": np.array(self.classes[0])[y]}
