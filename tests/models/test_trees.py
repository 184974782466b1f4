"""The tree learner agrees with scikit-learn's, and its stored trees disclose no patient."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import check_frame, fit_on_all_rows, make_cohort_with_outcome
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from riskflock.exporters import export_estimator
from riskflock.inference.operations import Chain
from riskflock.models.baselines import GradientBoosting, RandomForest
from riskflock.models.export import export_pipeline
from riskflock.models.search_space import parse_search_space
from riskflock.models.trees import kernel
from riskflock.models.trees.estimators import bin_features

BOOSTING_SETTINGS = {
    "learning_rate": 0.2,
    "max_iter": 8,
    "max_depth": 3,
    "min_samples_leaf": 15,
    "l2_regularization": 2.0,
}


def make_rows(class_count, row_count=240, seed=0):
    """Return four features and an outcome, which is continuous if `class_count` is 0."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, 4)).round(2)
    y = X[:, 0] + X[:, 1] * (X[:, 2] > 0) + 0.7 * rng.standard_normal(row_count)
    return X, np.digitize(y, [0.3, 1.2][: class_count - 1]) if class_count else y


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_boosting_without_sampling_equals_scikit_learn(class_count):
    X, y = make_rows(class_count)
    spec = GradientBoosting(**BOOSTING_SETTINGS, subsample=1, max_features=1, max_bins=255)
    if class_count:
        expected = HistGradientBoostingClassifier(**BOOSTING_SETTINGS).fit(X, y).predict_proba(X)
        actual = spec.build_classifier(0).fit(X, y).predict_proba(X)
    else:
        expected = HistGradientBoostingRegressor(**BOOSTING_SETTINGS).fit(X, y).predict(X)
        actual = spec.build_regressor(0).fit(X, y).predict(X)
    assert_allclose(actual, expected, atol=1e-6)  # scikit-learn's gradients are float32


@pytest.mark.parametrize("class_count", [0, 3])
def test_a_tree_on_a_bootstrap_sample_equals_cart(class_count):
    X, y = make_rows(class_count)
    weights = np.random.default_rng(0).poisson(1, len(y)).astype(float)
    if class_count:
        cart = DecisionTreeClassifier(min_samples_leaf=15).fit(X, y, weights)
        expected = cart.predict_proba(X)
        targets = np.eye(class_count)[y]
    else:
        expected = DecisionTreeRegressor(min_samples_leaf=15).fit(X, y, weights).predict(X)[:, None]
        targets = y.reshape(-1, 1)

    bins, cuts = bin_features(X, 255)
    tree = kernel.grow_tree(bins, cuts, weights, targets, np.ones(len(y)), 99, 15, 4, 0.0, 0)
    actual = np.zeros(targets.shape)
    kernel.add_leaf_values(actual, 0, X, *tree)
    assert len(np.unique(expected)) > 5
    assert_allclose(actual[weights > 0], expected[weights > 0], atol=1e-12)


def test_the_forest_is_as_accurate_as_scikit_learn_and_never_certain():
    X, y = make_rows(2, 2400)
    reference = RandomForestClassifier(min_samples_leaf=5, max_features=0.33, random_state=0)
    expected_loss = log_loss(y[400:], reference.fit(X[:400], y[:400]).predict_proba(X[400:]))
    forest = RandomForest(max_samples=None).build_classifier(0)
    assert (
        log_loss(y[400:], forest.fit(X[:400], y[:400]).predict_proba(X[400:]))
        < expected_loss + 0.005
    )
    assert forest.fit(y[:, None], y).predict_proba(y[:, None]).min() > 1e-4


def test_bins_have_equal_counts_apart_from_a_repeated_value():
    values = np.concatenate([np.zeros(700), np.arange(1, 301)])
    bins, cuts = bin_features(np.column_stack([values, values > 299, np.full(1000, 7)]), 4)
    assert_allclose(cuts, [[0.5, 100.5, 200.5], [0.5, np.inf, np.inf], [np.inf] * 3])
    assert np.bincount(bins[0]).tolist() == [700, 100, 100, 100]


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1, 1e30])
def test_no_cut_is_a_training_value(scale):
    values = np.array([-3, 0, 0.1 + 0.2, 0.3, 2, 4, 6, 1000.123456, 1000.123457]) * scale
    bins, cuts = bin_features(values[:, None], 255)
    assert bins[0].tolist() == [0, 1, 2, 2, 3, 4, 5, 6, 7]
    assert not np.isin(cuts, values).any()


def find_trees(operations):
    for operation in operations:
        yield from operation.get("trees", [])
        for branch in operation.get("branches", []):
            yield from find_trees(branch)


@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "multilabel", "regression"])
@pytest.mark.parametrize(
    ("model", "count_setting"),
    [("random-forest", "n_estimators"), ("gradient-boosting", "max_iter")],
)
def test_a_stored_leaf_has_more_rows_than_a_patient(model, count_setting, outcome_type, tmp_path):
    table, outcome = make_cohort_with_outcome(outcome_type, 60)
    patient_indices = np.arange(480) // 8
    table = table.loc[patient_indices].assign(patient_id=patient_indices)
    table["weight"] += np.arange(480) % 8
    cohort = check_frame(table, tmp_path, outcome).cohort
    space = parse_search_space(model, {"min_samples_leaf": 3, count_setting: 10})
    pipeline = fit_on_all_rows(space, cohort)
    features = pipeline[:-1].transform(cohort.X)

    trees = list(find_trees(export_pipeline(pipeline, cohort)))
    assert max(len(tree["values"]) for tree in trees) > 3
    for tree in trees:
        indexed_tree = tree | {"values": np.arange(len(tree["values"]))[:, None]}
        chain = Chain([{"type": "trees", "trees": [indexed_tree], "single_precision": False}])
        leaves = chain.apply(features)[:, 0].astype(int)
        assert np.bincount(leaves, minlength=len(tree["values"])).min() > 8
        assert pd.Series(cohort.groups).groupby(leaves).nunique().min() > 1
        assert not (features[:, tree["features"]] == tree["thresholds"]).any()


@pytest.mark.parametrize(
    "spec",
    [RandomForest(n_estimators=5, max_samples=100), GradientBoosting(max_iter=5, max_bins=32)],
)
def test_the_seed_alone_determines_the_fit(spec):
    X, y = make_rows(0)
    first, other, second = [spec.build_regressor(seed).fit(X, y).predict(X) for seed in (1, 2, 1)]
    assert_array_equal(first, second)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [RandomForestClassifier(3, random_state=0), HistGradientBoostingClassifier(max_iter=3)],
)
def test_the_scikit_learn_trees_of_earlier_releases_still_export(classifier, class_count):
    X, y = make_rows(class_count)
    operations = export_estimator(classifier.fit(X, y), class_count)
    assert_allclose(Chain(operations).apply(X), classifier.predict_proba(X))


@pytest.mark.slow
def test_building_an_estimator_does_not_import_numba():
    code = (
        "import sys; from riskflock.models.baselines import RandomForest; "
        "RandomForest().build_classifier(0); sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
