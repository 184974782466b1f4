"""References, the limit on predictors and the points score, through a study and its model."""

import json
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import invoke_cli, invoke_model, make_cohort, run_command, run_quick_study, write_csv
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss, roc_auc_score

from riskflock import load_model, run_study

pytestmark = pytest.mark.slow

MODELS = ["ensemble", "logistic", "points"]


def make_table(seed):
    """Return a cohort with a weak score, an incomplete risk, and a filter's noise column."""
    table = make_cohort(400, seed)
    rng = np.random.default_rng(seed + 10)
    table["<b>score"] = (table["glucose"] > 9).astype(int) + rng.integers(0, 3, 400)
    risks = 1 / (1 + np.exp((58 - table["age"]) / 20))
    table["old risk"] = risks.round(3).mask(table.index % 10 == 0)
    return table


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clinic")
    with chdir(directory):
        return run_study(
            write_csv(make_table(0), directory / "a.csv"),
            outcome="event",
            output_directory=directory / "out",
            params={"table": {"filters": {"weight": {"low": 1000}}}},
            models=MODELS,
            trials=0,
            folds=3,
            repeats=1,
            reference_score="<b>score",
            reference_risk="OLD RISK",
            max_predictors=3,
            required_predictor="sex",
            register="ensemble",
        )


@pytest.fixture
def study(shared_study, monkeypatch):
    monkeypatch.chdir(shared_study.output_directory.parent)
    return shared_study


def read_sheets(directory):
    """Return the workbook's sheets as text, by their names without the table's number."""
    sheets = pd.read_excel(
        directory / "tables.xlsx", None, header=None, dtype=str, engine="openpyxl"
    )
    return {name.partition(" ")[2]: sheet for name, sheet in sheets.items()}


def test_a_reference_risk_is_scored_as_given_on_the_rows_that_have_it(study):
    table = make_table(0).dropna(subset="old risk")
    metrics = json.loads((study.output_directory / "metrics.json").read_text())["old risk"]
    assert metrics["auc"] == pytest.approx(roc_auc_score(table["event"], table["old risk"]))
    assert metrics["log_loss"] == pytest.approx(log_loss(table["event"], table["old risk"]))
    assert list(study.metrics.index[-2:]) == ["<b>score", "old risk"]
    row_counts = study.predictions["model"].value_counts().to_dict()
    assert row_counts == dict.fromkeys([*MODELS, "<b>score"], 400) | {"old risk": 360}


def test_differences_from_a_reference_are_paired_on_its_rows(study):
    risks = study.predictions.pivot(index=["row", "outcome"], columns="model", values="risk")
    risks = risks.dropna().reset_index()
    aucs = {name: roc_auc_score(risks["outcome"], risks[name]) for name in [*MODELS, "old risk"]}
    evidence = json.loads((study.output_directory / "evidence.json").read_text())
    differences = evidence["references"]["old risk"]["differences"]
    actual = {item["model"]: item["value"] for item in differences if item["measure"] == "auc"}
    assert actual == pytest.approx({model: aucs[model] - aucs["old risk"] for model in MODELS})
    assert any('existing risk "old risk"' in statement for statement, _ in study.conclusions)


def test_the_registered_model_asks_only_for_the_selected_columns(study, tmp_path):
    model = load_model("a", version=1)
    assert model.schema.predictor_names == ["age", "glucose", "sex"]
    table = make_table(1)
    inputs = table[model.schema.predictor_names]
    expected = model.predict(table)["risk"]
    assert roc_auc_score(table["event"], expected) > 0.75
    assert_allclose(model.predict(inputs)["risk"], expected)
    status, body = invoke_model(model, inputs.to_csv(index=False), "text/csv")
    assert status == 200
    assert_allclose([row["risk"] for row in body["predictions"]], expected)
    assert model.predict(table[:1].assign(weight=500))["outside_training"].item() == "weight"

    path = write_csv(inputs, tmp_path / "inputs.csv")
    invoke_cli("monitor", "a", path, "--version", 1, "--out", tmp_path / "monitor")
    assert "smoker" not in (tmp_path / "monitor" / "drift.csv").read_text()
    invoke_cli("export", "a", "--version", 1, "--out", tmp_path / "export")
    page = (tmp_path / "export" / "calculator.html").read_text()
    assert 'name="glucose"' in page
    assert 'name="smoker"' not in page


