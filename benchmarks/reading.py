"""Reading and auditing a table, against release 0.2.0 in the same run."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cases import make_dataset
from commands import Tables, create_release_environment, run_command

CATEGORICAL_PREDICTOR_COUNT = 2
MISSING_FRACTION = 0.1
# Each case is (file suffix, row count, number of numeric predictors).
TABLE_CASES = [
    (".csv", 100_000, 16),
    (".csv", 1_000_000, 16),
    (".csv", 500, 20_000),
    (".parquet", 100_000, 16),
    (".parquet", 1_000_000, 16),
    (".xlsx", 2_000, 16),
    (".xlsx", 20_000, 16),
]
GROWTH_FACTOR = 10

RELEASE_IMPORTS = """
from riskflock.tables import read_cohort
from riskflock.tables.audit import audit
"""
CURRENT_IMPORTS = """
from riskflock.cohort.audit import audit_cohort as audit
from riskflock.cohort.builder import read_cohort
"""
# Prints the minimum seconds for the second file, and the megabytes by which it raises the peak
# resident size. Reading the first file, a small one, completes the imports.
MEASURING_PROGRAM = """
import json, resource, sys, timeit
from riskflock.study.settings import load_settings

def read_and_audit(path):
    result = read_cohort(load_settings(None, {"table.path": path, "table.outcome": "event"}).table)
    audit(result)
    result.table.sha256()

def get_peak_megabytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with open("/proc/self/status") as status:  # Linux's ru_maxrss includes the parent's peak
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1e3

read_and_audit(sys.argv[1])
initial_megabytes = get_peak_megabytes()
read_and_audit(sys.argv[2])
megabytes = get_peak_megabytes() - initial_megabytes
seconds = min(timeit.repeat(lambda: read_and_audit(sys.argv[2]), number=1, repeat=3))
print(json.dumps([seconds, megabytes]))
"""


def write_cohort(path: Path, row_count: int, numeric_count: int = 16, seed: int = 0) -> Path:
    """Write a synthetic cohort as CSV, and return `path`.

    The columns are `patient_id`, `numeric_count` numeric predictors (the first with missing
    values), two categorical predictors, and the binary outcome `event`.
    """
    X, y = make_dataset(numeric_count, row_count, seed)
    rng = np.random.default_rng(seed + 1)
    frame = pd.DataFrame((50 + 10 * X).round(2)).add_prefix("lab_")
    frame.loc[rng.random(row_count) < MISSING_FRACTION, "lab_0"] = np.nan
    frame.insert(0, "patient_id", np.arange(row_count) + 1)
    frame["sex"] = rng.choice(["female", "male"], row_count)
    frame["ward"] = rng.choice(["north", "south", "east", "west"], row_count)
    frame.assign(event=y).to_csv(path, index=False)
    return path


def measure_reading() -> Tables:
    """Yield the time and memory of both releases for `TABLE_CASES`, and their growth."""
    release_python = create_release_environment()
    rows = []
    measurements = {}
    for case in TABLE_CASES:
        with TemporaryDirectory() as directory:
            paths = [
                _write_table(Path(directory, "small"), case[0], 200, 16),
                _write_table(Path(directory, "large"), *case),
            ]
            # -E keeps PYTHONPATH from replacing the release's package.
            released = _run_measurement([release_python, "-E"], RELEASE_IMPORTS, paths)
            measurements[case] = _run_measurement([sys.executable], CURRENT_IMPORTS, paths)
        seconds, megabytes = measurements[case]
        rows.append(
            {
                "Table": _format_case(*case),
                "0.2.0, s": f"{released[0]:.2f}",
                "Now, s": f"{seconds:.2f}",
                "Now / 0.2.0": f"{seconds / released[0]:.2f}",
                "0.2.0, MB": f"{released[1]:,.0f}",
                "Now, MB": f"{megabytes:,.0f}",
            }
        )
    yield "Reading and auditing", pd.DataFrame(rows)

    rows = []
    for (suffix, row_count, numeric_count), small in measurements.items():
        large = measurements.get((suffix, GROWTH_FACTOR * row_count, numeric_count))
        if large is not None:
            ratios = [f"{ratio:.1f}x" for ratio in large / small]
            rows.append([_format_case(suffix, row_count, numeric_count), *ratios])
    yield "Reading ten times the rows", pd.DataFrame(rows, columns=["From", "Time", "Memory"])


def _format_case(suffix: str, row_count: int, numeric_count: int) -> str:
    return (
        f"{suffix}, {row_count:,} rows, {numeric_count + CATEGORICAL_PREDICTOR_COUNT:,} predictors"
    )


def _write_table(stem: Path, suffix: str, row_count: int, numeric_count: int) -> Path:
    csv_path = write_cohort(stem.with_suffix(".csv"), row_count, numeric_count)
    path = stem.with_suffix(suffix)
    if suffix == ".parquet":
        pd.read_csv(csv_path).to_parquet(path)
    elif suffix == ".xlsx":
        pd.read_csv(csv_path).to_excel(path, index=False)
    return path


def _run_measurement(
    python_command: list[str | Path], imports: str, paths: list[Path]
) -> np.ndarray:
    """Return the seconds and the megabytes of `MEASURING_PROGRAM`."""
    command = [*python_command, "-c", imports + MEASURING_PROGRAM, *paths]
    return np.array(json.loads(run_command(paths[0].parent, *command).output))
