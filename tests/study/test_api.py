"""`run_study`, called as a script or a notebook calls it."""

import json
import re
import sys
from datetime import date
from decimal import Decimal
from textwrap import dedent

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, invoke_cli, make_cohort, run_command, write_csv
from nbclient import NotebookClient
from pandas.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from riskflock import RiskflockError, load_model, read_table, run_study
from riskflock.cli import main
from riskflock.io.frames import convert_to_parquet
from riskflock.study.options import SETTING_PATHS, StudyOptions

QUICK_OPTIONS = {"models": ["logistic"], "trials": 0, "folds": 2, "repeats": 1, "progress": False}


def test_a_frame_gives_the_predictions_of_the_command_line(working_directory, capsys):
    frame = make_cohort().set_index(np.arange(160)[::-1] * 10)
    original_frame = frame.copy()
    write_csv(frame, working_directory / "a.csv")
    options = ["--outcome", "event", "--trials", 2, "--folds", 2, "--seed", 3, "--drop", "sex"]
    invoke_cli("run", "a.csv", "--models", "bp,logistic", *options, "--out", "cli")

    study = run_study(
        frame,
        "event",
        output_directory="<i>python",
        models=["bp", "logistic"],
        trials=2,
        folds=np.int64(2),
        seed=3,
        drop="sex",
    )

    assert_frame_equal(frame, original_frame)
    assert_frame_equal(study.predictions, pd.read_csv("cli/predictions.csv"), check_dtype=False)
    expected_metrics = json.loads((working_directory / "cli/metrics.json").read_text())
    assert study.metrics.to_dict("index") == expected_metrics
    assert study.metrics["log_loss"].is_monotonic_increasing
    assert study.report_path == working_directory / "<i>python" / "report.html"
    assert study.report_path.is_file()
    assert "bp: 9 of 9 fits" in capsys.readouterr().err
    assert study.conclusions[0][0] in repr(study)
    assert "&lt;i&gt;python" in study._repr_html_()
    assert "<i>" not in study._repr_html_()
    risks = load_model(study.name, version=study.version).predict(frame)["risk"]
    assert roc_auc_score(frame["event"], risks) > 0.75


def test_a_frames_rows_keep_their_positions_and_stay_out_of_git(working_directory):
    run_command(working_directory, "git", "init", "--quiet")
    frame = make_cohort().astype({"event": float})
    frame.iloc[5] = None
    frame.loc[9, "event"] = None

    study = run_study(frame, "event", output_directory="out", **QUICK_OPTIONS)

    assert study.predictions["row"].tolist() == [row for row in range(160) if row not in (5, 9)]
    assert any("1 row" in finding.message for finding in study.findings)
    assert "parquet" not in run_command(working_directory, "git", "status", "--short", "-uall")
    stored_table = (working_directory / "out/table.parquet").read_bytes()
    with pytest.raises(RiskflockError, match="event"):
        run_study(frame.drop(columns="event"), "event", output_directory="out", **QUICK_OPTIONS)
    assert (working_directory / "out/table.parquet").read_bytes() == stored_table
    assert "version 1" in invoke_cli("publish", "out")


