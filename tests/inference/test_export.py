"""A model document reproduces its fitted pipeline, for every model, step and outcome type."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import check_frame, fit_on_all_rows, make_cohort_with_outcome
from numpy.testing import assert_allclose

from riskflock.exporters import estimators
from riskflock.inference.operations import Chain
from riskflock.models.export import export_pipeline
from riskflock.models.search_space import MODEL_REGISTRY, parse_search_space
from riskflock.preprocessing.settings import StepSettings

OUTCOME_TYPES = ("binary", "multiclass", "multilabel", "regression")
MODEL_CASES = [
    (outcome_type, name)
    for outcome_type in OUTCOME_TYPES
    for name, spec in MODEL_REGISTRY.items()
    if spec.is_storable
    and not spec.member_names
    and (outcome_type == "binary" or not spec.requires_single_event)
    and (spec.supports_regression if outcome_type == "regression" else spec.supports_classification)
]


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    cohort_by_type = {}
    for outcome_type in OUTCOME_TYPES:
        table, outcome = make_cohort_with_outcome(outcome_type, 240)
        table["patient_id"] = np.arange(240) // 2
        table.loc[::9, "smoker"] = None
        directory = tmp_path_factory.mktemp(outcome_type)
        cohort_by_type[outcome_type] = check_frame(table, directory, outcome).cohort
    return cohort_by_type


def assert_document_reproduces_pipeline(cohort, model, settings=None, steps=None):
    """Compare on rows that were not fitted, with missing values and an extreme one."""
    training = cohort.select_rows(np.arange(160))
    pipeline = fit_on_all_rows(
        parse_search_space(model, settings or {}, StepSettings.parse(steps)), training
    )
    operations = json.loads(json.dumps(export_pipeline(pipeline, training), allow_nan=False))
    rng = np.random.default_rng(0)
    inputs = np.where(rng.random((80, cohort.X.shape[1])) < 0.15, np.nan, cohort.X[160:])
    inputs[0, 0] = 400
    expected = cohort.schema.outcome.predict_scores(pipeline, inputs)
    assert np.ptp(expected, axis=0).max() > 0.01
    assert_allclose(Chain(operations).apply(inputs), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("outcome_type", "model"), MODEL_CASES)
def test_every_storable_model_is_reproduced(outcome_type, model, cohorts):
    assert_document_reproduces_pipeline(cohorts[outcome_type], model)


@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu", "hidden_layers": 2, "scaling": "minmax"},
        {"activation": "logistic", "one_hot": True, "scaling": "standard"},
        {"activation": "identity", "loss": "squared_error", "output_activation": "identity"},
        {"solver": "lm", "hidden_units": 3, "epochs": 5, "output_activation": "logistic"},
    ],
)
def test_every_network_variant_is_reproduced(outcome_type, settings, cohorts):
    assert_document_reproduces_pipeline(cohorts[outcome_type], "bp", settings)


STEP_CASES = [
    ("regression", {"remove_outliers": {"z": 1.5}}),
    ("multiclass", {"max_predictors": 3, "required_predictors": "sex"}),
    ("binary", {"group_mean_imputer": True}),
    ("binary", {"group_mean_imputer": {"by": ["smoker"]}}),
    ("binary", {"group_mean_imputer": {"by": ["sex", "age"], "cuts": {"age": [45, 60]}}}),
    ("binary", {"group_mean_imputer": {"by": ["weight", "age"]}}),
    ("multilabel", {"bp_imputer": True}),
    ("binary", {"univariate_screen": True}),
    ("binary", {"lasso": True}),
    ("multiclass", {"forest_screen": {"keep": 3, "trees": 10}}),
    ("binary", {"collinearity_screen": {"correlation": 0.01}}),
    ("regression", {"rfe": {"keep": 2}}),
    ("binary", {"smote": True}),
    ("multiclass", {"smote": True, "scale": "standard"}),
    ("binary", {"scale": "minmax"}),
    ("regression", {"pca": True}),
]


@pytest.mark.parametrize("model", ["logistic", "decision-tree"])
@pytest.mark.parametrize(("outcome_type", "steps"), STEP_CASES)
def test_every_step_is_reproduced(outcome_type, steps, model, cohorts):
    assert_document_reproduces_pipeline(cohorts[outcome_type], model, steps=steps)


def test_the_step_cases_cover_every_step():
    assert {name for _, steps in STEP_CASES for name in steps} == set(StepSettings.model_fields)


@pytest.mark.filterwarnings("ignore:Label .* is present in all training examples")
@pytest.mark.parametrize("model", ["logistic", "random-forest", "gradient-boosting", "bp"])
def test_a_label_that_does_not_vary_is_reproduced(model, cohorts):
    cohort = cohorts["multilabel"]
    assert_document_reproduces_pipeline(replace(cohort, y=cohort.y * [1, 0]), model)


def test_a_value_on_a_threshold_takes_the_branch_that_scikit_learn_takes(cohorts):
    cohort = cohorts["binary"]
    pipeline = fit_on_all_rows(parse_search_space("decision-tree", {}), cohort)
    operations = export_pipeline(pipeline, cohort)
    thresholds = [
        threshold
        for tree in operations[1]["trees"]
        for feature, threshold in zip(tree["features"], tree["thresholds"], strict=True)
        if feature == 0
    ]
    inputs = np.resize(cohort.X, (len(thresholds), cohort.X.shape[1]))
    inputs[:, 0] = thresholds
    assert_allclose(Chain(operations).apply(inputs)[:, 0], pipeline.predict_proba(inputs)[:, 1])


def test_a_document_that_differs_from_its_pipeline_is_refused(cohorts, monkeypatch):
    cohort = cohorts["binary"]
    pipeline = fit_on_all_rows(parse_search_space("logistic", {}), cohort)
    monkeypatch.setitem(estimators._LOGISTIC, "function", "identity")
    with pytest.raises(AssertionError, match="does not reproduce the fitted estimator"):
        export_pipeline(pipeline, cohort)
