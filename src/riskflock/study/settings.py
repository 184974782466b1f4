"""A study's settings: those of params.yaml, overridden by options."""

import json
import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from riskflock.cohort.settings import TableSettings
from riskflock.config import StrictModel, make_validation_error
from riskflock.errors import RiskflockError, suggest_name
from riskflock.evaluation.gate import PromotionGate
from riskflock.io.settings import Texts
from riskflock.model_selection.settings import TuningSettings, ValidationSettings
from riskflock.models.search_space import (
    DEFAULT_MODELS,
    SearchSpace,
    get_member_names,
    parse_search_space,
)
from riskflock.models.user_estimators import ESTIMATOR_KEY, parse_user_search_space
from riskflock.preprocessing.settings import StepSettings
from riskflock.study.params import read_params
lazy from riskflock.study.lineage import check_table_lineage

MAX_NAME_LENGTH = 200
# These characters would change the meaning of a URI such as models:/NAME@champion.
_UNSAFE_IN_NAME = re.compile(r"[/\\:@?#%\x00-\x1f]")
_THRESHOLD_SETTINGS = frozenset(["threshold", "tuning.sensitivity", "tuning.specificity"])
# An option extends these lists of params.yaml, and replaces any other.
_EXTENDED_LISTS = ("drop", "keep", "missing_values")


class Settings(StrictModel):
    """The content of params.yaml. docs/settings.md describes each setting."""

    format: Literal[1] = Field(1, description="The version of this file's format")
    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] = Field(
        description="The name of the MLflow experiment and the registered model"
    )
    seed: Annotated[int, Field(ge=0, strict=True)] = Field(
        0, description="The random seed of the folds, the trials and every fit"
    )
    threshold: Annotated[float, Field(gt=0, lt=1, strict=True)] | None = Field(
        None, description="A risk of at least this is an event. null is the training prevalence"
    )
    grades: bool = Field(
        False, description="For several labels: also output grades, primary and secondary"
    )
    subgroups: Texts = Field([], description="Columns that define subgroups for the report")
    registered_model: str | None = Field(
        None, description="The model to register; by default, the best one that can be stored"
    )
    table: TableSettings
    steps: StepSettings = StepSettings()
    validation: ValidationSettings = ValidationSettings()
    tuning: TuningSettings = TuningSettings()
    gate: PromotionGate = PromotionGate()
    models: Annotated[dict[str, dict[str, Any] | None], Field(min_length=1)] = Field(
        default_factory=lambda: dict.fromkeys(DEFAULT_MODELS), validate_default=True
    )
    # By model, the estimators passed to `run_study` that `models` cannot express. Not stored.
    _prototypes: Mapping[str, Any] = {}

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if _UNSAFE_IN_NAME.search(name) or name != name.strip() or not name.strip("."):
            raise make_validation_error(
                [],
                f"{name!r} cannot be a name. Remove any outer spaces and any of / \\ : @ ? # %.",
            )
        return name

    @field_validator("models")
    @classmethod
    def _expand_search_spaces(cls, models: dict[str, Any]) -> dict[str, Any]:
        if len(set(map(str.casefold, models))) < len(models):
            raise make_validation_error([], "two models' names differ only in case.")
        return {model: _parse_model(model, section).to_dict() for model, section in models.items()}

    @model_validator(mode="after")
    def _check_registered_model(self) -> Self:
        model = self.registered_model
        if model is None:
            return self
        if model not in self.models:
            problem = f'the study has no model "{model}". {suggest_name(model, self.models)}'
            raise make_validation_error(["registered_model"], problem)
        if not self.get_search_space(model).spec_class.is_storable:
            problem = f'"{model}" is compared but never stored. Choose another for --register.'
            raise make_validation_error(["registered_model"], problem)
        return self

    def replace_table_path(self, path: Path | str) -> Self:
        """Return a copy whose `table.path` is `path`."""
        return self.model_copy(update={"table": self.table.model_copy(update={"path": str(path)})})

    def attach_prototypes(self, prototypes: Mapping[str, Any]) -> Self:
        """Return a copy in which each model named in `prototypes` clones that estimator."""
        settings = self.model_copy()
        settings._prototypes = prototypes
        return settings

    def get_search_space(self, model: str) -> SearchSpace:
        """Return the search space of `model`, which is a key of `models`."""
        if get_member_names(model):
            return parse_search_space(model, {}, self.steps, self.models)
        return _parse_model(model, self.models[model], self.steps, self._prototypes.get(model))

    def resolve_model_section(self, model: str) -> dict[str, Any]:
        """Return the section that determines the fits of `model`, with those of its members.

        A member that `models` omits has its default section.
        """
        if model not in self.models:
            return parse_search_space(model, {}).to_dict()
        members = {name: self.resolve_model_section(name) for name in get_member_names(model)}
        return (self.models[model] or {}) | members


