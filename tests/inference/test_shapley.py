"""Contributions are Shapley values: they add up, and agree with the shap library."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_cohort, make_cohort_with_outcome, train_model, write_csv
from numpy.testing import assert_allclose
lazy import shap

from riskflock import RiskflockError
from riskflock.inference import shapley
from riskflock.inference.rows import RowParser
from riskflock.inference.shapley import ShapleyDesign
from riskflock.io.settings import ReadSettings
from riskflock.lifecycle.explanation import explain_row


def compute_library_values(compute_score, inputs, reference):
    """Return shap's exact values. It explains indicators, because it does not mask NaN."""
    values = []
    for row in inputs:
        explainer = shap.explainers.Exact(
            lambda masks, row=row: compute_score(np.where(masks == 1, row, reference)),
            np.zeros((1, len(row))),
        )
        values.append(explainer(np.ones((1, len(row)))).values[0])
    return np.array(values)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_csv(make_cohort(), tmp_path_factory.mktemp("model") / "a.csv")
    return train_model(path)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["bp", "gradient-boosting"])
@pytest.mark.parametrize("outcome_type", ["binary", "multiclass", "multilabel", "regression"])
def test_exact_contributions_equal_those_of_shap(outcome_type, model_name, tmp_path):
    table, outcome = make_cohort_with_outcome(outcome_type)
    model = train_model(write_csv(table, tmp_path / "a.csv"), outcome, model_name)
    patient = {"age": 71, "glucose": None, "weight": 2900, "sex": "male", "smoker": "former"}
    inputs = RowParser(model.schema).parse_rows({name: [patient[name]] for name in patient}).inputs

    explanation = model.explain(pd.DataFrame([patient]), model.document.outputs.score_columns[-1])

    (expected,) = compute_library_values(
        lambda rows: model.compute_scores(rows)[:, -1], inputs, model.typical_values
    )
    actual = {item.predictor: item.contribution for item in explanation.contributions}
    assert_allclose([actual[name] for name in model.schema.predictor_names], expected, atol=1e-9)


@pytest.mark.slow
def test_sampled_contributions_are_close_to_those_of_shap():
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.4, (15, 4))
    inputs = rng.standard_normal((5, 15))

    def compute_scores(rows):
        return 1 / (1 + np.exp(-np.tanh(rows @ weights).sum(axis=1, keepdims=True)))

    expected = compute_library_values(lambda rows: compute_scores(rows)[:, 0], inputs, np.zeros(15))
    for evaluation_count, tolerance in [(4096, 0.01), (256, 0.04)]:
        design = ShapleyDesign(15, evaluation_count)
        actual = design.compute_values(compute_scores, inputs, np.zeros(15), np.zeros(5, int))
        assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize("predictor_count", [3, 40])
def test_a_pairwise_interaction_is_shared_equally_in_batches_of_any_size(
    predictor_count, monkeypatch
):
    monkeypatch.setattr(shapley, "MAX_BATCH_CELLS", 130)
    inputs = np.random.default_rng(0).standard_normal((7, predictor_count))

    def compute_scores(rows):
        return np.column_stack([rows[:, 0] + rows[:, 1] * rows[:, 2], np.zeros(len(rows))])

    actual = ShapleyDesign(predictor_count, 256).compute_values(
        compute_scores, inputs, np.zeros(predictor_count), np.arange(7) % 2
    )
    expected = np.zeros(inputs.shape)
    expected[::2, 0] = inputs[::2, 0]
    expected[::2, 1:3] = inputs[::2, 1:2] * inputs[::2, 2:3] / 2
    assert_allclose(actual, expected, atol=1e-12)


def test_the_explain_columns_add_up_from_the_typical_patient(model):
    table = make_cohort(30, seed=1)
    outputs = model.predict(table, explain=5)
    explanation = model.explain(table.iloc[[4]])
    typical_patient = {item.predictor: item.typical_value for item in explanation.contributions}
    assert float(typical_patient["age"]) == pytest.approx(55, abs=2)
    baseline = model.predict(pd.DataFrame([typical_patient]))["risk"].item()

    contributions = outputs.filter(like="contribution_")
    assert_allclose(baseline + contributions.sum(axis=1), outputs["risk"])
    assert (contributions.abs().diff(axis=1).iloc[:, 1:] <= 0).all(axis=None)
    assert_allclose([explanation.baseline, explanation.prediction], [baseline, outputs["risk"][4]])
    assert_allclose([item.contribution for item in explanation.contributions], contributions.loc[4])


def test_a_row_of_a_file_is_explained_in_files_that_git_ignores(model, tmp_path):
    table = make_cohort(3).assign(age=[50, 150.5, 60], glucose=None)
    path = write_csv(table, tmp_path / "b.csv")
    directory = tmp_path / "out"
    for row_number, message in [(None, "Choose one with --row"), (4, "the table has 3 rows")]:
        with pytest.raises(RiskflockError, match=message):
            explain_row(model, path, row_number, directory, ReadSettings())
    with pytest.raises(RiskflockError, match='no output "x"'):
        explain_row(model, path, 2, directory, ReadSettings(), "x")

    _, _, findings = explain_row(model, path, 2, directory, ReadSettings())

    assert [finding.column or finding.code for finding in findings] == ["outside"]
    actual = pd.read_csv(directory / "explanation.csv", index_col="predictor")
    assert actual.loc[["age", "glucose"], "value"].tolist() == ["150.5", "missing"]
    assert_allclose(actual["contribution"].sum(), model.predict(table)["risk"][1])
    assert "age = 150.5" in (directory / "waterfall.svg").read_text()
    ignored_names = (directory / ".gitignore").read_text().split()
    assert {f"/{path.name}" for path in directory.glob("[!.]*")} <= set(ignored_names)
