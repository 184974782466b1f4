"""The statistical routines against R. tests/r/reference.R generates the expected values."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from riskflock.datasets import DATASETS
from riskflock.estimators import MixedModel
from riskflock.stats.collinearity import compute_inflation_factors
from riskflock.stats.lasso import fit_lasso_cv
from riskflock.stats.odds import compute_odds_ratios
from riskflock.stats.univariate import compare_groups

R_RESULTS = json.loads((ROOT / "tests" / "r" / "reference.json").read_text())
PIMA = pd.read_csv(DATASETS["pima"]).to_numpy(float)
X = PIMA[:, :8]
Y = PIMA[:, 8]
SUBSET_SIZE = 120  # The rows on which reference.R fits the odds ratios.


def test_lasso_path_and_cross_validation_match_glmnet():
    row_folds = np.arange(len(Y)) % 10
    folds = [
        (np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold)) for fold in range(10)
    ]
    expected = R_RESULTS["lasso"]

    actual = fit_lasso_cv(X, Y, folds)

    default_lambdas = expected["default_lambdas"]
    assert_allclose(actual.lambdas[: len(default_lambdas)], default_lambdas, rtol=1e-7)
    assert_allclose(actual.coefficients, expected["path"], rtol=1e-4, atol=1e-6)
    assert_allclose(actual.deviance, expected["cvm"], rtol=1e-5)
    assert_allclose(actual.error, expected["cvsd"], rtol=1e-4)
    assert actual.lambdas[actual.best] == pytest.approx(expected["lambda_min"])
    assert actual.lambdas[actual.one_se_index] == pytest.approx(expected["lambda_1se"])


def test_profile_intervals_match_mass():
    expected = R_RESULTS["odds"]

    actual = compute_odds_ratios(X[:SUBSET_SIZE], Y[:SUBSET_SIZE])

    assert_allclose([actual.intercept, *actual.coefficients], expected["coefficients"], rtol=1e-5)
    assert_allclose(np.log(actual.limits), np.log(expected["limits"]), rtol=1e-3, atol=1e-6)
    prevalence = Y[:SUBSET_SIZE].mean()
    entropy = -prevalence * np.log(prevalence) - (1 - prevalence) * np.log(1 - prevalence)
    cox_snell_r2 = 1 - np.exp(-2 * entropy * expected["mcfadden"])
    assert actual.nagelkerke == pytest.approx(cox_snell_r2 / (1 - np.exp(-2 * entropy)))


def test_separation_gives_an_infinite_limit():
    y = Y[:SUBSET_SIZE]
    glucose = X[:SUBSET_SIZE, 1]
    separating_indicator = (y == 1) & (glucose > 150)

    result = compute_odds_ratios(np.column_stack([glucose, separating_indicator]), y)

    glucose_limits, indicator_limits = result.limits
    assert np.isfinite([*glucose_limits, indicator_limits[0]]).all()
    assert indicator_limits[1] == np.inf


def test_univariate_test_selection_and_p_values_match_r():
    nhanes = pd.read_csv(DATASETS["nhanes"])
    assert len({case["test"] for case in R_RESULTS["univariate"]}) == 5
    for case in R_RESULTS["univariate"]:
        values, event = nhanes[[case["column"], case["event"]]][: case["rows"]].to_numpy(float).T
        actual = compare_groups(values, event, case["category"])
        uses_monte_carlo = case["test"] == "Fisher" and case["column"] == "worried"
        tolerance = 0.02 if uses_monte_carlo else 0
        assert actual.test == case["test"], case
        assert actual.p == pytest.approx(case["p"], rel=1e-6, abs=tolerance), case


def test_mixed_model_matches_lme4():
    readings = pd.read_csv(DATASETS["nhanes-readings"])
    predictors = readings[["age", "bmi", "pulse", "hba1c"]]
    expected = R_RESULTS["mixed"]

    model = MixedModel().fit(predictors, readings["systolic"], readings["seqn"])

    assert_allclose([model.intercept_, *model.coef_], expected["coefficients"], rtol=1e-5)
    assert_allclose(model.variances_, expected["variances"], rtol=1e-3)
    expected_criteria = [expected[name] for name in ("log_likelihood", "aic", "bic")]
    assert_allclose([model.log_likelihood_, model.aic_, model.bic_], expected_criteria, atol=1e-3)
    assert model.converged_
    assert not model.singular_


def test_inflation_factors_match_their_definition():
    expected = []
    for index, column in enumerate(X.T):
        other_columns = np.delete(X, index, axis=1)
        r2 = LinearRegression().fit(other_columns, column).score(other_columns, column)
        expected.append(1 / (1 - r2))
    assert_allclose(compute_inflation_factors(X), expected)
