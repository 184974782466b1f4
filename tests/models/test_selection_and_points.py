"""The limit on predictors and the points score, within a fold."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, make_cohort, make_cohort_with_outcome
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from riskflock.inference.operations import Chain
from riskflock.model_selection.nested import FitResult, fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.points.search import select_items
from riskflock.models.points.spec import PointsClassifier
from riskflock.models.search_space import parse_search_space
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.predictor_limit import ForwardSelection
from riskflock.preprocessing.settings import StepSettings

NO_TUNING = TuningSettings(trials=0)


def fit_model(model, study, fold, cohort=None, **steps):
    space = parse_search_space(model, {}, StepSettings(**steps))
    return fit_fold(space, cohort or study.cohort, fold, NO_TUNING, 0)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return check_frame(make_cohort(300), tmp_path_factory.mktemp("study"))


def test_selection_finds_a_u_shape_a_category_and_missingness_but_not_a_duplicate():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 30))
    X[:, 5] = rng.integers(0, 4, 600)
    X[:, 9] = X[:, 2] + rng.normal(0, 0.01, 600)
    is_missing = rng.random(600) < 0.3
    X[is_missing, 20] = np.nan
    y = X[:, 2] + X[:, 11] ** 2 + 2 * (X[:, 5] == 2) + 2 * is_missing + rng.normal(0, 1, 600)
    selector = ForwardSelection(max_count=4, categories=(5,), continuous=True).fit(X, y)
    assert set(selector.get_support(indices=True)) in ({2, 5, 11, 20}, {9, 5, 11, 20})


@pytest.mark.parametrize("outcome_type", OUTCOME_REGISTRY)
def test_every_outcome_type_keeps_the_required_and_the_strongest_column(outcome_type, tmp_path):
    table, outcome = make_cohort_with_outcome(outcome_type)
    study = check_frame(table, tmp_path, outcome)
    fit = fit_model("logistic", study, study.folds[0], max_predictors=2, required_predictors="SEX")
    assert fit.record.predictors == ["age", "sex"]
    assert list(fit.record.metrics_by_predictor_count) == [1, 2, 5]


def test_later_steps_keep_required_columns_and_an_imputers_groups(study):
    steps = StepSettings(
        max_predictors=4,
        required_predictors="weight",
        group_mean_imputer={"by": ["sex"]},
        rfe={"keep": 1},
    )
    data = steps.fit_steps(PreprocessedData.from_cohort(study.cohort), 0)
    assert data.names == ["age", "sex", "weight"]


def test_each_point_of_the_curve_is_the_model_with_that_limit(study):
    fold = study.folds[0]
    curve = fit_model("logistic", study, fold, max_predictors=3).record.metrics_by_predictor_count
    for count, steps in [(1, {"max_predictors": 1}), (5, {})]:
        risks = fit_model("logistic", study, fold, **steps).predicted
        assert curve[count]["log_loss"] == pytest.approx(log_loss(study.cohort.y[fold.test], risks))


def test_a_members_checkpoint_keeps_its_predictions_by_count(study):
    fit = fit_model("gradient-boosting", study, study.folds[0], max_predictors=2)
    restored = FitResult.from_json(fit.to_json())
    assert restored.record == fit.record
    assert_array_equal(restored.predicted_by_count[1], fit.predicted_by_count[1])


def test_held_out_outcomes_do_not_affect_the_selection(study):
    fold = study.folds[0]
    y = study.cohort.y.copy()
    y[fold.test] = study.cohort.X[fold.test, 4] > 3200
    expected = fit_model("logistic", study, fold, max_predictors=4)
    actual = fit_model("logistic", study, fold, replace(study.cohort, y=y), max_predictors=4)
    assert_array_equal(actual.predicted, expected.predicted)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "steps"), [("logistic", {"max_predictors": 5}), ("points", {})])
def test_200_columns_of_noise_score_an_auc_near_a_half(model, steps, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((600, 200))).add_prefix("x")
    study = check_frame(table.assign(event=rng.integers(0, 2, 600)), tmp_path)
    risks = np.empty(600)
    for fold in study.folds:
        risks[fold.test] = fit_model(model, study, fold, **steps).predicted[:, 0]
    assert roc_auc_score(study.cohort.y, risks) == pytest.approx(0.5, abs=0.07)  # three SEs


def test_the_item_search_equals_an_exhaustive_one():
    rng = np.random.default_rng(1)
    values = rng.standard_normal((200, 4))
    indicators = (values[:, :, None] > [-0.7, 0, 0.7]).reshape(200, -1).astype(float)
    targets = values @ [1, 0.8, 0.5, 0] + rng.standard_normal(200)

    def compute_error(items):
        return np.linalg.lstsq(np.column_stack([np.ones(200), indicators[:, items]]), targets)[1]

    expected = min(combinations(range(12), 3), key=compute_error)
    actual = select_items(indicators, targets, np.arange(12) // 3, [], 3)
    assert sorted(actual) == list(expected)


def test_a_planted_score_is_recovered_with_positive_points():
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.integers(0, 10, 20_000), rng.integers(0, 3, 20_000), rng.integers(0, 5, (20_000, 2))]
    ).astype(float)
    X[:, 3] = np.where(X[:, 3] == 0, 1, np.nan)  # a checkbox
    totals = 3 * (X[:, 0] < 4) + 2 * (X[:, 1] == 1) + (X[:, 3] == 1)
    y = (rng.random(len(X)) < expit(0.7 * totals - 2)).astype(int)
    classifier = PointsClassifier(3, 3, categories=(1,)).fit(X, y)
    score = classifier.score_
    assert score.column_indices == [0, 1, 3]
    assert_array_equal(score.compute_totals(X), totals)
    assert score.list_totals() == list(range(7))
    assert_allclose([score.intercept, score.slope], [-2, 0.7], atol=0.06)
    risks = Chain(score.build_operations()).apply(X)
    assert_allclose(risks[:, 0], classifier.predict_proba(X)[:, 1])


def test_a_required_predictor_has_an_item_even_if_it_is_noise(study):
    record = fit_model("points", study, None, required_predictors="weight").record
    assert "weight" in [record.predictors[item.index] for item in record.points_score.items]


def test_a_limited_score_has_several_items_on_its_few_predictors(study):
    record = fit_model("points", study, None, max_predictors=2, required_predictors="sex").record
    assert record.predictors == ["age", "sex"]
    assert len(record.points_score.items) > 2


def test_a_score_without_a_possible_item_predicts_the_prevalence():
    X = np.zeros((40, 2))
    classifier = PointsClassifier(6, 5).fit(X, (np.arange(40) < 10).astype(int))
    assert_allclose(Chain(classifier.score_.build_operations()).apply(X), 0.25)
