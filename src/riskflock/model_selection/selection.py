"""The rules that prune a trial and that select the settings of a search."""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from riskflock.model_selection.records import LossDifference, Trial, TrialResult

# One fold is too few rows to rank settings, and may favour some of them by chance.
MIN_FOLDS_BEFORE_PRUNING = 2

SELECTION_DESCRIPTION = (
    "The first trial was the model's defaults, limited to its search space. The trial with the "
    "lowest loss was selected among those that improved on the first by more than one standard "
    "error of the paired difference over patients (two for a network or boosting, and none if the "
    "space excluded the defaults); without such a trial, the first was kept."
)


def should_prune(losses: Sequence[float], earlier_trials: Sequence[Trial]) -> bool:
    """Return whether the mean of `losses` exceeds the complete trials' median on the same folds."""
    complete_trials = [trial for trial in earlier_trials if trial.state == "complete"]
    if len(losses) < MIN_FOLDS_BEFORE_PRUNING or not complete_trials:
        return False
    return fmean(losses) > median(fmean(trial.losses[: len(losses)]) for trial in complete_trials)


def compare_row_losses(
    row_losses: np.ndarray, reference_losses: np.ndarray, patients: np.ndarray
) -> LossDifference:
    """Return the mean of `row_losses - reference_losses`, with its cluster-robust standard error.

    All have shape (n_rows,). `patients` identifies the clusters, of which there are at least two.
    """
    differences = row_losses - reference_losses
    mean = differences.mean()
    sums = np.bincount(np.unique_inverse(patients).inverse_indices, differences - mean)
    variance = np.square(sums).sum() * len(sums) / (len(sums) - 1)
    return LossDifference(mean=mean, standard_error=np.sqrt(variance) / len(differences))


def select_trial(results: Sequence[TrialResult], margin: float) -> int:
    """Return the number of the trial whose settings are fitted. One of `results` is complete.

    The lowest of many noisy losses is mostly the luckiest. A trial is therefore a candidate only
    if it improves on the first by more than `margin` standard errors, or if the first failed.
    """
    candidates = [
        (result.trial.loss, result.trial.number)
        for result in results
        if result.trial.loss is not None and _exceeds_margin(result.difference, margin)
    ]
    return min(candidates)[1]


def _exceeds_margin(difference: LossDifference | None, margin: float) -> bool:
    return difference is None or difference.mean + margin * difference.standard_error < 0
