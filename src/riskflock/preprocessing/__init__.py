"""Preprocessing steps, as scikit-learn transformers and imbalanced-learn samplers.

Their input is a float matrix of numbers and category codes, with NaN for a missing value. A step's
`categories` parameter holds the indices of the columns with category codes.
"""

lazy from riskflock.preprocessing.encoding import TableEncoder
lazy from riskflock.preprocessing.pipeline import PreprocessingPipeline
lazy from riskflock.preprocessing.prior_correction import PriorCorrected
lazy from riskflock.preprocessing.steps.bp_imputer import BPImputer
lazy from riskflock.preprocessing.steps.collinearity_screen import CollinearityScreen
lazy from riskflock.preprocessing.steps.forest_screen import ForestScreen
lazy from riskflock.preprocessing.steps.group_mean_imputer import GroupMeanImputer
lazy from riskflock.preprocessing.steps.lasso import LassoScreen
lazy from riskflock.preprocessing.steps.remove_outliers import OutlierRemover
lazy from riskflock.preprocessing.steps.rfe import RecursiveElimination
lazy from riskflock.preprocessing.steps.smote import SMOTE
lazy from riskflock.preprocessing.steps.univariate_screen import UnivariateScreen

__all__ = [
    "SMOTE",
    "BPImputer",
    "CollinearityScreen",
    "ForestScreen",
    "GroupMeanImputer",
    "LassoScreen",
    "OutlierRemover",
    "PreprocessingPipeline",
    "PriorCorrected",
    "RecursiveElimination",
    "TableEncoder",
    "UnivariateScreen",
]
