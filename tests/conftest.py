import gc
import os
import sys
from pathlib import Path

import pytest

from riskflock.cli import GC_ALLOCATION_THRESHOLD
from riskflock.tracking.environment import build_mlflow_environment

gc.set_threshold(GC_ALLOCATION_THRESHOLD)  # as the executable does, for speed
os.environ.update(build_mlflow_environment())  # before any test imports MLflow
os.environ["DVC_NO_ANALYTICS"] = "1"
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ["COLUMNS"] = "200"
# The tests run in parallel, so each study takes one worker unless it sets --jobs.
os.environ["RISKFLOCK_JOBS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "UV_RUN_RECURSION_DEPTH"):
    os.environ.pop(name, None)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory, in which a study creates its MLflow store."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_tables():
    directory = Path(os.environ.get("RISKFLOCK_TABLES", "absent")).absolute()
    if not directory.is_dir():
        pytest.skip("RISKFLOCK_TABLES does not name a directory of the public clinical tables")
    return directory
