"""The network estimators, tested through the scikit-learn API."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from riskflock import BPClassifier, BPRegressor
from riskflock.estimators import base
from riskflock.estimators.solvers import SOLVERS
from riskflock.estimators.training_data import TrainingData
from riskflock.preprocessing import TableEncoder
from riskflock.swarm import ILSO, SSA, SWARMS

UNREGULARIZED = {"alpha": 0, "early_stopping": False, "n_networks": 1, "random_state": 0}


def make_binary_data(n_rows, n_features=6, intercept=0.0, seed=0):
    """Return `X`, `y`, and the true risks."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    true_risks = expit(intercept + 1.5 * X[:, 0] - X[:, 1] + 0.5 * X[:, 2])
    return X, (rng.random(n_rows) < true_risks).astype(int), true_risks


def predict_risks(model, X):
    return model.predict_proba(X)[:, 1]


@parametrize_with_checks([BPClassifier(), BPRegressor(), TableEncoder()])
def test_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_default_fit_runs_the_search_and_the_solver():
    X, y, _ = make_binary_data(300)
    model = BPClassifier(random_state=0).fit(X, y)
    assert 2300 < model.n_evaluations_ <= 2500
    assert model.fitness_curve_[-1] < model.fitness_curve_[0] - 0.02
    assert len(model.loss_curve_) == len(model.validation_curve_) == model.n_iter_
    assert model.stop_reason_ == "validation"
    assert model.alpha_ > 0


def test_default_is_calibrated_and_stable_across_seeds():
    X, y, _ = make_binary_data(800)
    X_test, _, true_risks = make_binary_data(4000, seed=1)
    models = [BPClassifier(random_state=seed).fit(X, y) for seed in range(3)]
    risks = np.array([predict_risks(model, X_test) for model in models])
    assert np.abs(risks - true_risks).mean() < 0.045
    assert risks.std(axis=0).mean() < 0.015


@pytest.mark.parametrize(
    ("scenario", "n_rows", "n_features", "intercept", "auc_tolerance"),
    [
        ("outliers", 400, 6, 0, 0.02),
        ("mixed_scales", 400, 6, 0, 0.02),
        ("constant_column", 400, 6, 0, 0.02),
        ("rare_outcome", 3000, 6, -5, 0.02),
        ("high_dimensional", 150, 600, 0, 0.13),
    ],
)
def test_default_is_robust(scenario, n_rows, n_features, intercept, auc_tolerance):
    X, y, _ = make_binary_data(n_rows, n_features, intercept)
    X_test, y_test, true_risks = make_binary_data(5000, n_features, intercept, seed=1)
    match scenario:
        case "outliers":
            X[:4, 0] = 1e9
            X[4:6, 1] = -1e300
        case "mixed_scales":
            for matrix in (X, X_test):
                matrix *= [1e-9, 1e9, 1, 1, 1e5, 1]
                matrix[:, 2] += 1e6
        case "constant_column":
            X[:, 3] = 0.1

    risks = predict_risks(BPClassifier(random_state=0).fit(X, y), X_test)

    assert roc_auc_score(y_test, risks) > roc_auc_score(y_test, true_risks) - auc_tolerance
    assert log_loss(y_test, risks) < log_loss(y_test, np.full(len(y_test), y_test.mean()))
    assert risks.mean() == pytest.approx(y_test.mean(), rel=0.25)


def test_learns_the_xor_of_two_binary_columns():
    X = np.random.default_rng(0).integers(2, size=(300, 2))
    y = X[:, 0] ^ X[:, 1]
    assert BPClassifier(random_state=0).fit(X, y).score(X, y) == 1


