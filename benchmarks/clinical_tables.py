"""The tables of the accuracy suite, and binary outcomes derived from other public tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from suite import DEVELOPMENT_TABLES, HELD_OUT_TABLES, load_table

from riskflock.datasets import DATASETS

type LabelledTable = tuple[str, pd.DataFrame, np.ndarray]

# For each table: the follow-up column, the status column and its event value, the horizon in the
# follow-up's unit, and the columns that are identifiers or are recorded during follow-up.
SURVIVAL_TABLES = {
    "gbsg": ("rfstime", "status", 1, 1095, ["pid"]),
    "rotterdam": ("dtime", "death", 1, 1826, ["pid", "rtime", "recur"]),
    "pbc": ("time", "status", 2, 1461, ["id"]),
    "lung": ("time", "status", 2, 365, ["inst"]),
    "veteran": ("time", "status", 1, 90, []),
    "flchain": ("futime", "death", 1, 3652, ["chapter"]),
    "mgus2": ("futime", "death", 1, 60, ["id", "ptime", "pstat"]),
    "nwtco": ("edrel", "rel", 1, 1095, ["seqno", "in.subcohort"]),
}
NHANES_DIABETES_PREDICTORS = [
    "sex", "age", "bmi", "waist_cm", "pulse", "cholesterol", "sleep_h", "sitting_min",
    "smoked_100", "vigorous_work", "moderate_exercise", "systolic", "diastolic",
]  # fmt: skip


def iter_clinical_tables(data_directory: Path) -> Iterator[LabelledTable]:
    """Yield the name, the predictors and the integer outcome of each table."""
    for name in DEVELOPMENT_TABLES + HELD_OUT_TABLES:
        yield name, *load_table(name, data_directory)
    for name in SURVIVAL_TABLES:
        yield name, *_load_survival_table(name, data_directory)

    table = pd.read_excel(data_directory / "as-saved" / "z_alizadeh_sani.xlsx")
    yield "z-alizadeh-sani", table.drop(columns="Cath"), (table["Cath"] == "Cad").to_numpy(int)

    table = pd.read_csv(DATASETS["nhanes"]).dropna(subset="diabetes")
    yield "nhanes-diabetes", table[NHANES_DIABETES_PREDICTORS], table["diabetes"].to_numpy(int)


def _load_survival_table(name: str, data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the predictors, and whether the event occurred by the horizon.

    Patients who were censored before the horizon are omitted.
    """
    time_column, status_column, event_value, horizon, dropped_columns = SURVIVAL_TABLES[name]
    table = pd.read_csv(data_directory / "survival" / f"{name}.csv").drop(columns=dropped_columns)
    is_before_horizon = table.pop(time_column) <= horizon
    has_event = is_before_horizon & (table.pop(status_column) == event_value)
    is_known = has_event | ~is_before_horizon
    return table[is_known], has_event[is_known].to_numpy(int)
