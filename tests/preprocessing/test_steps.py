"""The behavior of each preprocessing step."""

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, fit_on_all_rows, make_cohort
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from riskflock import BPImputer
from riskflock.models.search_space import parse_search_space
from riskflock.preprocessing import (
    SMOTE,
    CollinearityScreen,
    ForestScreen,
    GroupMeanImputer,
    LassoScreen,
    RecursiveElimination,
    TableEncoder,
    UnivariateScreen,
)
from riskflock.preprocessing.settings import StepSettings


@parametrize_with_checks(
    [
        BPImputer(),
        GroupMeanImputer(by=(0,)),
        UnivariateScreen(),
        LassoScreen(folds=2),
        RecursiveElimination(folds=2),
        ForestScreen(trees=5),
        CollinearityScreen(),
    ]
)
@pytest.mark.filterwarnings("ignore:LASSO kept nothing")
def test_steps_pass_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "screen",
    [
        UnivariateScreen(level=0.001),
        LassoScreen(random_state=0),
        RecursiveElimination(keep=2),
        RecursiveElimination(random_state=0),
        ForestScreen(keep=2, trees=50, random_state=0),
    ],
)
def test_screens_select_the_informative_number_and_category(screen):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(600, 4)), rng.integers(3, size=(600, 2))])
    y = 2 * X[:, 1] + 3 * (X[:, 5] == 1) - 1 + rng.logistic(size=600) > 0
    X[::9, 0] = np.nan
    screen.set_params(categories=(4, 5)).fit(X, y)
    selected_indices = set(screen.get_support(indices=True))
    assert {1, 5} <= selected_indices
    assert len(selected_indices) <= 3


def test_collinearity_screen_selects_one_of_a_correlated_pair():
    X = np.random.default_rng(0).normal(size=(100, 3))
    X[:, 2] = X[:, 0] + 0.3 * X[:, 2]
    support = CollinearityScreen().fit(X, X[:, 1]).get_support()
    assert support[1]
    assert support[0] != support[2]


def test_smote_interpolates_between_neighboring_minority_rows():
    X = np.random.default_rng(0).normal(size=(120, 2))
    y = np.arange(120) < 20
    resampled_X, resampled_y = SMOTE(neighbours=3, random_state=0).fit_resample(X, y)
    assert np.bincount(resampled_y).tolist() == [100, 100]
    assert_array_equal(resampled_X[:120], X)

    # A point is on a segment if its distances to the endpoints sum to the segment's length.
    neighbor_indices = pairwise_distances(X[:20] / X.std(axis=0)).argsort(axis=1)[:, 1:4]
    starts = np.repeat(X[:20], 3, axis=0)
    ends = X[neighbor_indices.ravel()]
    synthetic_X = resampled_X[120:]
    distance_sums = pairwise_distances(synthetic_X, starts) + pairwise_distances(synthetic_X, ends)
    segment_lengths = np.linalg.norm(ends - starts, axis=1)
    assert_allclose((distance_sums - segment_lengths).min(axis=1), 0, atol=1e-6)


def test_smote_copies_categories_and_missing_values_from_the_nearer_parent():
    X = np.array([[1, 0, np.nan], [3, 2, 5], *[[9, 1, 0]] * 30])
    resampled_X, _ = SMOTE(categories=(1,), random_state=0).fit_resample(X, np.arange(32) < 2)
    numbers, codes, incomplete_numbers = resampled_X[32:].T
    assert len(numbers) == 28
    assert_array_equal(codes, np.where(numbers < 2, 0, 2))
    assert_array_equal(incomplete_numbers, np.where(numbers < 2, np.nan, 5))
    with pytest.raises(ValueError, match="two training rows"):
        SMOTE().fit_resample(X, np.arange(32) < 1)


def test_smote_balances_the_classes_in_an_imbalanced_learn_pipeline():
    X = np.random.default_rng(0).normal(size=(200, 2))
    X[::7, 0] = np.nan
    pipeline = make_pipeline(SMOTE(random_state=0), TableEncoder(), LogisticRegression())
    risks = pipeline.fit(X, np.arange(200) < 20).predict_proba(X)[:, 1]
    assert risks.shape == (200,)
    assert risks.mean() > 0.35


@pytest.mark.parametrize("model_name", ["logistic", "bp"])
def test_risks_are_corrected_for_smote(model_name, tmp_path):
    table = make_cohort(3000)
    table["event"] &= np.arange(3000) % 4 == 0
    cohort = check_frame(table, tmp_path).cohort
    pipeline = fit_on_all_rows(parse_search_space(model_name, {}, StepSettings(smote=True)), cohort)
    corrected_risks = pipeline.predict_proba(cohort.X)[:, 1]
    features = pipeline[:-1].transform(cohort.X)
    uncorrected_risks = pipeline[-1].classifier.predict_proba(features)[:, 1]
    assert corrected_risks.mean() == pytest.approx(cohort.y.mean(), rel=0.2)
    assert uncorrected_risks.mean() > 0.3


def test_bp_imputer_learns_nonlinear_and_text_columns_under_any_missingness_pattern():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 800)
    expected = pd.DataFrame(
        {"x": x, "copy": 3 * x, "square": x**2, "side": np.where(x > 0, "right", "left")}
    )
    missing_mask = rng.random(expected.shape) < 0.1
    incomplete = expected.mask(missing_mask)
    imputer = BPImputer(random_state=0)

    imputed = imputer.fit_transform(incomplete)

    assert imputed.notna().all(axis=None)
    assert_frame_equal(imputed.mask(missing_mask), incomplete)
    # A linear model has a mean absolute error of 1.
    assert (imputed["square"] - expected["square"])[missing_mask[:, 2]].abs().mean() < 0.4
    assert (imputed["side"] == expected["side"])[missing_mask[:, 3]].mean() > 0.9
    assert_frame_equal(imputer.fit_transform(incomplete, y=x), imputed)
    assert imputer.transform(expected[:1].assign(x=np.nan, side="new"))["side"].item() == "new"


def test_bp_imputer_accepts_numbers_of_object_dtype_and_clips_its_estimates():
    table = make_cohort().astype({"age": object})
    imputer = BPImputer(random_state=0).fit(table)
    imputed = imputer.transform(table[:1].assign(age=pd.NA, weight=1e9))
    assert table["age"].min() < imputed["age"].item() < table["age"].max()
    assert list(imputer.text_levels_) == ["sex", "smoker"]
    with pytest.raises(ValueError, match="sex"):
        imputer.transform(table.drop(columns="sex"))


def test_group_mean_imputer_uses_the_overall_mean_for_a_small_or_unknown_group():
    nan = np.nan
    X = np.array([[0, 20, 1], [0, 25, 2], [0, 29, 6], [0, 30, 10], [1, 20, 11], [0, 21, nan]])
    imputer = GroupMeanImputer(by=(0, 1), cuts={1: [30]}, categories=(0,)).fit(X)
    imputed = imputer.transform([[0, 22, nan], [0, 40, nan], [nan, 22, nan]])
    assert_array_equal(imputed, [[0, 22, 3], [0, 40, 6], [nan, 22, 6]])
