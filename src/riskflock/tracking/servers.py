"""MLflow's UI, on loopback."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from riskflock.errors import redact_credentials
from riskflock.serving.server import HOST
from riskflock.tracking.environment import build_mlflow_environment
from riskflock.tracking.store import Store


def get_ui_address(store: Store, port: int) -> str:
    """Return the UI's base URL: that of a tracking server, or else `port` on loopback."""
    if is_tracking_server(store):
        return redact_credentials(store.uri).rstrip("/")
    return f"http://{HOST}:{port}"


def is_tracking_server(store: Store) -> bool:
    """Return whether `store` is reached over HTTP, and so has its own UI."""
    return store.uri.startswith(("http://", "https://"))


def exec_ui(store: Store, port: int) -> NoReturn:
    """Replace this process by MLflow's UI on `port`, so that signals reach the server."""
    # The store's URI may hold a password, so it is not passed as an argument.
    environment = build_mlflow_environment() | {
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        # MLflow starts uvicorn from the PATH, and the environment may not be activated.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
    sys.stdout.flush()
    options = ["--workers", "1", "--no-serve-artifacts", "--host", HOST, "--port", str(port)]
    os.execve(sys.executable, [sys.executable, "-m", "mlflow", "server", *options], environment)
