"""Several yes/no outcomes."""

from typing import Any

import numpy as np

from riskflock.outcomes.events import EventOutcome, EventScorer
from riskflock.utils.formatting import format_list

MAX_DESCRIBED_COLUMNS = 20


class MultilabelScorer(EventScorer):
    """Adds the fraction of rows whose labels are all correct."""

    def _compute_row_terms(self) -> dict[str, np.ndarray]:
        return super()._compute_row_terms() | {"exact_match": self._find_exact_matches()}


class MultilabelOutcome(EventOutcome):
    """`y` has shape (n_rows, n_labels), and is 1 for an event. Each label has a risk."""

    type_name = "multilabel"
    scorer_class = MultilabelScorer
    is_multilabel = True
    score_noun = "labels"

    @property
    def label_columns(self) -> list[str]:
        """A label column for each outcome column."""
        return [f"label_{name}" for name in self.columns]

    def describe_target(self) -> str:
        """Return a phrase that names the columns."""
        return f"each of {format_list(self.columns, MAX_DESCRIBED_COLUMNS)}"

    def decode_targets(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return a 0/1 column for each label."""
        return {f"outcome_{name}": events for name, events in zip(self.columns, y.T, strict=True)}

    def count_classes(self, y: np.ndarray) -> dict[str, int]:
        """Return the number of rows with each label."""
        return dict(zip(self.columns, y.sum(axis=0).tolist(), strict=True))

    @classmethod
    def predict_scores(cls, estimator: Any, inputs: np.ndarray) -> np.ndarray:
        """Return the risk of each label."""
        risks = estimator.predict_proba(inputs)
        if not isinstance(risks, list):
            return risks
        # Trees and neighbours return an array of shape (n_rows, n_classes) for each label.
        labels = zip(risks, estimator.classes_, strict=True)
        return np.column_stack([class_risks @ (classes == 1) for class_risks, classes in labels])
