"""The files that a project keeps in Git, for `dvc metrics` and `dvc plots`.

They hold only scores and curves that the report also shows.
"""

import json
from collections.abc import Mapping
from typing import Any

from riskflock.cohort.cohort import Cohort
from riskflock.evaluation.curves import compute_calibration_curve, compute_mean_roc_curve
from riskflock.evaluation.results import EvaluationResult
from riskflock.report.history import build_swarm_panel
from riskflock.study.results import StoredResults
from riskflock.utils.files import write_atomic

AGGREGATE_DIRECTORY_NAME = "aggregates"
SIGNIFICANT_DIGITS = 5

type CurvesByModel = Mapping[str, tuple[Any, Any]]


def write_aggregates(results: StoredResults, cohort: Cohort) -> None:
    """Write the scores and curves of each model of the compared `results`, and the best model."""
    evaluation = EvaluationResult.model_validate_json(results.directory.evidence.read_bytes())
    roc_curves = {}
    calibration_curves = {}
    chart_names = evaluation.outcome_type.chart_names
    for model in results.records:
        _, predictions = results.load_predictions(model, cohort)
        if "roc" in chart_names:
            roc_curves[model] = compute_mean_roc_curve(predictions)
        if "calibration" in chart_names:
            calibration_curves[model] = compute_calibration_curve(predictions)
    swarm_panel = build_swarm_panel(list(results.records.values()))
    fitness_curves = swarm_panel.series if swarm_panel else {}
    scores = {model: _select_scores(evaluation, model) for model in results.records}
    best_scores = {"best": evaluation.best_model, **scores[evaluation.best_model]}
    contents = {
        "best.json": json.dumps(best_scores, indent=1) + "\n",
        "models.json": json.dumps(scores, indent=1) + "\n",
        "roc.json": _format_curves(roc_curves, "false_positive_rate", "sensitivity"),
        "calibration.json": _format_curves(calibration_curves, "predicted", "observed"),
        "swarm_fitness.json": _format_curves(fitness_curves, "iteration", "loss"),
    }
    for name, text in contents.items():
        write_atomic(results.directory.root / AGGREGATE_DIRECTORY_NAME / name, text.encode())


def _select_scores(evaluation: EvaluationResult, model: str) -> dict[str, float]:
    """Return the loss and discrimination of `model`. Each is a column of `dvc exp show`."""
    outcome_type = evaluation.outcome_type
    scores = evaluation.metrics[model]
    keys = (outcome_type.loss_metric.key, outcome_type.discrimination_metric.key)
    return {key: scores[key] for key in keys if key in scores}


def _format_curves(curves: CurvesByModel, x_name: str, y_name: str) -> str:
    """Return `curves` as a JSON list with one point on each line."""
    lines = [
        json.dumps({"model": model, x_name: _round_value(x), y_name: _round_value(y)})
        for model, curve in curves.items()
        for x, y in zip(*curve, strict=True)
    ]
    return "[\n" + ",\n".join(lines) + "\n]\n"


def _round_value(value: float) -> float:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
