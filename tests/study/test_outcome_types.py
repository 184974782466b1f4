"""Multi-class, multi-label and continuous outcomes, from the input file to the model server."""

import json

import pandas as pd
import pytest
from helpers import (
    invoke_cli,
    make_cohort_with_outcome,
    post_rows,
    run_server,
    search_runs,
    write_csv,
)
from pandas.testing import assert_frame_equal

pytestmark = pytest.mark.slow

OUTPUT_COLUMNS = {
    "multiclass": ["risk_mild", "risk_moderate", "risk_severe", "label"],
    "multilabel": ["risk_event", "risk_stroke", "label_event", "label_stroke"],
    "regression": ["prediction"],
}


@pytest.mark.parametrize("kind", OUTPUT_COLUMNS)
def test_each_outcome_type_is_tuned_tracked_and_served(kind, working_directory):
    table, outcome_columns = make_cohort_with_outcome(kind)
    options = [argument for name in outcome_columns for argument in ("--outcome", name)]
    options += ["--models", "ssa-bp,logistic", "--trials", 2, "--folds", 2, "--repeats", 2]
    table_path = write_csv(table, working_directory / "a.csv")
    assert kind in invoke_cli("run", table_path, *options, "--out", "out")

    loss_metric = "rmse" if kind == "regression" else "log_loss"
    metrics = json.loads((working_directory / "out" / "metrics.json").read_text())
    logged_losses = {
        run.info.run_name: run.data.metrics[loss_metric]
        for run in search_runs(working_directory, "a", "model")
    }
    assert logged_losses == {model: metrics[model][loss_metric] for model in metrics}
    predictions = pd.read_csv(working_directory / "out" / "predictions.csv")
    assert len(predictions) == 160 * 2 * 2
    assert {name for name in OUTPUT_COLUMNS[kind] if "label" not in name} < set(predictions)

    invoke_cli("promote", "a")
    invoke_cli("predict", "a", "a.csv", "--out", "p.csv")
    with run_server(working_directory, "riskflock", "serve", "a") as port:
        served_predictions = pd.DataFrame(post_rows(port, table)[1]["predictions"])
    assert list(served_predictions) == [
        *OUTPUT_COLUMNS[kind],
        "outside_training",
        "imputed_predictors",
    ]
    file_predictions = pd.read_csv("p.csv", keep_default_na=False).drop(columns="model_version")
    assert_frame_equal(served_predictions, file_predictions, atol=1e-6, rtol=0)
    if kind == "regression":
        errors = served_predictions["prediction"] - table["event"]
        assert errors.abs().mean() < 0.6 * table["event"].std()
    else:
        labels = served_predictions.iloc[:, -3]
        assert (labels == table[outcome_columns[-1]]).mean() > 0.55
