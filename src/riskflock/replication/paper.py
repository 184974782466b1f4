"""A paper's protocol and published results, read from protocols/, and one run of its experiment."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from riskflock.config import StrictModel
from riskflock.models.search_space import SearchSpace, parse_search_space
from riskflock.outcomes import OutcomeTypeName
from riskflock.preprocessing.data import PreprocessedData
from riskflock.preprocessing.settings import StepSettings
from riskflock.report.panels import Panel
from riskflock.study.params import read_params

PROTOCOL_DIRECTORY = Path(__file__).with_name("protocols")


class ColumnMapping(StrictModel):
    """The content of columns.yaml, which assigns a table's columns to their roles in a paper.

    Attributes
    ----------
    table : the `table` section of params.yaml, without `path`.
    masked : the column that the masking experiment imputes.
    by, cuts : the groups of the masking experiment's `GroupMeanImputer`.
    exclude : a regular expression for the names of the predictors to exclude.
    """

    table: dict[str, Any]
    masked: str | None = None
    by: list[str] = []
    cuts: dict[str, list[float]] = {}
    exclude: str | None = None


class Paper(StrictModel):
    """The content of a protocol file.

    Attributes
    ----------
    dataset : the bundled dataset that is used by default.
    is_substitute_dataset : whether `dataset` differs from the paper's data.
    columns : the column mapping of `dataset`.
    public_table_columns : the column mappings of the public tables that are recognized.
    yaml_anchors : values that are only referenced from elsewhere in the file.
    models : the settings of each model. `model` names its registry entry, if that is not its key.
    plan : the protocol's parameters, as published.
    quick_plan : the values that override `plan` unless `--full` is given.
    published : the published value of each metric.
    leaks : the data leaks of the published protocol.
    assumptions : the decisions that the paper leaves unspecified.
    """

    title: str
    outcome_type_name: OutcomeTypeName
    dataset: str
    is_substitute_dataset: bool
    columns: ColumnMapping
    public_table_columns: list[ColumnMapping] = []
    steps: StepSettings = StepSettings()
    yaml_anchors: dict[str, Any] = {}
    models: dict[str, dict[str, Any]]
    plan: dict[str, Any]
    quick_plan: dict[str, Any]
    published: dict[str, float]
    leaks: list[str]
    assumptions: list[str]


def load_paper(name: str) -> Paper:
    """Read and validate protocols/`name`.yaml."""
    return Paper.parse(read_params(PROTOCOL_DIRECTORY / f"{name}.yaml"), f"{name}.yaml")


@dataclass(frozen=True)
class ExperimentRun:
    """One seed of one arm. Held-out rows may affect a model only here, and only if `leaky`."""

    paper: Paper
    plan: dict[str, Any]
    columns: ColumnMapping
    rows: PreprocessedData
    seed: int
    leaky: bool

    def build_search_space(self, model: str, **overrides: Any) -> SearchSpace:
        """Return the grid of `model`. A setting that the paper omits is fixed at its default."""
        settings = self.paper.models[model] | overrides
        space = parse_search_space(settings.pop("model", model), settings)
        searched = {name: values for name, values in space.searched.items() if name in settings}
        return replace(space, searched=searched)

    def fit_steps(
        self, data: PreprocessedData, *step_names: str, **overrides: dict[str, Any]
    ) -> PreprocessedData:
        """Fit only the steps `step_names` on `data`, so that a protocol controls each one's rows.

        `overrides` updates the paper's settings, by step name.
        """
        settings = self.paper.steps.model_dump()
        for name, values in overrides.items():
            settings[name] = settings[name] | values
        return StepSettings(**settings).fit_steps(
            data, self.seed, step_names=step_names, use_exact_ranges=True
        )


@dataclass
class ExperimentResult:
    """The `metrics`, figure `panels` and `tables` of one `ExperimentRun`."""

    metrics: dict[str, float] = field(default_factory=dict)
    panels: list[Panel] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def add_metrics(self, prefix: str, metrics: dict[str, float]) -> None:
        """Add `metrics`, with `prefix` and a space before each name."""
        self.metrics |= {f"{prefix} {name}": value for name, value in metrics.items()}
