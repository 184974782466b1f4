"""One nested, tuned and tracked SSA-BP study, compared with the reference study in glued.py."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from commands import PEER_PYTHON_VERSION, Tables, create_environment, run_command
from suite import read_pima

from riskflock.swarm import SSA

REFERENCE_PACKAGES = [
    "mealpy==3.0.3",
    "scikit-learn>=1.9,<1.10",
    "optuna>=5.1,<6",
    "mlflow>=3.19,<3.20",
]
REFERENCE_LABEL = "glued"
JOB_COUNT = 2
SEEDS = (0, 1, 2)  # the choice of folds and trials alone changes the AUC by 0.005
# The swarm's size is fixed and pruning is off, so that both studies evaluate as many losses.
TUNING_SETTINGS = {"trials": 20, "pruning": False}
SWARM_SETTINGS = {
    "The default swarm, 20 x 20": {"population": 20, "iterations": 20},
}


def compare_with_reference_study() -> Tables:
    """Yield the metrics and the wall time of both studies, averaged over `SEEDS`."""
    python = create_environment(".glued", REFERENCE_PACKAGES, PEER_PYTHON_VERSION)
    rows = []
    for budget_label, swarm_settings in SWARM_SETTINGS.items():
        results = pd.concat(_run_both_studies(python, swarm_settings, seed) for seed in SEEDS)
        means = results.groupby(level=0).mean()
        for label, mean in means.iterrows():
            seed_aucs = ", ".join(f"{auc:.3f}" for auc in results.loc[[label], "auc"])
            speedup = means.loc[REFERENCE_LABEL, "seconds"] / mean["seconds"]
            is_reference = label == REFERENCE_LABEL
            rows.append(
                {
                    "Budget": budget_label if is_reference else "",
                    "Study": label,
                    "Evaluations": f"{mean['evaluations']:,.0f}",
                    "AUC (each seed)": f"{mean['auc']:.4f} ({seed_aucs})",
                    "Log loss": f"{mean['log_loss']:.4f}",
                    "Time": f"{mean['seconds']:.1f} s",
                    "Speedup": "" if is_reference else f"{speedup:.1f}x",
                }
            )
    yield "The headline study", pd.DataFrame(rows)


def _run_both_studies(python: Path, swarm_settings: dict[str, int], seed: int) -> pd.DataFrame:
    """Run riskflock, then the reference study on the same outer folds. Return one row for each."""
    with TemporaryDirectory() as directory, TemporaryDirectory() as reference_directory:
        table_path = Path(directory, "pima.csv")
        read_pima().to_csv(table_path, index=False)
        settings = {"seed": seed, "tuning": TUNING_SETTINGS, "models": {"ssa-bp": swarm_settings}}
        Path(directory, "p.json").write_text(json.dumps(settings))
        output_directory = Path(directory, "out")
        options = (
            "--outcome",
            "diabetes",
            "--params",
            "p.json",
            "--jobs",
            JOB_COUNT,
            "--repeats",
            1,
        )
        measurement = run_command(
            directory, "riskflock", "run", table_path, *options, "--out", output_directory
        )
        record = json.loads((output_directory / "models/ssa-bp/result.json").read_text())
        result = json.loads((output_directory / "metrics.json").read_text())["ssa-bp"]
        result |= {"seconds": measurement.seconds, "evaluations": _count_evaluations(record)}

        reference_settings = {
            "table": str(table_path),
            "outcome": "diabetes",
            "folds": pd.read_csv(output_directory / "predictions.csv")["fold"].tolist(),
            "jobs": JOB_COUNT,
            "seed": seed,
            **swarm_settings,
            **TUNING_SETTINGS,
        }
        Path(reference_directory, "p.json").write_text(json.dumps(reference_settings))
        script_path = Path(__file__).with_name("glued.py")
        measurement = run_command(reference_directory, python, script_path, "p.json")
    reference_result = json.loads(measurement.output.splitlines()[-1])
    reference_result["seconds"] = measurement.seconds
    return pd.DataFrame([reference_result, result], index=[REFERENCE_LABEL, "riskflock"])


def _count_evaluations(record: dict) -> int:
    """Return the number of losses that the swarms evaluated, from a model's result.json."""
    evaluation_count = 0
    for fit in (record, *record["folds"]):
        evaluation_count += _count_fit_evaluations(fit["settings"])
        for trial in fit["trials"]:
            trial_settings = fit["settings"] | trial["settings"]
            evaluation_count += len(trial["losses"]) * _count_fit_evaluations(trial_settings)
    return evaluation_count


def _count_fit_evaluations(settings: dict) -> int:
    swarm = SSA(settings["population"], scout_share=settings["scout_share"])
    iteration_evaluations = settings["iterations"] * swarm.evaluations_per_iteration
    return settings["networks"] * (settings["population"] + iteration_evaluations)
