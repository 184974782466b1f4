"""A study that is published from a notebook or script leaves that process as it was."""

import json
import logging
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import make_cohort, run_command, search_runs, write_csv

from riskflock.tracking.isolation import preserve_process_state

pytestmark = pytest.mark.slow

PROGRAM = """
import json, logging, os, signal, sys, warnings
from riskflock.cli import main
from riskflock.tracking.isolation import preserve_process_state

LOGGER_NAMES = ["", "mlflow", "alembic", "sqlalchemy.engine", "optuna", "urllib3.connectionpool"]

def get_state():
    loggers = map(logging.getLogger, LOGGER_NAMES)
    state = {
        "environment": dict(os.environ),
        "handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "loggers": [(x.level, x.propagate, x.disabled, *x.handlers, *x.filters) for x in loggers],
        "filters": list(warnings.filters),
    }
    if uses_mlflow:
        state["uris"] = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
        state["run"] = mlflow.get_run(mlflow.active_run().info.run_id).to_dictionary()
        state["experiment"] = mlflow.tracking.fluent._get_experiment_id()
        state["runs"] = mlflow.search_runs(search_all_experiments=True)["run_id"].tolist()
        state["models"] = len(mlflow.search_logged_models())
    return state

uses_mlflow = sys.argv[1] == "True"
logging.basicConfig(level=logging.ERROR)
logging.getLogger("alembic").setLevel(logging.CRITICAL)
if uses_mlflow:
    import mlflow
    mlflow.set_tracking_uri("sqlite:///caller.db")
    mlflow.set_registry_uri("sqlite:///caller.db")
    del os.environ["MLFLOW_TRACKING_URI"]  # so that the study is published to its own store
    mlflow.set_experiment("notebook")
    mlflow.sklearn.autolog()
    mlflow.start_run()
expected = get_state()
with preserve_process_state():
    arguments = "run a.csv --outcome event --models logistic --trials 2 --folds 2 --out out"
    main(arguments.split(), standalone_mode=False)
actual = get_state()
with open("changes.json", "w") as file:
    json.dump([name for name in expected if actual[name] != expected[name]], file)
"""


@pytest.mark.parametrize("uses_mlflow", [False, True])
def test_a_study_changes_none_of_the_callers_state(uses_mlflow, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("MLFLOW_") and name != "MLFLOW_DISABLE_TELEMETRY":
            monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")  # the caller's MLflow must stay offline
    write_csv(make_cohort(), tmp_path / "a.csv")
    run_command(tmp_path, sys.executable, "-c", PROGRAM, str(uses_mlflow))
    assert json.loads((tmp_path / "changes.json").read_text()) == []
    (model_run,) = search_runs(tmp_path, "a", "model")
    assert "mlflow.parentRunId" not in model_run.data.tags


def test_state_is_restored_after_an_exception(monkeypatch):
    monkeypatch.setenv("RISKFLOCK_TEST_CHANGED", "1")
    monkeypatch.setenv("RISKFLOCK_TEST_REMOVED", "1")
    logger = logging.getLogger("caller")

    def get_state():
        logger_state = logger.level, logger.propagate, list(logger.handlers)
        handler = signal.getsignal(signal.SIGTERM)
        return dict(os.environ), logger_state, handler, list(warnings.filters)

    @preserve_process_state()
    def change_state():
        os.environ.update(RISKFLOCK_TEST_CHANGED="2", RISKFLOCK_TEST_ADDED="2")
        del os.environ["RISKFLOCK_TEST_REMOVED"]
        logger.setLevel(logging.DEBUG)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
        signal.signal(signal.SIGTERM, lambda *_: None)
        warnings.simplefilter("ignore")
        raise KeyboardInterrupt

    expected = get_state()
    with pytest.raises(KeyboardInterrupt):
        change_state()
    assert get_state() == expected


def test_state_can_be_preserved_outside_the_main_thread():
    with ThreadPoolExecutor() as executor:
        assert executor.submit(preserve_process_state()(lambda: 1)).result() == 1