def test_groups_prevent_leakage_into_the_validation_folds():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.standard_normal((80, 20)), 5, axis=0) + rng.normal(0, 0.01, (400, 20))
    y = np.repeat(rng.integers(2, size=80), 5)
    X_test = rng.standard_normal((500, 20))

    ungrouped = BPClassifier(random_state=0).fit(X, y)
    grouped = BPClassifier(random_state=0).fit(X, y, groups=np.arange(400) // 5)

    # `y` is independent of `X`, so any variance in the risks is overfitting.
    assert predict_risks(grouped, X_test).std() < predict_risks(ungrouped, X_test).std() / 2


def test_validation_folds_are_disjoint_and_stratified():
    X, y, _ = make_binary_data(200)
    survey_weight = 1000.0
    data = TrainingData(X, y[:, None].astype(float), np.full(len(y), survey_weight))
    fractions = data.draw_validation_weights(5, 5, np.random.default_rng(0)) / survey_weight
    assert set(fractions.flat) == {0, 1}
    assert_array_equal(fractions.sum(axis=0), 1)
    assert np.ptp(fractions @ y) <= 1


def test_large_table_selects_alpha_on_a_sample(monkeypatch):
    monkeypatch.setattr(base, "MAX_ALPHA_SELECTION_ROWS", 500)
    X, y, true_risks = make_binary_data(2000)
    model = BPClassifier(random_state=0).fit(X, y)
    assert np.isclose(model.alpha_, np.array(base.ALPHA_CANDIDATES) / 2, rtol=0.1).any()
    assert np.abs(predict_risks(model, X) - true_risks).mean() < 0.04


def test_fit_depends_on_sample_weights_but_not_on_row_order():
    X, y, _ = make_binary_data(200)
    model = BPClassifier(random_state=0)
    baseline_risks = predict_risks(model.fit(X, y), X)
    assert_array_equal(predict_risks(model.fit(X[::-1], y[::-1]), X), baseline_risks)
    weighted_risks = predict_risks(model.fit(X, y, sample_weight=1 + 4 * y), X)
    assert weighted_risks.mean() > baseline_risks.mean() + 0.15


@pytest.mark.parametrize("swarm", SWARMS)
def test_fit_without_a_solver_keeps_the_best_weights_of_the_search(swarm):
    X, y, _ = make_binary_data(200)
    model = BPClassifier(4, swarm=swarm, solver=None, bound=0.7, **UNREGULARIZED).fit(X, y)
    training_loss = log_loss(y, predict_risks(model, X))
    assert training_loss == pytest.approx(model.fitness_curve_[-1], rel=1e-5)
    assert np.abs(model.weights_[0, :-1]).max() <= 0.7 + 1e-6
    assert model.n_iter_ == 0
    assert model.loss_curve_ == []


def test_solver_starts_from_the_result_of_the_search():
    X, y, _ = make_binary_data(200)
    parameters = {"solver": "gd", "learning_rate_init": 1e-9, "max_iter": 1, **UNREGULARIZED}
    model = BPClassifier(**parameters).fit(X, y)
    assert model.loss_curve_[0] == pytest.approx(model.fitness_curve_[-1], rel=1e-5)
    model_without_swarm = BPClassifier(swarm=None, **parameters).fit(X, y)
    assert model_without_swarm.n_evaluations_ == 0
    assert len(model_without_swarm.fitness_curve_) == 0


@pytest.mark.parametrize(
    ("n_features", "parameters", "n_weights"),
    [
        (8, {"hidden_layer_sizes": (50, 50), "swarm": ILSO(30, 10), "bound": 0.1,
             "solver": "gd"}, 3051),
        (5, {"hidden_layer_sizes": 8, "solver": "lm", "one_hot": True, "scaling": "minmax",
             "output_activation": "identity", "swarm": SSA(30, 5, producer_share=0.7)}, 66),
        (10, {"hidden_layer_sizes": 7, "solver": "scg", "one_hot": True, "loss": "squared_error",
              "activation": "logistic", "swarm": None}, 93),
    ],
)  # fmt: skip
def test_published_architectures_can_be_configured(n_features, parameters, n_weights):
    X, y, _ = make_binary_data(200, n_features)
    model = BPClassifier(**parameters, **UNREGULARIZED, learning_rate_init=0.1, max_iter=200)
    risks = model.fit(X, y).predict_proba(X)
    assert model.weights_.shape == (1, n_weights)
    assert_allclose(risks.sum(axis=1), 1)
    assert roc_auc_score(y, risks[:, 1]) > 0.8


@pytest.mark.parametrize("solver", SOLVERS)
def test_solver_fits_multiclass_multilabel_and_continuous_outcomes(solver):
    parameters = {"hidden_layer_sizes": 4, "solver": solver, "alpha": 1e-3, "n_networks": 2}
    parameters |= {"max_iter": 15} if solver == "sgd" else {"learning_rate_init": 0.1}
    X, class_indices = load_wine(return_X_y=True)

    class_names = np.array(["a", "b", "c"])
    classifier = BPClassifier(**parameters, random_state=0).fit(X, class_names[class_indices])
    assert_array_equal(classifier.classes_, class_names)
    assert np.mean(classifier.predict_proba(X).argmax(axis=1) == class_indices) > 0.9

    labels = np.column_stack([class_indices == 0, class_indices > 0, X[:, 1] > 2])
    assert np.mean(classifier.fit(X, labels).predict(X) == labels) > 0.85

    targets = 1000 * X[:, 0] + 500 * X[:, 1]
    regressor = BPRegressor(**parameters, random_state=0).fit(X, targets)
    assert r2_score(targets, regressor.predict(X)) > 0.85


@pytest.mark.parametrize("solver", ["gd", "sgd", "adam"])
def test_divergence_warns_and_keeps_finite_risks(solver):
    X, y, _ = make_binary_data(100)
    model = BPClassifier(activation="relu", solver=solver, learning_rate_init=1e12, **UNREGULARIZED)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.fit(X, y)
    assert model.stop_reason_ == "diverged"
    assert log_loss(y, predict_risks(model, X)) < 0.75


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"solver": "lm", "hidden_layer_sizes": (50, 50)}, 'solver="scg"'),
        ({"solver": "lm", "loss": "log_loss"}, "squared_error"),
        ({"solver": None, "swarm": None}, "cannot both be None"),
        ({"swarm": "sparrow"}, "'ssa'"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"alpha": -1}, "alpha"),
    ],
)
def test_error_describes_the_invalid_parameter(parameters, message):
    X, y, _ = make_binary_data(50)
    with pytest.raises(ValueError, match=message):
        BPClassifier(**parameters).fit(X, y)


