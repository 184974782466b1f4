"""The decision whether the AUC may compare predictions from different folds.

A fold with more events has a training set with fewer, and so lower risks. Ranking the pooled
predictions then biases the AUC downwards.
"""

from dataclasses import replace

import numpy as np

from riskflock.evaluation.predictions import OutOfFoldPredictions

# With fewer patients in a class, the fold models differ too much for their risks to be pooled.
MIN_POOLED_CLASS_PATIENTS = 20
# The largest tolerated bias in the pooled AUC of a model that predicts its training prevalence.
MAX_POOLING_BIAS = 0.035


def select_ranking_scope(predictions: OutOfFoldPredictions, by_site: bool) -> OutOfFoldPredictions:
    """Return `predictions` with `within_folds` set if pooling would bias the AUC.

    The result depends only on the outcomes and the folds, so it is the same for every model.
    """
    if not predictions.outcome_type.is_classification or not np.ptp(predictions.folds):
        return predictions
    within_folds = (
        by_site
        or predictions.count_minority_patients().min() < MIN_POOLED_CLASS_PATIENTS
        or estimate_pooling_bias(predictions) > MAX_POOLING_BIAS
    )
    return replace(predictions, within_folds=bool(within_folds))


def estimate_pooling_bias(predictions: OutOfFoldPredictions) -> float:
    """Return 0.5 minus the pooled AUC of predicting, in each fold, the other folds' prevalence."""
    prevalences = np.empty(predictions.observed.shape)
    for repeat in np.unique(predictions.repeats):
        in_repeat = predictions.repeats == repeat
        for fold in np.unique(predictions.folds[in_repeat]):
            in_fold = in_repeat & (predictions.folds == fold)
            prevalences[in_fold] = predictions.observed[in_repeat & ~in_fold].mean(axis=0)
    null_model = replace(predictions, predicted=prevalences, within_folds=False)
    metric_key = predictions.outcome_type.discrimination_metric.key
    return 0.5 - null_model.compute_primary_values()[metric_key]
