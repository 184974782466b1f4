"""The result of `run_study`, and its display in a console or a notebook."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

import pandas as pd

from riskflock.outcomes.metrics import METRIC_REGISTRY
from riskflock.utils.findings import Finding

_format_metric = "{:.4f}".format


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """A finished study.

    Attributes
    ----------
    name : the name of the MLflow experiment and of the registered model.
    metrics : the out-of-fold performance, one row for each model, with the best first.
    predictions : the out-of-fold predictions, with the columns of predictions.csv. For a DataFrame,
        `row` is the position in it.
    findings : the notes and warnings, each with a `level`, `code`, `message` and `column`.
    conclusions : the report's conclusions, each a pair of a statement and its supporting figures.
    failures : the error message of each model that could not be fitted.
    report_path : the path of report.html.
    output_directory : the directory of all results.
    registered_model : the model that was registered as the challenger, if any is storable.
    version : its version, for `load_model(name, version=version)`.
    """

    name: str
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    findings: list[Finding]
    conclusions: list[tuple[str, str]]
    failures: dict[str, str]
    report_path: Path
    output_directory: Path
    registered_model: str | None
    version: int | None

    def __repr__(self) -> str:
        statements = [statement for statement, _ in self.conclusions]
        table = self._select_main_metrics().to_string(float_format=_format_metric)
        return "\n".join([f'Study "{self.name}"', *statements, table, *self._list_notes()])

    def _repr_html_(self) -> str:
        conclusions = "".join(
            f"<li><strong>{escape(statement)}</strong> {escape(details)}</li>"
            for statement, details in self.conclusions
        )
        table = self._select_main_metrics().to_html(float_format=_format_metric, border=0)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._list_notes())
        # These classes stop MathJax from typesetting text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<h3>{escape(self.name)}</h3><ul>{conclusions}</ul>{table}{notes}</div>"
        )

    def _select_main_metrics(self) -> pd.DataFrame:
        keys = [key for key in self.metrics if METRIC_REGISTRY[key].short_label]
        return self.metrics[keys]

    def _list_notes(self) -> list[str]:
        notes = [f"Warning: {f.message}" for f in self.findings if f.level == "warning"]
        if self.registered_model:
            notes.append(f"Registered {self.registered_model} as version {self.version}.")
        return [*notes, f"Report: {self.report_path}"]