def test_grid_search_sets_nested_swarm_parameters_through_a_pipeline():
    X, y, _ = make_binary_data(120)
    frame = pd.DataFrame(X).add_prefix("x").mask(X > 2)
    pipeline = make_pipeline(TableEncoder(), BPClassifier(swarm=SSA(10, 2), random_state=0))
    search = GridSearchCV(pipeline, {"bpclassifier__swarm__iterations": [3]}, cv=2)
    search.fit(frame, np.where(y, "case", "control"))
    assert len(search.best_estimator_[-1].fitness_curve_) == 4
    assert set(search.predict(frame)) == {"case", "control"}


def test_pickle_size_is_independent_of_the_row_count():
    def get_pickle_size(n_rows):
        X, y, _ = make_binary_data(n_rows)
        return len(pickle.dumps(BPClassifier(**UNREGULARIZED, max_iter=5).fit(X, y)))

    assert get_pickle_size(100) == get_pickle_size(5000)


def test_encoder_uses_only_statistics_of_its_training_rows():
    X_train = np.array([[1, 0, 7, 0], [3, 2, 7, 1], [np.nan, 3, 7, 1], [8, 3, 7, 1]])
    X_test = [[np.nan, 1, 9, 0], [5, 2, 7, np.nan]]
    encoded = TableEncoder(categories=(1, 3)).fit(X_train).transform(X_test)
    assert_array_equal(encoded, [[3, 0.25, 0.25, 0.5, 0, 1], [5, 0, 1, 0, 0.75, 0]])
