"""End-to-end time and memory of the Python interface, the command line, DVC and HTTP."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cases import measure_min_seconds
from commands import PARAMS_PATH, Measurement, Tables, post_request, run_command, run_server
from reading import CATEGORICAL_PREDICTOR_COUNT, write_cohort

from riskflock.datasets import PIMA

type Transform = Callable[[pd.DataFrame], pd.DataFrame]

TABLE_ARGUMENTS = ("a.csv", "--outcome", "event")
# With two trials a study is short, and its fixed costs dominate.
STUDY_ARGUMENTS = (*TABLE_ARGUMENTS, "--trials", 2)
MAX_DVC_PREDICTORS = 100
FIT_SCRIPT = """
from riskflock import BPClassifier, read_table
table = read_table("a.csv", drop="patient_id").select_dtypes("number")
BPClassifier(random_state=0).fit(table.filter(like="lab").fillna(50), table["event"])
"""


def _add_second_label(frame: pd.DataFrame) -> pd.DataFrame:
    noise = np.random.default_rng(2).normal(0, 10, len(frame))
    return frame.assign(stroke=(frame["lab_1"] + noise > 55).astype(int))


def _group_into_visits(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(patient_id=frame["patient_id"] // 4)


# Each case is (row count, predictor count, transform).
TABLE_CASES: dict[str, tuple[int, int, Transform | None]] = {
    "150 x 10": (150, 10, None),
    "5,000 x 30": (5_000, 30, None),
    "500 x 5,000": (500, 5_000, None),
    "1,000 x 20, two labels": (1_000, 20, _add_second_label),
    "1,000 x 20, grouped": (1_000, 20, _group_into_visits),
}


def measure_interfaces() -> Tables:
    """Yield the start-up time, then each step's time and memory for each of `TABLE_CASES`."""
    help_seconds = measure_min_seconds(partial(run_command, ".", "riskflock", "--help"))
    import_mlflow = partial(run_command, ".", sys.executable, "-c", "import mlflow")
    import_seconds = measure_min_seconds(import_mlflow, budget_seconds=4)
    row = {
        "riskflock --help": f"{help_seconds:.3f} s",
        "import mlflow": f"{import_seconds:.2f} s",
        "Ratio": f"{help_seconds / import_seconds:.2f}",
    }
    yield "Start", pd.DataFrame([row])
    columns = {
        label: {step: _format_measurement(value) for step, value in _measure_steps(*case).items()}
        for label, case in TABLE_CASES.items()
    }
    yield "Interfaces", pd.DataFrame(columns).rename_axis("Six models, two trials").reset_index()


def measure_row_scaling() -> Tables:
    """Yield each step's time and memory with 10,000 and with 100,000 rows."""
    small_measurements = _measure_steps(10_000, 50)
    large_measurements = _measure_steps(100_000, 50)
    rows = []
    for step, small in small_measurements.items():
        large = large_measurements[step]
        rows.append(
            {
                "Six models, two trials": step,
                "10,000 x 50": _format_measurement(small),
                "100,000 x 50": _format_measurement(large),
                "Time": f"{large.seconds / small.seconds:.1f}x",
                "Memory": f"{large.megabytes / small.megabytes:.1f}x" if small.megabytes else "",
            }
        )
    yield "Ten times the rows", pd.DataFrame(rows)


def measure_large_study() -> Tables:
    """Yield the time and memory of the default study on 100,000 rows and 50 predictors."""
    with TemporaryDirectory() as directory:
        write_cohort(Path(directory, "a.csv"), 100_000, 50 - CATEGORICAL_PREDICTOR_COUNT, seed=10)
        command = ("riskflock", "run", *TABLE_ARGUMENTS, "--out", "out")
        study = run_command(directory, *command, measure_memory=True)
        row = {"The default study": _format_measurement(study)}
        row |= _measure_report(directory, study.seconds)
    yield "100,000 x 50", pd.DataFrame([row])


