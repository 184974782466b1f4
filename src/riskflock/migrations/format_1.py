"""Format 1 (release 0.2.0) of a model: a card in model.json beside a pickled pipeline."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from riskflock.exporters import export_estimator, export_steps
from riskflock.inference.document import ModelDocument
from riskflock.inference.operations import OperationSpec
from riskflock.inference.outputs import LinkName, OutputSchema, Recalibration
from riskflock.inference.schema import InputSchema, Predictor, RowFilter, is_checkbox_level
from riskflock.inference.text import normalize_text
from riskflock.migrations.unpickler import read_pipeline_steps

_LINK_BY_OUTCOME_TYPE: dict[str, LinkName] = {
    "binary": "logistic",
    "multilabel": "logistic",
    "multiclass": "softmax",
    "regression": "identity",
}


def convert_model(card: dict[str, Any], directory: Path, settings: dict[str, Any]) -> ModelDocument:
    """Return the document of the model with this `card`, whose pipeline.pkl is in `directory`.

    `settings` are the study's, or empty if they are not available.
    """
    outcome = card["table"]["outcome"]
    outputs = _convert_output_schema(outcome, card["threshold"], card["grades"])
    recalibration = None
    if card["recalibration"]:
        link = _LINK_BY_OUTCOME_TYPE[outcome["kind"]]
        recalibration = Recalibration(link, **card["recalibration"])
    return ModelDocument(
        inputs=convert_input_schema(card["table"], settings, card["training"]),
        operations=convert_pipeline(directory / "pipeline.pkl", len(outputs.score_columns)),
        outputs=outputs,
        outcome=outcome,
        training=card["training"],
        recalibration=recalibration,
    )


def convert_pipeline(path: Path, score_count: int) -> list[OperationSpec]:
    """Return the operations of the pipeline pickled at `path`, which has `score_count` scores."""
    *steps, estimator = read_pipeline_steps(path)
    return [*export_steps(steps), *export_estimator(estimator, score_count)]


def convert_input_schema(
    schema: dict[str, Any], settings: dict[str, Any], training: dict[str, Any] | None
) -> InputSchema:
    """Convert a format 1 `schema`, which recorded no units.

    The filters come from `settings`. The profiles in `training` show checkboxes and rare levels.
    """
    predictors = []
    for values in schema["predictors"]:
        limits = values["limits"]
        predictor = Predictor(
            name=values["name"],
            type=values["type"],
            levels=values["levels"],
            unit=None,
            missing_codes=values["missing_codes"],
            valid_range=(limits["low"], limits["high"]) if limits else None,
            cuts=values["cuts"],
        )
        predictors.append(predictor)
    if training:
        profiles = zip(predictors, training["predictors"], strict=True)
        predictors = [_apply_profile(*pair, training["rows"]) for pair in profiles]
    name_by_key = {normalize_text(predictor.name): predictor.name for predictor in predictors}
    filters = []
    for name, rule in settings.get("table", {}).get("filters", {}).items():
        column = name_by_key.get(normalize_text(name), name)
        if isinstance(rule, dict):
            filters.append(RowFilter(column, value_range=(rule["low"], rule["high"])))
        else:
            filters.append(RowFilter(column, rule))
    return InputSchema(predictors, schema["missing_values"], schema["decimal_comma"], filters)


def _apply_profile(predictor: Predictor, profile: dict[str, Any], row_count: int) -> Predictor:
    """Return `predictor` with what its `profile` over `row_count` training rows shows."""
    if predictor.type == "number":
        is_checkbox = profile["sd"] is not None and profile["sd"] < 1e-9 * abs(profile["mean"])
        return replace(predictor, is_checkbox=is_checkbox)
    level_counts = [round(fraction * row_count) for fraction in profile["shares"][:-1]]
    predictor = replace(predictor, is_checkbox=is_checkbox_level(predictor.levels))
    return predictor.withhold_rare_levels(
        level_counts, has_missing_values=profile["shares"][-1] > 0
    )


def _convert_output_schema(outcome: dict[str, Any], threshold: float, grades: bool) -> OutputSchema:
    columns = outcome["columns"]
    classes = outcome["classes"]
    match outcome["kind"]:
        case "binary":
            return OutputSchema(["risk"], {"label": classes[0]}, threshold)
        case "multiclass":
            score_columns = [f"risk_{name}" for name in classes[0]]
            return OutputSchema(score_columns, {"label": classes[0]}, threshold, exclusive=True)
        case "multilabel":
            return OutputSchema(
                [f"risk_{name}" for name in columns],
                {f"label_{name}": pair for name, pair in zip(columns, classes, strict=True)},
                threshold,
                graded_labels=columns if grades else [],
            )
    return OutputSchema(["prediction"], {}, threshold)
