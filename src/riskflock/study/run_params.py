"""A study's settings as MLflow parameters, so that Compare shows each one that differs."""

import json
from collections.abc import Mapping
from typing import Any

from riskflock.study.results import StoredResults
from riskflock.utils.hashing import hash_json

MAX_VALUE_LENGTH = 5000  # within MLflow's limit
HASH_SUFFIX_LENGTH = 8


def build_identifying_params(results: StoredResults) -> dict[str, Any]:
    """Return the parameters that are part of a run's stored fingerprint.

    With another key or value, the runs of an earlier release would be logged again.
    """
    settings = results.settings
    summary = results.summary
    predictor_count = len(summary.model_input.predictors)
    tuning = settings.tuning.model_dump(exclude_none=True)
    tuning["trials"] = settings.tuning.resolve_trial_count(summary.rows, predictor_count)
    tuning["tuning_rows"] = tuning.pop("rows", "all")
    steps = settings.steps.model_dump()
    return {
        "seed": settings.seed,
        "validation": summary.design,
        "threshold": settings.threshold or "prevalence",
        "outcome": ", ".join(summary.model_input.outcome.columns),
        "rows": summary.rows,
        "predictors": predictor_count,
        **tuning,
        **{f"steps.{name}": value for name, value in steps.items() if value},
    }


def build_model_params(results: StoredResults, model: str) -> dict[str, Any]:
    """Return the settings that determine the run of `model`. Its search space is under `space.`."""
    space = results.settings.models[model] or {}
    return _build_shared_params(results) | _flatten_section("space", space)


def build_report_params(results: StoredResults) -> dict[str, Any]:
    """Return every setting of the study."""
    settings = results.settings
    return {
        **_build_shared_params(results),
        "subgroups": _format_value(settings.subgroups),
        "registered_model": _format_value(settings.registered_model),
        "models": _format_value(list(settings.models)),
        **_flatten_section("gate", settings.gate.model_dump()),
        **_flatten_section("models", settings.models),
    }


def _build_shared_params(results: StoredResults) -> dict[str, Any]:
    # The table's directory depends on where the command ran.
    settings = results.settings.replace_table_path(results.summary.table)
    return {
        **build_identifying_params(results),
        "grades": _format_value(settings.grades),
        **_flatten_section("table", settings.table.model_dump()),
        **_flatten_section("validation", settings.validation.model_dump()),
    }


def _flatten_section(prefix: str, section: Mapping[str, Any]) -> dict[str, str]:
    """Return `section` under dotted keys.

    A mapping stays one value, because MLflow refuses many characters of a column's name in a key.
    """
    return {f"{prefix}.{name}": _format_value(value) for name, value in section.items()}


def _format_value(value: Any) -> str:
    """Return `value` as text. A truncated one ends with a hash, so that a difference shows."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    return f"{text[:MAX_VALUE_LENGTH]}... {hash_json(text)[:HASH_SUFFIX_LENGTH]}"
