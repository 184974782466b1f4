"""`riskflock explain`: one row's contributions and their waterfall figure."""

from pathlib import Path

import pandas as pd

from riskflock.errors import RiskflockError
from riskflock.inference.explanation import Contribution, Explanation
from riskflock.inference.model import OUTSIDE_COLUMN, Model
from riskflock.io.scoring import ScoringChunk
from riskflock.io.settings import ReadSettings
from riskflock.io.typed_table import prefix_errors_with_path
from riskflock.io.writing import format_csv
from riskflock.lifecycle.visits import iter_completed_chunks
from riskflock.report.waterfall import render_waterfall
from riskflock.utils.findings import Finding, make_warning
from riskflock.utils.formatting import format_count, format_list
from riskflock.utils.ownership import OutputDirectory


class ExplanationDirectory(OutputDirectory):
    """The output of `riskflock explain`. Every file holds a patient's values."""

    private_patterns = ("/explanation.csv", "/waterfall.png", "/waterfall.svg")

    def __init__(self, root: Path) -> None:
        super().__init__(root, "explain")
        self.table = root / "explanation.csv"
        self.png = root / "waterfall.png"
        self.svg = root / "waterfall.svg"

    def list_reserved_paths(self) -> list[Path]:
        """Return every path that an explanation can write."""
        return [self.table, self.png, self.svg]

    def is_earlier_output(self) -> bool:
        """Return False, because every output of this command has a manifest."""
        return False


def explain_row(
    model: Model,
    table_path: Path,
    row_number: int | None,
    output_directory: Path,
    read_settings: ReadSettings,
    score_column: str | None = None,
) -> tuple[Explanation, Path, list[Finding]]:
    """Explain row `row_number` of the table, counted from 1 as in the output of `predict`.

    Without `row_number`, the table must have one row. Return the explanation, the path of its
    figure, and the notes and warnings.
    """
    with prefix_errors_with_path(table_path):
        chunk, row_index = _find_row(model, table_path, row_number, read_settings)
        rows = chunk.parse_rows()
        outputs = model.predict_parsed_rows(rows, locate_row=chunk.raw_table.locate)
    findings = list(chunk.findings)
    if outside_names := outputs[OUTSIDE_COLUMN][row_index]:
        names = format_list(outside_names.split("; "))
        findings.append(make_warning("outside", f"The row is unlike the training rows in {names}."))
    explanation = model.explain_inputs(rows.inputs[row_index], score_column)
    figure = render_waterfall(explanation)
    if figure.has_missing_glyphs:
        message = "No installed font has all the characters of waterfall.png; use waterfall.svg."
        findings.append(make_warning("missing_font", message))

    baseline = Contribution("(baseline)", "", "", explanation.baseline)
    table = pd.DataFrame([baseline, *explanation.contributions])
    directory = ExplanationDirectory(output_directory)
    with directory.acquire_lock(directory.list_reserved_paths()):
        directory.write_file(directory.table, format_csv(table))
        directory.write_file(directory.png, figure.png)
        directory.write_file(directory.svg, figure.svg)
    return explanation, directory.png, findings


def _find_row(
    model: Model, table_path: Path, row_number: int | None, read_settings: ReadSettings
) -> tuple[ScoringChunk, int]:
    """Return the chunk that has row `row_number`, and the row's index in it."""
    row_count = 0
    for raw_table in iter_completed_chunks(table_path, read_settings, model):
        chunk = ScoringChunk(raw_table, model, read_settings)
        if row_number is None and raw_table.row_count > 1:
            raise RiskflockError("there are several rows. Choose one with --row.")
        row_index = (row_number or 1) - 1 - row_count
        if row_index < raw_table.row_count:
            return chunk, row_index
        row_count += raw_table.row_count
    raise RiskflockError(
        f"--row is {row_number}, but the table has {format_count(row_count, 'row')}."
    )
