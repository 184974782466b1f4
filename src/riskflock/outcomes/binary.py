"""One yes/no outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from riskflock.outcomes.events import EventOutcome, EventScorer
from riskflock.stats.sample_size import compute_max_r2
from riskflock.utils.formatting import format_count, format_list, quote_value

# The log loss is clipped to this before it is exponentiated.
MAX_LOG_LOSS = 10


class BinaryOutcome(EventOutcome):
    """`y` has shape (n_rows,), and is 1 for the event. The one score is its risk."""

    type_name = "binary"
    scorer_class = EventScorer
    has_exclusive_classes = True
    has_single_event = True

    @property
    def score_columns(self) -> list[str]:
        """The one risk column."""
        return ["risk"]

    def describe_target(self) -> str:
        """Return a phrase that names the column and its event."""
        return f"whether {format_list(self.columns)} is {quote_value(self.classes[0][1])}"

    def format_class_counts(self, class_counts: dict[str, int]) -> str:
        """Return the number of events, with the event's value."""
        event = self.classes[0][1]
        return f"{format_count(class_counts[str(event)], 'event')} ({quote_value(event)})"

    def estimate_r2(self, y: np.ndarray, metrics: Mapping[str, float]) -> float:
        """Return Nagelkerke's R², from the log loss and the prevalence."""
        max_r2 = compute_max_r2(y.mean())
        log_loss = min(metrics["log_loss"], MAX_LOG_LOSS)
        cox_snell_r2 = 1 - (1 - max_r2) * np.exp(2 * log_loss)
        return cox_snell_r2 / max_r2

    @classmethod
    def predict_scores(cls, estimator: Any, inputs: np.ndarray) -> np.ndarray:
        """Return the risk of the event."""
        return estimator.predict_proba(inputs)[:, 1:]