def test_the_report_describes_all_three_and_escapes_the_names(study):
    page = study.report_path.read_text()
    for phrase in (
        "At most 3 predictors entered each model",
        "was used without recalibration",
        "The score had at most 6 yes/no items",
    ):
        assert phrase in page
    assert "<b>score" not in page
    sheets = read_sheets(study.output_directory)
    assert {"1", "2", "3", "5 (all)"} <= set(sheets["Number of predictors"][0])
    assert ["sex", "required", "3 of 3 (100%)"] in sheets["Selection frequency"].values.tolist()
    assert "Net benefit 1" in sheets


def test_the_printed_points_give_the_registered_models_risks(study, tmp_path):
    invoke_cli("publish", study.output_directory, "--register", "points")
    sheets = read_sheets(study.output_directory)
    table = make_table(1)
    totals = np.zeros(len(table), int)
    items = sheets["Points"].dropna()
    for name, condition, points, missing_points, _ in items[items[2].str.isdecimal()].values:
        column = table[name]
        if condition.startswith("below "):
            is_met = column < float(condition.removeprefix("below "))
        elif condition.endswith(" or more"):
            is_met = column >= float(condition.removesuffix(" or more"))
        else:
            is_met = column == condition
        totals += np.where(column.isna(), int(missing_points), int(points) * is_met)
    risk_by_total = dict(sheets["Risk by total"].values[:, :2])
    printed_risks = [float(risk_by_total[str(total)].removesuffix("%")) / 100 for total in totals]
    model = load_model("a", version=2)
    assert_allclose(model.predict(table)["risk"], printed_risks, atol=0.0005)
    explanation = model.explain(table[:1])
    total_change = sum(item.contribution for item in explanation.contributions)
    assert explanation.baseline + total_change == pytest.approx(printed_risks[0], abs=0.0005)


def test_an_external_validation_reuses_the_development_conversion(study, tmp_path):
    table = make_table(2).assign(new=lambda rows: -rows["age"])
    table.loc[5:, "old risk"] = np.nan
    path = write_csv(table.drop(columns="smoker"), tmp_path / "b.csv")
    options = ["--version", 1, "--out", tmp_path / "v", "--reference-score", "new", "--all-models"]
    output = invoke_cli("validate", "a", path, *options)
    assert '"OLD RISK", which this table lacks' in output
    assert "Net benefit at the model's threshold" in output
    metrics = json.loads((tmp_path / "v" / "metrics.json").read_text())
    assert set(metrics) == {*MODELS, "<b>score", "new"}
    assert metrics["new"]["auc"] == pytest.approx(roc_auc_score(table["event"], table["age"]))

    training = make_table(0)
    line = sm.Logit(training["event"], sm.add_constant(training["<b>score"])).fit(disp=0)
    expected = line.predict(sm.add_constant(table["<b>score"]))
    predictions = pd.read_csv(tmp_path / "v" / "predictions.csv")
    assert_allclose(predictions.query("model == '<b>score'")["risk"], expected, atol=1e-3)


def test_independence_is_judged_on_the_unselected_columns_too(working_directory):
    """In the model's one input, `smoker`, every patient equals many others."""
    training = make_cohort(200)
    options = ["--max-predictors", 1, "--required-predictor", "smoker"]
    run_quick_study(write_csv(training, working_directory / "a.csv"), *options)
    others = make_cohort(200, seed=3)
    write_csv(others, working_directory / "b.csv")
    invoke_cli("validate", "a", "b.csv", "--version", 1, "--out", "v")
    write_csv(pd.concat([training[:50], others]), working_directory / "c.csv")
    output = invoke_cli("validate", "a", "c.csv", "--version", 1, "--out", "v", fails=True)
    assert "was trained on 50 rows" in output


def test_init_and_dvc_repro_apply_the_options(working_directory):
    write_csv(make_table(0), working_directory / "a.csv")
    options = ["--models", "points", "--folds", 2, "--repeats", 1, "--max-predictors", 2]
    options += ["--required-predictor", "sex", "--reference-risk", "old risk"]
    invoke_cli("init", "a.csv", "--out", "project", "--outcome", "event", *options)
    run_command(working_directory / "project", "dvc", "repro")
    results = working_directory / "project" / "results"
    assert set(json.loads((results / "metrics.json").read_text())) == {"points", "old risk"}
    record = json.loads((results / "models" / "points" / "result.json").read_text())
    assert record["predictors"] == ["age", "sex"]
