"""The arthritis paper's metrics of a multi-label diagnosis."""

import numpy as np


def compute_syndrome_metrics(observed: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the paper's three metrics for 0/1 labels of shape (n_rows, n_labels).

    The metric that the paper calls specificity is a sensitivity.
    """
    is_correct = observed == predicted
    return {
        "single-syndrome specificity": float(is_correct[observed == 1].mean()),
        "single-syndrome accuracy": float(is_correct.mean()),
        "diagnostic accuracy": float(is_correct.all(axis=1).mean()),
    }
