"""Generate dcurves' net benefits for the risks in evidence.R. Run from the repository root:

uv run --no-project --with dcurves python tests/r/dcurves_reference.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from dcurves import dca

pima = pd.read_csv("src/riskflock/datasets/pima.csv")
logits = -10 + 0.045 * pima["glucose"] + 0.1 * pima["bmi"] + 0.02 * pima["age"]
pima["risk"] = (1 / (1 + np.exp(-logits))).round(3).clip(0.001, 0.999)
thresholds = [0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.9]
results = dca(pima, "diabetes", ["risk"], thresholds)
curves = {model: rows["net_benefit"].tolist() for model, rows in results.groupby("model")}
reference = {"version": version("dcurves"), "thresholds": thresholds, **curves}
Path("tests/r/dcurves.json").write_text(json.dumps(reference) + "\n")
