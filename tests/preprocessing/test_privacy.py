"""No fitted step stores a patient's data, and the detector finds a model that does."""

import numpy as np
import pytest
from helpers import check_frame, fit_on_all_rows, make_cohort
from numpy.testing import assert_array_equal
from privacy import find_memorized_rows

from riskflock.models.export import export_pipeline
from riskflock.models.search_space import parse_search_space
from riskflock.preprocessing import BPImputer, GroupMeanImputer
from riskflock.preprocessing.settings import StepSettings

STEP_CASES = [
    {},
    {"smote": True},
    {"scale": "minmax"},
    {"group_mean_imputer": {"by": ["sex"]}, "rfe": {"keep": 4}, "smote": True, "pca": True},
    {"bp_imputer": True, "lasso": {"folds": 3}, "forest_screen": {"trees": 5}},
]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return check_frame(make_cohort(), tmp_path_factory.mktemp("cohort")).cohort


def fit_model(model_name, steps, cohort):
    return fit_on_all_rows(parse_search_space(model_name, {}, StepSettings(**steps)), cohort)


@pytest.mark.parametrize("steps", STEP_CASES)
def test_the_detector_finds_every_row_in_a_knn_pipeline(steps, cohort):
    pipeline = fit_model("knn", steps, cohort)
    assert find_memorized_rows(pipeline, cohort.X) == list(range(len(cohort.X)))


def test_the_detector_finds_a_scaled_column_and_a_subset_of_rows_in_json(cohort):
    scaled_column = (3 - 0.01 * cohort.X[:, 0]).astype(np.float32)
    assert len(find_memorized_rows({"values": scaled_column.tolist()}, cohort.X)) == len(cohort.X)
    assert find_memorized_rows([{"rows": cohort.X[[40, 7]].tolist()}], cohort.X) == [7, 40]


@pytest.mark.parametrize(
    ("model_name", "steps"),
    [*(("logistic", steps) for steps in STEP_CASES), ("bp", {"smote": True})],
)
def test_neither_the_pipeline_nor_its_operations_store_a_row(model_name, steps, cohort):
    pipeline = fit_model(model_name, steps, cohort)
    assert find_memorized_rows(pipeline, cohort.X) == []
    assert find_memorized_rows(export_pipeline(pipeline, cohort), cohort.X, pipeline) == []


def test_min_max_scaling_does_not_store_the_extreme_values(cohort):
    scaler = fit_model("logistic", {"scale": "minmax"}, cohort)["scale"]
    weights = make_cohort()["weight"]
    # The encoder puts the numeric predictors first: age, glucose, weight.
    assert scaler.data_min_[2] < weights.min()
    assert scaler.data_max_[2] > weights.max()


def test_no_imputer_stores_a_single_patients_value():
    groups = np.arange(40) // 4
    X = np.column_stack([groups == 0, 150.5 + groups, np.where(groups == 0, 123.456, np.nan)])
    imputer = GroupMeanImputer(by=(0,)).fit(X, groups=groups)
    assert_array_equal(imputer.transform([[1, np.nan, np.nan]]), [[1, 155, np.nan]])
    assert np.isnan(BPImputer().fit_transform(X[3:])[1:, 2]).all()


def test_bp_imputer_rejects_a_free_text_column():
    table = make_cohort().assign(name=[f"Patient {index}" for index in range(160)])
    with pytest.raises(ValueError, match="free text"):
        BPImputer().fit(table)


@pytest.mark.parametrize(
    ("model_name", "patient_count", "is_refused"),
    [("naive-bayes", 1, True), ("naive-bayes", 2, True), ("naive-bayes", 3, False), ("logistic", 2, False)],
)  # fmt: skip
def test_naive_bayes_is_refused_if_a_class_mean_would_disclose_a_patient(
    model_name, patient_count, is_refused, tmp_path
):
    row_indices = np.arange(160)
    table = make_cohort().assign(patient=row_indices // 4, rare=row_indices < 4 * patient_count)
    outcome_columns = ["event", "rare"]
    result = check_frame(
        table, tmp_path, outcome_columns, models=[model_name], table__group="patient"
    )
    assert any(finding.code == "models" for finding in result.summary.findings) == is_refused
