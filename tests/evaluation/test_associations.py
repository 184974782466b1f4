"""The report's descriptive statistics, tested against statsmodels, SciPy and worked examples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import check_frame, make_cohort
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn.metrics import class_likelihood_ratios, precision_score
from statsmodels.stats.proportion import proportion_confint

from riskflock.evaluation import curves
from riskflock.evaluation.associations import (
    build_terms,
    estimate_adjusted_odds_ratios,
    find_omission_reason,
)
from riskflock.evaluation.equation import recover_equation
from riskflock.evaluation.predictions import OutOfFoldPredictions
from riskflock.evaluation.threshold_metrics import estimate_threshold_metrics
from riskflock.inference.schema import Predictor
from riskflock.outcomes.binary import BinaryOutcome
from riskflock.report.data import SourceTable
from riskflock.report.sections.characteristics import build_characteristics_table
from riskflock.stats.effect_sizes import compute_categorical_difference


def estimate_odds_ratios(table, directory):
    cohort = check_frame(table, directory).cohort
    return estimate_adjusted_odds_ratios(build_terms(cohort.schema.predictors, cohort.X), cohort.y)


def build_characteristics(table, directory):
    cohort = check_frame(table, directory).cohort
    result = build_characteristics_table(SourceTable("a", "", len(table), [], cohort, list(table)))
    return pd.DataFrame(result.rows, columns=result.columns).set_index("Characteristic")


def simulate_calibrated_predictions(seed, row_count=400, copy_count=1):
    rng = np.random.default_rng(seed)
    risks = expit(rng.normal(-0.5, 1.2, (row_count, 1)))
    events = (rng.random((row_count, 1)) < risks) * 1.0
    patients = np.repeat(np.arange(row_count), copy_count)
    return OutOfFoldPredictions.from_single_split(
        BinaryOutcome, events[patients], risks[patients], 0.5, patients
    )


def test_odds_ratios_are_relative_to_the_most_frequent_level(tmp_path):
    rng = np.random.default_rng(0)
    table = make_cohort(400)[["age", "event"]]
    table["region"] = rng.choice(["north", "south", "west"], 400, p=[0.2, 0.6, 0.2])
    table["sex"] = rng.integers(1, 3, 400)
    table.loc[table.index[table["event"] == 1][:2], "region"] = "abroad"  # first, and separated
    # The separated rows carry no information on the other coefficients.
    formula = "event ~ age + sex + C(region, Treatment('south'))"
    expected = np.exp(smf.logit(formula, table[table["region"] != "abroad"]).fit(disp=0).params)

    ratios = estimate_odds_ratios(table, tmp_path).ratios

    actual = {(*ratio.term.predictor_names, ratio.term.contrast): ratio.value for ratio in ratios}
    assert actual == pytest.approx(
        {
            ("age", "per 1"): expected["age"],
            ("sex", "2 vs 1"): expected["sex"],
            ("region", "north vs south"): expected["C(region, Treatment('south'))[T.north]"],
            ("region", "west vs south"): expected["C(region, Treatment('south'))[T.west]"],
        },
        rel=1e-4,
    )
    assert all(ratio.is_estimable for ratio in ratios)


def test_shared_gaps_and_collinear_predictors_do_not_remove_the_odds_ratios(tmp_path):
    table = make_cohort(300)[["age", "glucose", "weight", "event"]]
    table["weight"] = table["weight"].where(table["glucose"].notna())
    table["months"] = 12 * table["age"]
    result = estimate_odds_ratios(table, tmp_path)
    names = [ratio.term.predictor_names for ratio in result.ratios]
    assert names == [("age",), ("glucose",), ("weight",), ("glucose", "weight")]
    assert [term.predictor_names for term in result.collinear_terms] == [("months",)]
    assert all(ratio.is_estimable for ratio in result.ratios)


def test_the_reason_for_omitting_odds_ratios_gives_the_counts():
    y = (np.arange(100) < 14).astype(int)
    assert find_omission_reason(2, y) is None
    assert "14 patients, fewer than 5 for each of the regression's 3" in find_omission_reason(3, y)


def test_each_summary_matches_its_test_in_the_order_of_the_file(tmp_path):
    rng = np.random.default_rng(0)
    events = np.arange(200) % 2
    table = pd.DataFrame(
        {
            "skewed": rng.lognormal(size=200).round(3),
            "normal": (rng.permutation(stats.norm.ppf(np.linspace(0.01, 0.99, 100)))).repeat(2),
            "sex": rng.integers(1, 3, 200),
            "flag": rng.integers(2, size=200),
            "event": events,
        }
    )
    table["normal"] += 0.5 * events

    actual = build_characteristics(table, tmp_path)

    assert list(actual.index) == ["Rows", "skewed", "normal", "sex", "    1", "    2", "flag = 1"]
    cases = table[events == 1]
    assert actual.loc["skewed", "Test"] == "Mann-Whitney"
    assert actual.loc["skewed", "event = 1"].startswith(f"{cases['skewed'].median():.4g} (")
    assert actual.loc["normal", "Test"] == "Student"
    assert actual.loc["normal", "event = 1"] == f"0.5 ± {cases['normal'].std():.3g}"
    assert actual.loc["normal", "SMD"] == f"{0.5 / cases['normal'].std():.2f}"
    assert actual.loc["    2", "event = 1"].startswith(f"{(cases['sex'] == 2).sum()} (")
    for name, label in (("sex", "sex"), ("flag", "flag = 1")):
        expected = stats.chi2_contingency(pd.crosstab(table[name], events), correction=False)
        assert list(actual.loc[label, ["p", "Test"]]) == [f"{expected.pvalue:.3f}", "chi-square"]


def test_a_category_that_only_one_outcome_group_has_is_summarised_without_a_test(tmp_path):
    table = make_cohort(200)
    table["grade"] = np.where(table["event"] == 0, np.resize(["I", "II", "III"], 200), None)
    cohort = check_frame(table.assign(grade=table["grade"].mask(table.index > 60)), tmp_path).cohort
    result = build_characteristics_table(SourceTable("a", "", 200, [], cohort))
    assert [row for row in result.rows if row[0] == "grade"] == [["grade", *[""] * 6]]


def test_the_categorical_difference_matches_a_worked_example():
    # For two levels it is |p - q| / sqrt((p (1 - p) + q (1 - q)) / 2).
    actual = compute_categorical_difference(np.arange(10) < 5, np.arange(10) < 2)
    assert actual == pytest.approx(0.3 / np.sqrt(0.205))
    # The differences are (0, -0.25), and the covariance is [[6, -3], [-3, 7]] / 32.
    actual = compute_categorical_difference(np.array([0, 0, 1, 2]), np.array([0, 1, 2, 2]))
    assert actual == pytest.approx(np.sqrt(0.25**2 * 32 * 6 / 33))


def test_threshold_metrics_agree_with_scikit_learn_and_statsmodels():
    predictions = simulate_calibrated_predictions(0)
    events = predictions.observed.ravel()
    labels = predictions.predicted.ravel() >= 0.3
    _, actual = estimate_threshold_metrics(predictions, [0.5, 0.3], 0)
    ratios = [actual[f"{sign}_likelihood_ratio"].value for sign in ("positive", "negative")]
    assert_allclose(ratios, class_likelihood_ratios(events, labels))
    assert actual["ppv"].value == pytest.approx(precision_score(events, labels))
    assert actual["npv"].value == pytest.approx(precision_score(1 - events, ~labels))
    expected = proportion_confint((1 - events)[~labels].sum(), (~labels).sum(), method="wilson")
    assert_allclose([actual["npv"].low, actual["npv"].high], expected, atol=0.005)


def test_the_calibration_band_matches_the_sampling_error_of_the_lowess_curve():
    grid = [0.2, 0.4, 0.6]
    estimates = []
    half_widths = []
    for seed in range(100):
        predictions = simulate_calibrated_predictions(seed)
        curve = curves.compute_calibration_curve(predictions)
        estimates.append(np.interp(grid, *curve))
        if seed < 10:
            low, high = curves.compute_calibration_band(predictions, curve)
            half_widths.append(np.interp(grid, curve[0], (high - low) / 2))
    assert_allclose(np.mean(half_widths, axis=0), 1.96 * np.std(estimates, axis=0), rtol=0.2)


def test_repeated_rows_do_not_narrow_the_calibration_band():
    widths = []
    for copy_count in (1, 4):
        predictions = simulate_calibrated_predictions(0, copy_count=copy_count)
        curve = curves.compute_calibration_curve(predictions)
        low, high = curves.compute_calibration_band(predictions, curve)
        widths.append((high - low).mean())
    assert widths[1] == pytest.approx(widths[0], rel=0.03)


def test_an_equation_is_recovered_only_from_an_additive_model():
    predictors = [Predictor("age", "number"), Predictor("arm", "category", ["a", "b"])]
    X = np.array([[30, 1], [50, 1], [np.nan, 0], [70, 0], [60, 1]])

    def compute_additive_scores(rows):
        return 2 + 0.1 * np.nan_to_num(rows[:, :1], nan=55) + 3 * (rows[:, 1:] == 0)

    equation = recover_equation(compute_additive_scores, predictors, X)
    assert_allclose(equation.intercepts, [2])
    assert_allclose([term.coefficients for term in equation.terms], [[0.1], [5.5], [3]])
    assert recover_equation(lambda rows: compute_additive_scores(rows) ** 2, predictors, X) is None
