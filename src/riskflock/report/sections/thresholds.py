"""The table of diagnostic accuracy at several risk thresholds."""

import numpy as np

from riskflock.evaluation.predictions import Estimate, OutOfFoldPredictions
from riskflock.evaluation.threshold_metrics import (
    estimate_threshold_metrics,
    select_table_thresholds,
)
from riskflock.report.document import ReportTable

HEADINGS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "positive_likelihood_ratio": "LR+",
    "negative_likelihood_ratio": "LR-",
}
NOTE = (
    "PPV and NPV are the positive and negative predictive values, which depend on this cohort's "
    "prevalence. LR+ and LR- are the likelihood ratios of a positive and a negative result. "
    "Performance at a threshold that is chosen from this table will be optimistic."
)


def build_threshold_table(model: str, predictions: OutOfFoldPredictions, seed: int) -> ReportTable:
    """Return the accuracy of `model` at its own threshold, and then at round thresholds."""
    round_thresholds = select_table_thresholds(predictions)
    labels = ["The model's own", *(f"{100 * threshold:g}%" for threshold in round_thresholds)]
    thresholds: list[float | np.ndarray] = [predictions.threshold.ravel(), *round_thresholds]
    all_estimates = estimate_threshold_metrics(predictions, thresholds, seed)
    rows = [
        [label, *(_format_cell(estimates.get(key)) for key in HEADINGS)]
        for label, estimates in zip(labels, all_estimates, strict=True)
    ]
    caption = f"Performance of {model} at several risk thresholds, with 95% confidence intervals."
    return ReportTable("Thresholds", caption, ["Threshold", *HEADINGS.values()], rows, NOTE)


def _format_cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return "undefined"
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:.3f}"
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
