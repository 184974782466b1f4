"""The environment variables under which MLflow runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# The first three stop MLflow's network calls; the others disable notices and unused services.
REQUIRED_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SKIP_PIP_REQUIREMENTS_CHECK": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Otherwise a saved model takes the project's uv.lock in place of its own requirements.
    "MLFLOW_UV_AUTO_DETECT": "false",
}
DEFAULT_VARIABLES = {
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    # By default, MLflow retries a server that is down for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


def build_mlflow_environment() -> dict[str, str]:
    """Return this process's environment with MLflow's variables added."""
    return DEFAULT_VARIABLES | dict(os.environ) | REQUIRED_VARIABLES


@contextmanager
def apply_mlflow_environment() -> Iterator[None]:
    """Set MLflow's variables within the block, and restore the caller's afterwards."""
    changes = dict(build_mlflow_environment().items() - os.environ.items())
    previous_values = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(previous_values)
