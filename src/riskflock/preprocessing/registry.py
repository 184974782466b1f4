"""The preprocessing steps, in order of execution."""

from riskflock.preprocessing.definition import StepDefinition
from riskflock.preprocessing.steps import (
    bp_imputer,
    collinearity_screen,
    encode,
    forest_screen,
    group_mean_imputer,
    lasso,
    pca,
    remove_outliers,
    rfe,
    scale,
    smote,
    univariate_screen,
)

STEP_REGISTRY: tuple[StepDefinition, ...] = (
    remove_outliers.STEP,
    group_mean_imputer.STEP,
    bp_imputer.STEP,
    univariate_screen.STEP,
    lasso.STEP,
    forest_screen.STEP,
    collinearity_screen.STEP,
    rfe.STEP,
    smote.STEP,
    # Before `encode`, each column is one predictor. After it, the matrix is numeric with no NaN.
    encode.STEP,
    scale.STEP,
    pca.STEP,
)
