"""Confusion matrices of held-out predictions. Counts are means over the repeats."""

import numpy as np

from riskflock.evaluation.predictions import OutOfFoldPredictions


def compute_confusion_matrix(predictions: OutOfFoldPredictions) -> np.ndarray:
    """Return the counts for exclusive classes, shape (n_observed_classes, n_predicted_classes)."""
    observed = predictions.observed
    labels = _concatenate_labels(predictions)
    if predictions.outcome_type.has_single_event:
        observed = np.column_stack([1 - observed, observed])
        labels = np.column_stack([1 - labels, labels])
    return observed.T @ labels / predictions.repeat_count


def compute_label_confusion_counts(predictions: OutOfFoldPredictions) -> np.ndarray:
    """Return each label's true positives, false negatives, false positives and true negatives.

    The shape is (n_labels, 4).
    """
    labels = _concatenate_labels(predictions)
    counts = [
        (observed_mask * label_mask).sum(axis=0)
        for observed_mask in (predictions.observed, 1 - predictions.observed)
        for label_mask in (labels, 1 - labels)
    ]
    return np.transpose(counts) / predictions.repeat_count


def _concatenate_labels(predictions: OutOfFoldPredictions) -> np.ndarray:
    return np.concatenate([scorer.labels for _, scorer in predictions.scorers]).astype(float)
