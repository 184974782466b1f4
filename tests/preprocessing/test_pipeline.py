"""The pipeline that is built from the step registry."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import (
    check_frame,
    invoke_cli,
    make_cohort,
    make_cohort_with_outcome,
    post_rows,
    run_server,
    write_csv,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from riskflock.inference.outputs import compute_grades
from riskflock.model_selection.nested import fit_fold
from riskflock.model_selection.settings import TuningSettings
from riskflock.models.search_space import parse_search_space
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.preprocessing import SMOTE, OutlierRemover, PreprocessingPipeline, TableEncoder
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.definition import StepContext
from riskflock.preprocessing.registry import STEP_REGISTRY
from riskflock.preprocessing.screen import Screen
from riskflock.preprocessing.settings import StepSettings

BINARY_STEPS = {
    "group_mean_imputer": {"by": ["sex", "age"], "cuts": {"age": [55]}},
    "bp_imputer": True,
    "univariate_screen": True,
    "lasso": {"folds": 3},
    "forest_screen": {"keep": 3, "trees": 10},
    "collinearity_screen": True,
    "rfe": True,
    "smote": True,
    "scale": "minmax",
    "pca": True,
}
ONE_TRIAL = TuningSettings(trials=1, inner_folds=2)


@dataclass(repr=False, eq=False, kw_only=True)
class DropFirstColumn(Screen):
    def _select_indices(self, X, y, groups):
        self.groups_ = groups
        return np.arange(1, X.shape[1])


def make_context(**arguments):
    return StepContext(
        outcome_type=OUTCOME_REGISTRY["binary"], predictor_names=["age", "sex"], seed=0, **arguments
    )


@pytest.mark.parametrize(
    ("steps", "requires_standardization", "expected_classes"),
    [
        ({}, False, ["TableEncoder"]),
        ({}, True, ["TableEncoder", "StandardScaler"]),
        ({"pca": True}, True, ["TableEncoder", "CoarseMinMaxScaler", "PCA"]),
        ({"pca": True, "scale": "standard"}, False, ["TableEncoder", "StandardScaler", "PCA"]),
        ({"smote": True, "lasso": True, "rfe": False}, False, ["LassoScreen", "SMOTE", "TableEncoder"]),
    ],
)  # fmt: skip
def test_enabled_and_implied_steps_are_built_in_registry_order(
    steps, requires_standardization, expected_classes
):
    context = make_context(requires_standardization=requires_standardization)
    pipeline = StepSettings(**steps).build_pipeline(context)
    assert [type(step).__name__ for _, step in pipeline.steps] == expected_classes


def test_a_cloned_pipeline_reproduces_the_features_of_a_study(tmp_path):
    cohort = check_frame(make_cohort(), tmp_path).cohort
    settings = StepSettings(rfe={"keep": 4}, smote=True, pca=True)
    expected = settings.fit_steps(PreprocessedData.from_cohort(cohort), seed=0)
    pipeline = clone(settings.build_pipeline(make_context()))
    categories = cohort.schema.category_indices

    X, y = pipeline.fit_resample(cohort.X, cohort.y, categories=categories)

    assert len(y) > len(cohort.y)
    assert_array_equal(X, expected.X)
    assert_array_equal(y, expected.y)
    assert_array_equal(pipeline.transform(cohort.X), expected.transform(cohort.X))
    features = clone(pipeline).fit_transform(cohort.X, cohort.y, categories=categories)
    assert_allclose(features, X[: len(cohort.y)], atol=1e-12)


def test_groups_and_category_indices_follow_the_rows_and_columns():
    X = np.column_stack([np.arange(20), np.arange(20) % 3, np.arange(20) ** 2])
    y = np.where(np.arange(20) == 5, 1000.0, 0)
    groups = np.arange(20) // 2
    pipeline = PreprocessingPipeline(
        [("outliers", OutlierRemover()), ("screen", DropFirstColumn()), ("encode", TableEncoder())]
    )
    pipeline.fit(X, y, groups=groups, categories=[1])
    assert_array_equal(pipeline["screen"].groups_, np.delete(groups, 5))
    assert list(pipeline["encode"].levels_) == [0]
    assert pipeline.transform(X).shape == (20, 4)


@pytest.mark.parametrize("groups", [None, np.arange(30) // 2])
def test_a_synthetic_row_has_the_group_of_its_nearer_parent(groups):
    X = np.arange(30.0)[:, None]
    y = (np.arange(30) < 6).astype(int)
    data = PreprocessedData.from_arrays(X, y, groups, categories=())
    output = PreprocessingPipeline([("smote", SMOTE(1, random_state=0))]).fit_data(data)
    parent_indices = output.X[:, 0].round().astype(int)
    assert len(parent_indices) == 48
    assert_array_equal(output.groups, parent_indices if groups is None else groups[parent_indices])
    assert_allclose(output.priors, [0.8, 0.2])
    assert output.fitted_steps == {}


def test_each_step_supports_the_documented_outcome_types():
    expected_type_names = {
        "remove_outliers": {"regression"},
        "univariate_screen": {"binary"},
        "lasso": {"binary"},
        "rfe": {"binary", "multiclass", "regression"},
        "smote": {"binary", "multiclass"},
    }
    type_names = {"binary", "multiclass", "multilabel", "regression"}
    for step in STEP_REGISTRY:
        actual = {name for name in type_names if step.supports_outcome(OUTCOME_REGISTRY[name])}
        assert actual == expected_type_names.get(step.name, type_names), step.name


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"steps__smote": True}, "steps.smote requires a binary or multiclass outcome"),
        ({"steps__group_mean_imputer": {"by": ["sx"]}}, 'Did you mean "sex"'),
        ({"models": ["mixed"]}, "--group"),
    ],
)
def test_a_setting_that_is_invalid_for_the_table_stops_the_study(
    overrides, expected_message, tmp_path
):
    table, _ = make_cohort_with_outcome("regression")
    findings = check_frame(table, tmp_path, **overrides).summary.findings
    assert expected_message in findings[-1].message


@pytest.mark.parametrize(
    ("outcome_type", "model_name", "steps"),
    [
        *(("binary", "logistic", {name: setting}) for name, setting in BINARY_STEPS.items()),
        ("binary", "bp", BINARY_STEPS),
        ("regression", "logistic", {"remove_outliers": {"z": 2}}),
        ("regression", "mixed", {}),
        ("regression", "mixed-bp", {}),
    ],
)
def test_held_out_rows_do_not_affect_any_step(outcome_type, model_name, steps, tmp_path):
    table, _ = make_cohort_with_outcome(outcome_type)
    table["id"] = np.arange(len(table)) // 2
    check_result = check_frame(table, tmp_path)
    fold = check_result.folds[0]
    unchanged_count = 4
    table.loc[fold.test, "event"] = 1 - table.loc[fold.test, "event"]
    table.loc[fold.test[unchanged_count:], ["age", "weight", "smoker"]] = (np.nan, 1e6, "cigars")
    perturbed_cohort = check_frame(table, tmp_path).cohort
    space = parse_search_space(model_name, {}, StepSettings(**steps))

    expected = fit_fold(space, check_result.cohort, fold, ONE_TRIAL, 0)
    actual = fit_fold(space, perturbed_cohort, fold, ONE_TRIAL, 0)

    assert_array_equal(actual.predicted[:unchanged_count], expected.predicted[:unchanged_count])
    assert actual.record.trials == expected.record.trials


@pytest.mark.parametrize(
    ("outcome_type", "params"),
    [
        ("binary", {"steps": BINARY_STEPS, "models": {"bp": None}}),
        ("multilabel", {"steps": {"pca": True}, "grades": True, "models": {"bp": None}}),
        ("regression", {"steps": {"remove_outliers": True}, "models": {"mixed-bp": None}}),
    ],
)
@pytest.mark.slow
def test_a_model_with_steps_is_served(outcome_type, params, working_directory):
    table, outcome = make_cohort_with_outcome(outcome_type)
    table["id"] = np.arange(len(table)) // 2
    params_text = json.dumps(params | {"table": {"path": "a.csv", "outcome": outcome}})
    (working_directory / "params.yaml").write_text(params_text)
    write_csv(table, working_directory / "a.csv")
    output = invoke_cli(
        "run",
        "--params",
        "params.yaml",
        "--trials",
        0,
        "--folds",
        2,
        "--repeats",
        1,
        "--out",
        "out",
    )
    assert ("predictor selection retained" in output) == (outcome_type == "binary")
    invoke_cli("promote", "a")
    invoke_cli("predict", "a", "a.csv", "--out", "predictions.csv")
    with run_server(working_directory, "riskflock", "serve", "a") as port:
        _, response_body = post_rows(port, table)
    served = pd.DataFrame(response_body["predictions"])
    expected = pd.read_csv("predictions.csv", keep_default_na=False)
    assert_frame_equal(served, expected.iloc[:, 1:-1], atol=1e-6, rtol=0)
    if outcome_type == "multilabel":
        assert_allclose(served["grade_stroke"], compute_grades(served["risk_stroke"]))
        assert (served["primary"].str.contains("stroke") == (served["risk_stroke"] >= 0.5)).all()
