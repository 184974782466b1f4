"""The clinical tables of the accuracy benchmark. Only Pima is distributed with riskflock."""

from pathlib import Path

import numpy as np
import pandas as pd

from riskflock.datasets import PIMA

# The sorted names are assigned to the two lists alternately. Defaults were chosen using only the
# development tables.
DEVELOPMENT_TABLES = ["alzheimer", "heart", "hypertension", "liver", "pima"]
HELD_OUT_TABLES = ["dermatology", "hepatitis", "hypothyroid", "nephropathy", "wdbc"]


def read_pima() -> pd.DataFrame:
    """Return the Pima table, with NaN for the zeros that encode missing measurements."""
    table = pd.read_csv(PIMA)
    zero_coded_columns = ["glucose", "diastolic", "triceps", "insulin", "bmi"]
    table[zero_coded_columns] = table[zero_coded_columns].replace(0, np.nan)
    return table


def load_table(name: str, data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the predictors and the integer outcome of the table `name` in `data_directory`."""
    path = data_directory / "suite" / f"{name}.csv"
    match name:
        case "pima":
            table = read_pima()
            outcome = table.pop("diabetes")
        case "nephropathy":
            table = pd.read_csv(data_directory / "papers" / "nephropathy.csv", sep=";")
            table = table[table["TIPO"] == 2].drop(columns=["N", "TIPO"])
            outcome = table.pop("NEFRO")
        case "heart":
            table = pd.read_csv(path).drop(columns="id")
            outcome = table.pop("num") > 0
        case "alzheimer":
            table = pd.read_csv(path)
            outcome = table.pop("Class") == "Impaired"
        case "wdbc":
            table = pd.read_csv(path).drop(columns="id").dropna(axis=1, how="all")
            outcome = table.pop("diagnosis") == "M"
        case "hypothyroid" | "hepatitis":
            table = pd.read_csv(path, header=None, na_values="?")
            outcome = table.pop(0).isin(["hypothyroid", 1])
        case "liver":
            table = pd.read_csv(path)
            outcome = table.pop("Label") == 1
        case "hypertension":
            table = pd.read_csv(path).drop(columns="seqn")
            outcome = table.pop("high_bp")
        case "dermatology":
            table = pd.read_csv(path.with_suffix(".dat"), header=None, comment="@")
            outcome = table.pop(table.columns[-1]) - 1
    return table.rename(columns=str), outcome.to_numpy(int)
