"""The options of `riskflock run` and `run_study`, and the settings that they override."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from riskflock.errors import RiskflockError, suggest_name

type Texts = str | float | Iterable[str | float]


class StudyOptions(TypedDict, total=False):
    """The keyword arguments of `run_study` that are named after options of `riskflock run`."""

    positive: Texts
    kind: str
    drop: Texts
    keep: Texts
    category: Texts
    verified: Texts
    group: str
    site: str
    time: str
    date_format: str
    folds: int
    repeats: int
    holdout: float
    reference_score: Texts
    reference_risk: Texts
    max_predictors: int
    required_predictor: Texts
    trials: int
    threshold: float
    sensitivity: float
    specificity: float
    subgroup: Texts
    bootstrap: int
    minutes: float
    seed: int
    name: str
    register: str
    missing: Texts
    sheet: str | int
    header: int
    hidden_rows: str
    encoding: str
    separator: str
    decimal: str


# The path in params.yaml of the setting that each option overrides.
SETTING_PATHS = {
    "table": "table.path",
    "outcome": "table.outcome",
    "positive": "table.positive",
    "kind": "table.kind",
    "drop": "table.drop",
    "keep": "table.keep",
    "category": "table.types",
    "verified": "table.verified",
    "group": "table.group",
    "site": "table.site",
    "time": "table.time",
    "date_format": "table.date_format",
    "folds": "validation.folds",
    "repeats": "validation.repeats",
    "holdout": "validation.holdout",
    "models": "models",
    "reference_score": "table.reference_scores",
    "reference_risk": "table.reference_risks",
    "max_predictors": "steps.max_predictors",
    "required_predictor": "steps.required_predictors",
    "trials": "tuning.trials",
    "threshold": "threshold",
    "sensitivity": "tuning.sensitivity",
    "specificity": "tuning.specificity",
    "subgroup": "subgroups",
    "bootstrap": "validation.bootstrap",
    "minutes": "tuning.minutes",
    "seed": "seed",
    "name": "name",
    "register": "registered_model",
    "missing": "table.missing_values",
    "sheet": "table.sheet",
    "header": "table.header",
    "hidden_rows": "table.hidden_rows",
    "encoding": "table.encoding",
    "separator": "table.separator",
    "decimal": "table.decimal",
}
REPEATABLE_OPTIONS = (
    "outcome",
    "positive",
    "drop",
    "keep",
    "category",
    "verified",
    "reference_score",
    "reference_risk",
    "required_predictor",
    "subgroup",
    "missing",
)


def build_overrides(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `options` that are not None or empty, keyed by their settings' paths."""
    overrides = {}
    for name, value in options.items():
        if name not in SETTING_PATHS:
            raise RiskflockError(
                f'There is no option "{name}". {suggest_name(name, SETTING_PATHS)}'
            )
        if value is None:
            continue
        if hasattr(value, "tolist"):  # a NumPy or pandas value
            value = value.tolist()
        if name in REPEATABLE_OPTIONS:
            is_collection = isinstance(value, Iterable) and not isinstance(value, str)
            value = list(value) if is_collection else [value]
            if not value:
                continue
        if name == "category":
            value = dict.fromkeys(value, "category")
        if name == "models" and isinstance(value, str):
            value = [model.strip() for model in value.split(",") if model.strip()]
        overrides[SETTING_PATHS[name]] = value
    return overrides
