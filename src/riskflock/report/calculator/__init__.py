"""calculator.html: one offline page that scores and explains a patient with a model document."""

import json
from math import isfinite
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from riskflock.evaluation.results import Estimates
from riskflock.inference.explanation import PATIENT_EVALUATION_COUNT, format_input
from riskflock.inference.model import Model
from riskflock.inference.numbers import clean_number_text, parse_number
from riskflock.inference.rows import find_excluded_rows
from riskflock.inference.schema import Interval, Predictor, RowFilter
from riskflock.inference.shapley import ShapleyDesign
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.report.conclusions import format_estimates
from riskflock.report.waterfall import MAX_STEPS

CALCULATOR_FILE_NAME = "calculator.html"
SIGNATURE = b'<meta name="generator" content="riskflock export">'
SIGNATURE_SEARCH_BYTES = 1024


def is_calculator_file(path: Path) -> bool:
    """Return whether `path` is a page from `render_calculator`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE in file.read(SIGNATURE_SEARCH_BYTES)


def render_calculator(
    model: Model, registered_name: str, model_name: str, estimates: Estimates
) -> bytes:
    """Return the page for `model` as UTF-8. `estimates` is its validated performance, if known."""
    document = model.document
    outcome = OUTCOME_REGISTRY[document.outcome["kind"]].model_validate(document.outcome)
    metrics = [outcome.discrimination_metric, outcome.loss_metric]
    design = ShapleyDesign(len(model.schema.predictors), PATIENT_EVALUATION_COUNT)
    content = json.loads(document.to_json())
    fields = [
        _describe_field(model, predictor, typical_value)
        for predictor, typical_value in zip(
            model.schema.predictors, model.typical_values.tolist(), strict=True
        )
    ]
    prefix = "Risk of" if outcome.is_classification else "Predicted"
    subjects = [f"{prefix} {name}" for name in outcome.score_names]
    if outcome.has_single_event:  # its column's name may not say which value is the event
        subjects = [f"{prefix} {outcome.columns[0]} = {outcome.classes[0][-1]}"]
    data = {
        "operations": content["operations"],
        "recalibration": content["recalibration"],
        "outputs": content["outputs"],
        "fields": fields,
        "subjects": subjects,
        "isRisk": outcome.is_classification,
        "ranks": None if design.ranks is None else design.ranks.tolist(),
        "maxSteps": MAX_STEPS,
    }
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template("page.html").render(
        registered_name=registered_name,
        model_name=model_name,
        model=model,
        target=outcome.describe_target(),
        scores=list(zip(document.outputs.score_columns, outcome.score_names, strict=True)),
        performance=format_estimates(estimates, [m for m in metrics if m.key in estimates]),
        population=[_describe_filter(row_filter) for row_filter in model.schema.filters],
        data=data,
    )
    return page.encode(errors="replace")


def _describe_field(model: Model, predictor: Predictor, typical_value: float) -> dict[str, Any]:
    """Return what form.js requires to parse and flag the value of `predictor`."""
    schema = model.schema
    missing_codes = [*predictor.missing_codes, *schema.missing_values]
    missing_numbers = [parse_number(clean_number_text(code)) for code in missing_codes]
    row_filter = next((item for item in schema.filters if item.column == predictor.name), None)
    excluded_mask = [False] * len(predictor.levels)
    if row_filter and predictor.levels:
        excluded_mask = find_excluded_rows(row_filter, predictor.levels).tolist()
    named_levels = set(predictor.named_levels)
    return {
        "name": predictor.name,
        "isCategory": predictor.type == "category",
        "levels": [
            {"name": level, "code": code, "isExcluded": excluded_mask[code]}
            for code, level in enumerate(predictor.levels)
            if level in named_levels
        ],
        "unit": predictor.unit or "",
        "valueLabels": {} if predictor.levels else predictor.level_codes,
        "isCheckbox": predictor.is_checkbox,
        "missingNumbers": list(filter(isfinite, missing_numbers)),
        "missingRanges": predictor.missing_ranges,
        "validRange": predictor.valid_range,
        "trainingRange": model.training_ranges.get(predictor.name),
        "filterRange": row_filter.value_range if row_filter else None,
        "filterValues": row_filter.values if row_filter else [],
        "cuts": predictor.cuts,
        "typicalValue": typical_value if isfinite(typical_value) else None,
        "typicalText": format_input(predictor, typical_value),
    }


def _describe_filter(row_filter: RowFilter) -> str:
    if row_filter.value_range:
        return f"{row_filter.column} {_describe_interval(row_filter.value_range)}"
    return f"{row_filter.column} {' or '.join(row_filter.values)}"


def _describe_interval(interval: Interval) -> str:
    bounds = zip(("from", "up to"), interval, strict=True)
    return " ".join(f"{word} {bound:g}" for word, bound in bounds if bound is not None)
