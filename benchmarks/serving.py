"""Scoring over HTTP and at the command line, against release 0.2.0 in the same run."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event
from time import perf_counter, sleep
from timeit import repeat
from urllib.error import URLError

import pandas as pd
from commands import (
    Tables,
    create_release_environment,
    measure_megabytes,
    post_request,
    run_command,
    run_server,
)
from reading import CATEGORICAL_PREDICTOR_COUNT, write_cohort

STUDY_OPTIONS = ("a.csv", "--outcome", "event", "--trials", 0, "--folds", 2, "--out", "out")
OVERRIDE_OPTIONS = ("--override", "--reason", "A benchmark")
MIN_WIDE_PREDICTORS = 100
RISK_TOLERANCE = 1e-9
CLIENT_COUNT = 16
SWITCH_COUNT = 10
MAX_REQUESTS_PER_CLIENT = 200_000
SWITCH_TIMEOUT_SECONDS = 60

# For each predictor count: a case's label, the request's format, its number of rows, and the
# number of timed requests.
REQUEST_CASES = {
    30: [
        ("One row, 30 predictors", "records", 1, 300),
        ("100,000 rows, as records", "records", 100_000, 3),
        ("100,000 rows, split", "split", 100_000, 3),
        ("100,000 rows, CSV", "csv", 100_000, 3),
    ],
    5000: [("One row, 5,000 predictors", "records", 1, 7)],
}


def compare_with_release() -> Tables:
    """Yield the times and the memory of both releases, each with a model that it trained."""
    python = create_release_environment()
    programs = [path.with_name("riskflock") for path in (python, Path(sys.executable))]
    rows = []
    for model, predictor_count in (("ssa-bp", 30), ("ssa-bp", 5000), ("random-forest", 30)):
        released, current = (_measure_program(path, model, predictor_count) for path in programs)
        for label, value in current.items():
            ratio = f"{released[label] / value:.1f}x"
            rows.append([model, label, f"{released[label]:,.1f}", f"{value:,.1f}", ratio])
    yield "Scoring", pd.DataFrame(rows, columns=["Model", "Case", "0.2.0", "Now", "Ratio"])


def _measure_program(program: Path, model: str, predictor_count: int) -> dict[str, float]:
    """Return each case's median time in milliseconds, or its memory in megabytes."""
    measurements = {}
    with TemporaryDirectory() as directory:
        is_wide = predictor_count >= MIN_WIDE_PREDICTORS
        numeric_count = predictor_count - CATEGORICAL_PREDICTOR_COUNT
        write_cohort(Path(directory, "a.csv"), 200 if is_wide else 2000, numeric_count)
        run_command(directory, program, "run", *STUDY_OPTIONS, "--models", model)
        run_command(directory, program, "promote", "a", *OVERRIDE_OPTIONS)
        with run_server(directory, "a", program) as (port, process):
            for label, request_format, row_count, request_count in REQUEST_CASES[predictor_count]:
                path = write_cohort(Path(directory, "b.csv"), row_count + 4, numeric_count, 1)
                request = _build_request(pd.read_csv(path)[:row_count], request_format)
                times = repeat(
                    partial(post_request, port, *request), number=1, repeat=request_count
                )
                measurements[f"{label}, ms"] = 1e3 * median(times)
                if (row_count, predictor_count) == (1, 30):
                    measurements["The server's memory after that, MB"] = measure_megabytes(process)
        if not is_wide:
            write_cohort(Path(directory, "b.csv"), 100, numeric_count, 1)
            command = (program, "predict", "a", "b.csv", "--out", "predictions.csv")
            times = [run_command(directory, *command).seconds for _ in range(5)]
            measurements["`predict` on 100 rows, ms"] = 1e3 * median(times)
    return measurements


def _build_request(frame: pd.DataFrame, request_format: str) -> tuple[bytes, str]:
    """Return the body and the content type that send the predictors of `frame`."""
    frame = frame.drop(columns=["patient_id", "event"])
    if request_format == "csv":
        return frame.to_csv(index=False).encode(), "text/csv"
    body = f'{{"dataframe_{request_format}": {frame.to_json(orient=request_format)}}}'
    return body.encode(), "application/json"


def switch_under_load() -> Tables:
    """Yield what concurrent clients receive while the champion is promoted and rolled back."""
    with TemporaryDirectory() as directory:
        frame = pd.read_csv(write_cohort(Path(directory, "a.csv"), 500, 28))
        expected_risks = {}
        for version, model in enumerate(("ssa-bp", "logistic"), 1):
            run_command(directory, "riskflock", "run", *STUDY_OPTIONS, "--models", model)
            options = ("--version", version, "--out", "p.csv")
            run_command(directory, "riskflock", "predict", "a", "a.csv", *options)
            expected_risks[version] = pd.read_csv(Path(directory, "p.csv"))["risk"].tolist()
        run_command(directory, "riskflock", "promote", "a", "--version", 1, *OVERRIDE_OPTIONS)
        requests = [_build_request(frame[index : index + 1], "records") for index in frame.index]
        stop_event = Event()

        def send_requests(port: int) -> Counter[str]:
            counts = Counter[str]()
            while not stop_event.is_set() and counts["Requests"] < MAX_REQUESTS_PER_CLIENT:
                index = counts["Requests"] % len(requests)
                counts["Requests"] += 1
                try:
                    response = json.loads(post_request(port, *requests[index]))
                except URLError, OSError:
                    counts["Errors"] += 1
                    continue
                expected = expected_risks[response["model_version"]][index]
                if abs(response["predictions"][0]["risk"] - expected) > RISK_TOLERANCE:
                    counts["Incorrect responses"] += 1
            return counts

        with run_server(directory, "a") as (port, _), ThreadPoolExecutor(CLIENT_COUNT) as executor:
            futures = [executor.submit(send_requests, port) for _ in range(CLIENT_COUNT)]
            try:
                delays = [
                    _switch_champion(directory, port, requests[0], version)
                    for version in (2, 1) * SWITCH_COUNT
                ]
            finally:
                stop_event.set()
            totals = sum((future.result() for future in futures), Counter[str]())
    row = {key: f"{totals[key]:,}" for key in ("Requests", "Errors", "Incorrect responses")}
    yield "Switching", pd.DataFrame([row | {"Maximum delay": f"{max(delays):.1f} s"}])


def _switch_champion(directory: str, port: int, request: tuple[bytes, str], version: int) -> float:
    """Make `version` the champion. Return the seconds from the command's end until it is served."""
    if version == 1:
        run_command(directory, "riskflock", "rollback", "a")
    else:
        run_command(directory, "riskflock", "promote", "a", "--version", version, *OVERRIDE_OPTIONS)
    start_time = perf_counter()
    while json.loads(post_request(port, *request))["model_version"] != version:
        if perf_counter() - start_time > SWITCH_TIMEOUT_SECONDS:
            raise TimeoutError(f"version {version} is not served after {SWITCH_TIMEOUT_SECONDS} s")
        sleep(0.02)
    return perf_counter() - start_time