def test_a_named_index_identifies_patients(working_directory):
    frame = make_cohort().set_index(pd.Index(np.arange(160) // 4, name="patient_id"))
    study = run_study(frame, "event", output_directory="out", group="patient_id", **QUICK_OPTIONS)
    patients = frame.index[study.predictions["row"]]
    assert (study.predictions.groupby(patients)["fold"].nunique() == 1).all()


def test_every_dtype_is_read_as_its_csv_file_is(tmp_path):
    frame = pd.DataFrame(
        {
            "mixed": [1.5, "n/a", 3, None] * 10,
            "nullable": pd.array([1, None, 3, 4] * 10, "Int64"),
            "decimal": [Decimal("1.25"), None, Decimal("2.5"), Decimal(3)] * 10,
            "sparse": pd.arrays.SparseArray([0.0, 0.0, 1.5, 0.0] * 10),
            "interval": pd.cut([1, 5, 9, 9] * 10, 2),
            "date": [date(2020, 1, day) for day in (13, 14, 15, 16)] * 10,
            7: np.float32([0.1, 0.2, 0.3, 0.4] * 10),
        }
    )
    (tmp_path / "a.parquet").write_bytes(convert_to_parquet(frame))
    expected = read_table(write_csv(frame, tmp_path / "a.csv"))
    expected["interval"] = expected["interval"].cat.as_ordered()  # which a CSV file cannot declare
    assert_frame_equal(read_table(tmp_path / "a.parquet"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": np.zeros((9, 9))}, "table must be a path or a DataFrame, not ndarray"),
        ({"table": "absent.csv"}, "absent.csv"),
        ({"table": pd.DataFrame()}, "table.parquet"),
        ({"outcome": None}, "requires a table and its outcome"),
        ({"outcome": "evnt"}, 'Did you mean "event"'),
        ({"fold": 3}, 'no option "fold". Did you mean "folds"'),
        ({"folds": 1}, "validation.folds"),
        ({"scheduler": 3}, "scheduler must be a string"),
        ({"models": {"logit": 1}.keys()}, 'Did you mean "logistic"'),
        ({"jobs": 0}, "jobs must be a positive integer"),
        ({"models": "logit"}, 'Did you mean "logistic"'),
        ({"models": []}, "at least 1"),
        ({"models": [3]}, "expected a scikit-learn estimator, but got int"),
        ({"params": "absent.yaml"}, "absent.yaml"),
        ({"params": {"seeed": 1}}, 'Did you mean "seed"'),
    ],
)
def test_invalid_input_raises_and_writes_nothing(arguments, message, working_directory):
    valid_arguments = {"table": make_cohort(), "outcome": "event", "output_directory": "a/b"}
    with pytest.raises(RiskflockError, match=re.escape(message)):
        run_study(**valid_arguments | QUICK_OPTIONS | arguments)
    assert list(working_directory.iterdir()) == []


def test_every_option_of_run_is_an_argument():
    flags = {parameter.opts[0] for parameter in main.commands["run"].params} - {"--out"}
    explicit_names = run_study.__annotations__.keys() - {"output_directory", "progress"}
    names = (explicit_names | StudyOptions.__annotations__.keys()) - {"options", "return"}
    assert {flag.removeprefix("--").replace("-", "_") for flag in flags} == names
    assert SETTING_PATHS.keys() >= StudyOptions.__annotations__.keys()


@pytest.mark.slow
def test_an_unguarded_script_keeps_its_process_state(working_directory):
    write_csv(make_cohort(), working_directory / "a.csv")
    script = """
        import logging, os, signal, warnings
        import matplotlib, mlflow, optuna, ruamel.yaml

        print("started", flush=True)
        mlflow.set_tracking_uri("sqlite:///caller.db")
        mlflow.sklearn.autolog()
        run_id = mlflow.start_run().info.run_id
        signal.signal(signal.SIGTERM, print)
        logging.basicConfig(level=logging.WARNING)

        def get_state():
            loggers = map(logging.getLogger, ["", "mlflow", "optuna", "alembic", "matplotlib"])
            return (
                dict(os.environ),
                [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
                [(logger.level, list(logger.handlers), logger.disabled) for logger in loggers],
                list(warnings.filters),
                matplotlib.rcParams.copy(),
                mlflow.get_tracking_uri(),
                mlflow.active_run().info.run_id,
            )

        expected_state = get_state()
        import riskflock

        options = {"models": ["logistic"], "trials": 2, "folds": 2, "jobs": 2}
        riskflock.run_study("a.csv", "event", output_directory="out", **options)
        for actual, expected in zip(get_state(), expected_state):
            assert actual == expected, (actual, expected)
        run = mlflow.get_run(run_id)
        assert (run.info.status, run.data.params, run.data.metrics) == ("RUNNING", {}, {})
        assert len(mlflow.search_runs()) == 1
    """
    (working_directory / "script.py").write_text(dedent(script))
    assert run_command(working_directory, sys.executable, "script.py").count("started") == 1


@pytest.mark.slow
def test_the_manuals_walk_through_runs_in_a_notebook_kernel(working_directory, monkeypatch):
    monkeypatch.setenv("RISKFLOCK_JOBS", "2")
    page = (ROOT / "docs/python.md").read_text("utf-8")
    sources = re.findall(r"```python\n(.*?)```", page.partition("\n## run_study")[0], re.S)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))

    NotebookClient(notebook, timeout=280).execute()

    study_cell, prediction_cell, comparison_cell = notebook.cells
    progress, result = (
        output.data["text/html"] for output in study_cell.outputs if "data" in output
    )
    assert '<progress value="13" max="13">' in progress
    assert "<th>ssa-bp</th>" in result
    assert "<th>risk</th>" in prediction_cell.outputs[-1].data["text/html"]
    assert "<th>lda</th>" in comparison_cell.outputs[-1].data["text/html"]