def load_settings(
    params: Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any] = frozendict(),
    default_name: str | None = None,
) -> Settings:
    """Return the validated settings.

    Parameters
    ----------
    params : a params.yaml file, its content, or None.
    overrides : values that take precedence, keyed by paths such as "table.outcome".
    default_name : the study's name if no setting gives one; by default, the table's file stem.
    """
    if isinstance(params, Path):
        source = params.name
        values = read_params(params)
        table = values.get("table")
        if isinstance(table, dict) and isinstance(table.get("path"), str):
            table["path"] = str(params.parent / table["path"])
    else:
        source = "settings"
        values = deepcopy(dict(params or {}))

    threshold_overrides = _THRESHOLD_SETTINGS & overrides.keys()
    if len(threshold_overrides) > 1:
        raise RiskflockError("Give only one of --threshold, --sensitivity and --specificity.")
    if threshold_overrides:  # the option's rule for the threshold replaces the file's
        overrides = {"tuning.sensitivity": None, "tuning.specificity": None, **overrides}
    for path, value in overrides.items():
        _apply_override(values, path, value)

    table = values.get("table")
    if isinstance(table, dict) and "name" not in values:
        name = default_name or Path(str(table.get("path"))).stem
        values["name"] = _UNSAFE_IN_NAME.sub("-", name)[:MAX_NAME_LENGTH].strip(" .") or "study"
    lineage = values.pop("lineage", None)
    settings = Settings.parse(values, source)
    if lineage is not None and "table.path" not in overrides:  # another table is a new study
        check_table_lineage(Path(settings.table.path), lineage, source)
    return settings


def format_settings(settings: Settings) -> str:
    """Return `settings` as JSON with one line for each section or model.

    Default values of `table` and `steps` are omitted.
    """

    def format_entry(name: str, value: Any, indent: int) -> str:
        return f'{" " * indent}"{name}": {json.dumps(value, ensure_ascii=False)}'

    values = settings.model_dump(exclude={"models"})
    for section in ("table", "steps"):
        values[section] = getattr(settings, section).model_dump(exclude_defaults=True)
    models = ",\n".join(format_entry(model, space, 2) for model, space in settings.models.items())
    lines = [format_entry(name, value, 1) for name, value in values.items()]
    lines.append(f' "models": {{\n{models}\n }}')
    return "{\n" + ",\n".join(lines) + "\n}"


def _parse_model(
    model: str,
    section: dict[str, Any] | None,
    steps: StepSettings | None = None,
    prototype: Any = None,
) -> SearchSpace:
    if section and ESTIMATOR_KEY in section:
        return parse_user_search_space(model, section, steps, prototype)
    return parse_search_space(model, section or {}, steps)


def _apply_override(values: dict[str, Any], path: str, value: Any) -> None:
    """Set the entry of the nested `values` at the dotted `path`."""
    *sections, name = path.split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            return  # validation reports the invalid section
    file_value = values.get(name)
    if name == "models":
        # The override selects the models. One without a section keeps that of the file.
        file_sections = file_value if isinstance(file_value, dict) else {}
        selected = value if isinstance(value, Mapping) else dict.fromkeys(value)
        value = {model: section or file_sections.get(model) for model, section in selected.items()}
    elif name in _EXTENDED_LISTS and file_value:
        file_items = file_value if isinstance(file_value, list) else [file_value]
        value = [*file_items, *value]
    elif isinstance(file_value, dict):
        value = file_value | value
    values[name] = value
