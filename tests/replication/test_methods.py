"""The papers' methods other than preprocessing steps."""

import numpy as np
from helpers import check_frame, make_cohort
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from riskflock.estimators import MixedModel
from riskflock.inference.outputs import assign_label_roles, compute_grades
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.search_space import parse_search_space
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.replication.syndromes import compute_syndrome_metrics
from riskflock.stats.univariate import compare_groups


class NearestRowRegressor(BaseEstimator):
    def fit(self, X, y, groups):
        self.X_ = X
        self.y_ = y
        return self

    def predict(self, X):
        return self.y_[pairwise_distances(X, self.X_).argmin(axis=1)]


@parametrize_with_checks([MixedModel()])
def test_mixed_model_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_network_covariate_is_cross_fitted_by_patient():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 3
    X = rng.normal(size=(100, 2))[groups]
    y = rng.normal(size=100)[groups] + rng.normal(0, 0.1, 300)
    model = MixedModel(NearestRowRegressor()).fit(X, y, groups)
    # With in-sample predictions, the coefficient would be 1.
    assert abs(model.coef_[-1]) < 0.3


def test_size_rule_sets_the_hidden_units():
    model_spec = parse_search_space("bp", {"size_rule": 6, "one_hot": True}).build_model_spec({})
    resolved_spec = model_spec.resolve_auto_parameters(
        np.zeros((4, 5)), np.array([0, 1, 0, 1]), OUTCOME_REGISTRY["binary"]
    )
    assert resolved_spec.hidden_units == 8


def test_the_recorded_hidden_units_are_the_result_of_size_rule(tmp_path):
    cohort = check_frame(make_cohort(), tmp_path).cohort
    space = parse_search_space("bp", {"size_rule": 2})
    fit_result = fit_fold(space, cohort, None, TuningSettings(trials=0), 0)
    assert fit_result.record.settings["hidden_units"] == 5
    (network,) = (spec for spec in fit_result.operations if spec["type"] == "network")
    assert np.shape(network["layers"][0]["biases"])[1] == 5


def test_grades_roles_and_syndrome_metrics_match_a_worked_example():
    risks = np.array([[0.95, 0.5, 0.7, 0.6, 0.1], [0.09, 0.49, 0.3, 0.9, 0.0]])
    assert_allclose(compute_grades(risks), [[1, 0.6, 0.8, 0.6, 0.2], [0, 0.4, 0.4, 1, 0]])
    roles = assign_label_roles(risks)
    assert roles.tolist() == [
        ["primary", "", "primary", "secondary", ""],
        ["", "", "", "primary", ""],
    ]
    observed = np.array([[1, 1, 1, 1, 0], [0, 0, 0, 1, 0]])
    assert list(compute_syndrome_metrics(observed, roles != "").values()) == [0.8, 0.9, 0.5]


def test_the_summary_of_a_single_patient_group_is_suppressed():
    values = np.append(np.arange(20.0), 731.4)
    comparison = compare_groups(values, np.arange(21) == 20, category=False)
    assert comparison.summaries[1] == "too few to show"
