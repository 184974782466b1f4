"""Loading of a replication's table: the bundled dataset, a known public table, or any other."""

import re
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from ruamel.yaml import YAML

from riskflock.cohort.audit import audit_cohort
from riskflock.cohort.builder import read_cohort
from riskflock.cohort.settings import TableSettings
from riskflock.datasets import DATASETS
from riskflock.errors import RiskflockError
from riskflock.inference.text import normalize_text
from riskflock.io.formats import read_raw_table
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import prefix_errors_with_path, read_bytes
from riskflock.outcomes import OUTCOME_REGISTRY
from riskflock.preprocessing.data import PreprocessedData
from riskflock.replication.directory import ReplicationDirectory
from riskflock.replication.paper import ColumnMapping, Paper
from riskflock.study.params import read_params
from riskflock.utils.files import write_atomic
from riskflock.utils.findings import Finding, raise_on_stops

COLUMNS_FILE = "columns.yaml"


@dataclass(frozen=True)
class ReplicationData:
    """The `rows` of a table, with its column mapping, display `label`, hash and audit findings."""

    rows: PreprocessedData
    columns: ColumnMapping
    label: str
    sha256: str
    findings: list[Finding]


def load_data(
    paper: Paper, table_path: Path | None, mapping_path: Path | None, output_directory: Path
) -> ReplicationData:
    """Read and audit the table at `table_path`, or by default the paper's bundled dataset.

    Without `mapping_path`, also write an editable columns.yaml to `output_directory`, unless it
    has one.
    """
    summary_path = ReplicationDirectory(output_directory).summary_path
    if summary_path.exists() and paper.title.encode() not in summary_path.read_bytes():
        raise RiskflockError(
            f"{output_directory} contains the replication of another paper. Set --out to a "
            "different directory."
        )
    if mapping_path:
        columns = ColumnMapping.parse(read_params(mapping_path), mapping_path.name)
    else:
        columns = _resolve_mapping(paper, table_path, output_directory / COLUMNS_FILE)

    path = table_path or DATASETS[paper.dataset]
    settings = TableSettings.parse(columns.table | {"path": str(path)}, f"{COLUMNS_FILE}: table")
    build_result = read_cohort(settings)
    rows = PreprocessedData.from_cohort(build_result.cohort)
    if rows.outcome_type is not OUTCOME_REGISTRY[paper.outcome_type_name]:
        raise RiskflockError(
            f"This paper requires a {paper.outcome_type_name} outcome, but the outcome's type is "
            f"{rows.outcome_type.type_name}."
        )

    excluded_names = _find_excluded_names(rows.names, columns.exclude)
    findings = [
        *build_result.findings,
        *(
            finding
            for finding in audit_cohort(build_result)
            if finding.column not in excluded_names
        ),
    ]
    raise_on_stops(findings, path.name)
    rows = rows.select_columns(
        [index for index, name in enumerate(rows.names) if name not in excluded_names]
    )

    label = path.name
    if table_path is None and paper.is_substitute_dataset:
        label += " (a substitute dataset, not comparable with the published results)"
    return ReplicationData(rows, columns, label, build_result.table.sha256(), findings)


def _find_excluded_names(predictor_names: list[str], pattern: str | None) -> set[str]:
    if not pattern:
        return set()
    try:
        excluded_names = {name for name in predictor_names if re.search(pattern, name)}
    except re.PatternError as error:
        raise RiskflockError(f"{COLUMNS_FILE}: exclude: {error}.") from None
    if len(excluded_names) == len(predictor_names):
        raise RiskflockError(f"{COLUMNS_FILE}: exclude: {pattern!r} matches every predictor.")
    return excluded_names


def _resolve_mapping(paper: Paper, table_path: Path | None, template_path: Path) -> ColumnMapping:
    """Return the paper's mapping for the table. Write it, or the default, to `template_path`."""
    columns = _find_matching_mapping(paper, table_path) if table_path else paper.columns
    _write_mapping_template(columns or paper.columns, template_path)
    if columns is None:
        raise RiskflockError(
            f"The table's columns match none of this paper's column mappings. Enter their names "
            f"in {template_path}, then rerun with --columns {template_path}."
        )
    return columns


def _find_matching_mapping(paper: Paper, table_path: Path) -> ColumnMapping | None:
    """Return the first of the paper's mappings whose outcome and predictors are in the table."""
    with prefix_errors_with_path(table_path):
        header = read_raw_table(read_bytes(table_path), table_path.suffix, ReadSettings()).names
    column_names = set(map(normalize_text, header or ()))
    for columns in (*paper.public_table_columns, paper.columns):
        settings = TableSettings.parse(columns.table | {"path": ""})
        if column_names.issuperset(map(normalize_text, [*settings.outcome, *settings.predictors])):
            return columns
    return None


def _write_mapping_template(columns: ColumnMapping, path: Path) -> None:
    if path.exists():
        return
    text = StringIO()
    text.write("# Edit this file and pass it to --columns. `table` is as in params.yaml.\n")
    YAML().dump(columns.model_dump(exclude_defaults=True), text)
    write_atomic(path, text.getvalue().encode())