def measure_worker_speedup(repeat_counts: Sequence[int] = (1, 2)) -> Tables:
    """Yield the time of the default Pima study with one and with two workers."""
    rows = []
    for repeat_count in repeat_counts:
        options = ("--params", PARAMS_PATH, "--repeats", repeat_count, "--out", "out")
        command = ("riskflock", "run", PIMA, *options)
        with TemporaryDirectory() as directory:
            serial_seconds = run_command(directory, *command, "--jobs", 1).seconds
        with TemporaryDirectory() as directory:
            parallel_seconds = run_command(directory, *command, "--jobs", 2).seconds
            report_cells = _measure_report(directory, parallel_seconds)
        rows.append(
            {
                "Repeats": repeat_count,
                "One worker": f"{serial_seconds:.1f} s",
                "Two workers": f"{parallel_seconds:.1f} s",
                "Speedup": f"{serial_seconds / parallel_seconds:.2f}x",
                **report_cells,
            }
        )
    yield "The default study on Pima", pd.DataFrame(rows)


def _measure_steps(
    row_count: int, predictor_count: int, transform: Transform | None = None
) -> dict[str, Measurement]:
    """Run each step of a project on a synthetic table. DVC runs only on narrow, plain tables."""
    arguments = list(STUDY_ARGUMENTS)
    if transform is _add_second_label:
        arguments += ["--outcome", "stroke"]
    commands: dict[str, tuple] = {
        "read_table, BPClassifier().fit": (sys.executable, "-c", FIT_SCRIPT),
        "check": ("riskflock", "check", *arguments),
        "init": ("riskflock", "init", *arguments, "--out", "."),
        "dvc repro": ("dvc", "repro"),
        "dvc repro, unchanged": ("dvc", "repro"),
        "run": ("riskflock", "run", *arguments, "--name", "b", "--out", "studies/b"),
        "promote": ("riskflock", "promote", "b", "--override", "--reason", "A benchmark"),
        "predict": ("riskflock", "predict", "b", "later.csv", "--out", "out.csv"),
        "validate": ("riskflock", "validate", "b", "later.csv", "--out", "studies/later"),
    }
    if transform is not None or predictor_count >= MAX_DVC_PREDICTORS:
        commands = {step: command for step, command in commands.items() if command[0] != "dvc"}
    numeric_count = predictor_count - CATEGORICAL_PREDICTOR_COUNT
    with TemporaryDirectory() as directory:
        for seed, name in enumerate(("a.csv", "later.csv"), 10):
            path = write_cohort(Path(directory, name), row_count, numeric_count, seed)
            frame = pd.read_csv(path)
            (transform(frame) if transform else frame).to_csv(path, index=False)
        measurements = {
            step: run_command(directory, *command, measure_memory=True)
            for step, command in commands.items()
        }
        with run_server(directory, "b") as (port, _):
            for step, rows in (("HTTP, one row", frame[:1]), ("HTTP, all rows", frame)):
                body = json.dumps({"dataframe_split": json.loads(rows.to_json(orient="split"))})
                send_request = partial(post_request, port, body.encode())
                seconds = measure_min_seconds(send_request, max_repeats=20, budget_seconds=15)
                measurements[step] = Measurement(seconds, megabytes=0, output="")
    return measurements


def _format_measurement(measurement: Measurement) -> str:
    if not measurement.megabytes:
        return f"{measurement.seconds * 1e3:,.0f} ms"
    return f"{measurement.seconds:.1f} s, {measurement.megabytes:,.0f} MB"


def _measure_report(directory: str, study_seconds: float) -> dict[str, str]:
    """Time the report as DVC's stage builds it: in a new process, which reads the table again."""
    command = ("riskflock", "stage", "--params", "out/settings.json", "--out", "out", "compare")
    seconds = run_command(directory, *command).seconds
    return {"Report": f"{seconds:.1f} s", "Fraction of the study": f"{seconds / study_seconds:.0%}"}
