"""Running commands and servers in subprocesses, and measuring their time and memory."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter, sleep
from typing import NamedTuple
from urllib.request import Request, urlopen

import pandas as pd
import psutil

# mealpy pins NumPy 1.26, which has no build for a later Python.
PEER_PYTHON_VERSION = "3.12"
RELEASE_COMMIT = "cb01789"  # 0.2.0
PARAMS_PATH = Path(__file__).parents[1] / "params.yaml"
MIN_SAMPLING_INTERVAL_SECONDS = 0.05
MAX_SAMPLING_INTERVAL_SECONDS = 0.5
SERVER_START_TIMEOUT_SECONDS = 60
SERVER_POLL_INTERVAL_SECONDS = 0.2
REQUEST_TIMEOUT_SECONDS = 120

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"},
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DVC_NO_ANALYTICS": "1",
}

# What a benchmark section yields: the title and the contents of each result table.
type Tables = Iterator[tuple[str, pd.DataFrame]]


class Measurement(NamedTuple):
    """A command's wall time, peak `measure_megabytes` (0 if not measured) and standard output."""

    seconds: float
    megabytes: float
    output: str


def run_command(
    directory: str | Path, *command: object, measure_memory: bool = False
) -> Measurement:
    """Run `command` in `directory`. Raise `RuntimeError` if its exit code is not 0."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        peak_megabytes = 0.0
        start_time = perf_counter()
        process = psutil.Popen(
            list(map(str, command)), cwd=directory, env=ENVIRONMENT, stdout=stdout, stderr=stderr
        )
        while measure_memory and process.poll() is None:
            peak_megabytes = max(peak_megabytes, measure_megabytes(process))
            # Sampling uses CPU time, so the interval grows by 1% of the elapsed time.
            interval = MIN_SAMPLING_INTERVAL_SECONDS + (perf_counter() - start_time) / 100
            sleep(min(interval, MAX_SAMPLING_INTERVAL_SECONDS))
        exit_code = process.wait()
        seconds = perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if exit_code:
            raise RuntimeError(
                f"{command} exited with {exit_code}:\n{stdout.read()}{stderr.read()}"
            )
        return Measurement(seconds, peak_megabytes, stdout.read())


def measure_megabytes(process: psutil.Process) -> float:
    """Return the proportional set size of `process` and its descendants, in megabytes."""
    byte_count = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            byte_count += member.memory_full_info().pss
    return byte_count / 1e6


@contextmanager
def run_server(
    directory: str | Path, model_name: str, program: str | Path = "riskflock"
) -> Iterator[tuple[int, psutil.Process]]:
    """Serve `model_name` on a free loopback port, and yield the port and the process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [program, "serve", model_name, "--port", str(port)]
    with psutil.Popen(
        command,
        cwd=directory,
        env=ENVIRONMENT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            _wait_for_port(port)
            yield port, process
        finally:
            process.terminate()


def _wait_for_port(port: int) -> None:
    deadline = perf_counter() + SERVER_START_TIMEOUT_SECONDS
    while perf_counter() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        sleep(SERVER_POLL_INTERVAL_SECONDS)
    raise TimeoutError(f"no server listens on port {port} after {SERVER_START_TIMEOUT_SECONDS} s")


def post_request(port: int, body: bytes, content_type: str = "application/json") -> bytes:
    """Post `body` to /invocations and return the response's body. An error status raises."""
    request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": content_type})
    with urlopen(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
        return response.read()


def create_environment(name: str, packages: Sequence[str], python_version: str) -> Path:
    """Install `packages` in the virtual environment `name` beside this file. Return its Python."""
    directory = Path(__file__).with_name(name)
    python = directory / "bin" / "python"
    if not python.exists():
        run_command(".", "uv", "venv", "--no-project", "--python", python_version, directory)
    run_command(".", "uv", "pip", "install", "--compile-bytecode", "--python", python, *packages)
    return python


def create_release_environment() -> Path:
    """Install release 0.2.0 from this repository's history, and return its Python."""
    repository_uri = Path(__file__).parents[1].as_uri()
    return create_environment(".released", [f"git+{repository_uri}@{RELEASE_COMMIT}"], "3.15")
