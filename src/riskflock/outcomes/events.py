"""What the binary and the multi-label outcome share: yes/no columns, and a risk threshold."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import xlog1py, xlogy

from riskflock.errors import RiskflockError, suggest_name
from riskflock.inference.text import NEGATIVE_TOKENS, POSITIVE_TOKENS, format_cell, normalize_text
from riskflock.outcomes.base import FittedOutcome, Label
from riskflock.outcomes.classification import ClassificationOutcome, find_classes
from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.outcomes.scoring import MIN_RISK, MetricValues, RiskScorer
from riskflock.utils.findings import Finding, make_warning
from riskflock.utils.formatting import format_list, quote_value


class EventScorer(RiskScorer):
    """Scores the risks of yes/no events. The metrics of the labels pool the columns."""

    @staticmethod
    def compute_row_losses(observed: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's log loss, as a mean over the columns."""
        risks = np.clip(predicted, MIN_RISK, 1 - MIN_RISK)
        return -(xlogy(observed, risks) + xlog1py(1 - observed, -risks)).mean(axis=-1)

    @cached_property
    def labels(self) -> np.ndarray:
        """Which risks reach the threshold."""
        return self.predicted >= self.threshold

    @np.errstate(all="ignore")
    def compute_metrics(self, weights: np.ndarray) -> MetricValues:
        """Return the metrics of the risks, and of the labels at the threshold."""
        means = self._compute_term_means(weights)
        true_positives = means.pop("true_positives")
        events = means.pop("events")
        positives = means.pop("positives")
        expected_events = means.pop("expected_events")
        treat_all_benefit = means.pop("treat_all_benefit")
        return {
            **self._compute_shared_metrics(weights),
            **means,
            "observed_expected": events / expected_events,
            "sensitivity": true_positives / events,
            "specificity": (1 - events - positives + true_positives) / (1 - events),
            "precision": true_positives / positives,
            "f1": 2 * true_positives / (events + positives),
            "net_benefit_gain": means["net_benefit"] - np.maximum(treat_all_benefit, 0),
        }

    def count_denominators(self) -> dict[str, float]:
        """Return the number of rows behind each proportion, as a mean over the columns."""
        row_count, column_count = self.observed.shape
        event_count = self.observed.sum() / column_count
        return {
            "sensitivity": event_count,
            "specificity": row_count - event_count,
            "precision": self.labels.sum() / column_count,
            "accuracy": row_count,
            "exact_match": row_count,
        }

    def _compute_row_terms(self) -> dict[str, np.ndarray]:
        observed = self.observed
        # Vickers and Elkin (2006): a false positive costs the odds of the threshold.
        benefit = observed - (1 - observed) * self.threshold / (1 - self.threshold)
        return {
            "brier": np.square(observed - self.predicted),
            "accuracy": self.labels == observed,
            "net_benefit": self.labels * benefit,
            "treat_all_benefit": benefit,
            "true_positives": self.labels * observed,
            "events": observed,
            "positives": self.labels,
            "expected_events": self.predicted,
        }


class EventOutcome(ClassificationOutcome):
    """An outcome of yes/no columns. Each column's `classes` are its non-event and its event."""

    benefit_metric = METRIC_REGISTRY["net_benefit_gain"]
    link = "logistic"
    chart_names = ("roc", "precision_recall", "calibration", "decision_curve", "risk_by_outcome")
    has_threshold = True

    @classmethod
    def fit(cls, frame: pd.DataFrame, positive: list[str]) -> FittedOutcome:
        """Encode each column of `frame` as 1 for the event and 0 otherwise."""
        findings: list[Finding] = []
        encodings = [_encode_events(frame[name], positive, findings) for name in frame]
        y = np.column_stack([events for events, _ in encodings]).astype(int)
        classes = [labels for _, labels in encodings]
        outcome = cls(kind=cls.type_name, columns=list(frame), classes=classes)
        return FittedOutcome(outcome, y if cls.is_multilabel else y[:, 0], findings)


def _encode_events(
    column: pd.Series, positive: list[str], findings: list[Finding]
) -> tuple[np.ndarray, list[Label]]:
    """Return which rows are events, and the labels of the non-event and the event.

    If several values are merged into one label, a warning is appended to `findings`.
    """
    codes, labels = find_classes(column)
    event_mask = _find_event_classes(column, labels, positive)
    event_labels = [label for label, is_event in zip(labels, event_mask, strict=True) if is_event]
    other_labels = [label for label in labels if label not in event_labels]
    if len(labels) == 2:
        return event_mask[codes], [*other_labels, *event_labels]
    message = (
        f"In {quote_value(column.name)}, the event is {format_list(event_labels)}; "
        f"{format_list(other_labels)} count as no event."
    )
    findings.append(make_warning("outcome", message, str(column.name)))
    merged_labels = (map(format_cell, group) for group in (other_labels, event_labels))
    return event_mask[codes], [" or ".join(texts) for texts in merged_labels]


def _find_event_classes(column: pd.Series, labels: list[Label], positive: list[str]) -> np.ndarray:
    """Mark those of `labels` that are the event."""
    name = quote_value(column.name)
    keys = [normalize_text(format_cell(label)) for label in labels]
    if positive:
        for value in positive:
            if normalize_text(value) not in keys:
                suggestion = suggest_name(value, map(format_cell, labels))
                raise RiskflockError(
                    f"the outcome {name} is never {quote_value(value)}. {suggestion}"
                )
        event_mask = np.isin(keys, [normalize_text(value) for value in positive])
        if event_mask.all():
            raise RiskflockError(f"every value of the outcome {name} was given to --positive.")
        return event_mask
    is_binned = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    if is_binned and len(labels) == 2:
        return np.array([False, True])
    event_mask = np.isin(keys, list(POSITIVE_TOKENS))
    is_recognised = event_mask | np.isin(keys, list(NEGATIVE_TOKENS))
    if not is_recognised.all() or event_mask.all() or not event_mask.any():
        raise RiskflockError(
            f"the outcome {name} has the values {format_list(labels)}. Say which is the event with "
            "--positive (table.positive in params.yaml)."
        )
    return event_mask
