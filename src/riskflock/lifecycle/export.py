"""`riskflock export`: a registered version as model.json and calculator.html."""

from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.inference.model import Model
from riskflock.lifecycle.external import read_version_evaluation
from riskflock.lifecycle.loading import export_model
from riskflock.report.calculator import CALCULATOR_FILE_NAME, is_calculator_file, render_calculator
from riskflock.tracking.registry import resolve_version
from riskflock.tracking.store import CHAMPION, open_store
from riskflock.utils.files import write_atomic


def export_version(
    name: str, version_number: int | None, output_directory: Path
) -> tuple[Model, Path, Path]:
    """Export a version of the registered model `name`, by default its champion.

    Return the model, and the paths of its document and its calculator.
    """
    with open_store() as store:
        version = resolve_version(store, name, version_number or CHAMPION)
        model = version.model
        evaluation = read_version_evaluation(version)
    estimates = evaluation.estimates.get(version.model_name) if evaluation else None
    page = render_calculator(model, name, version.model_name, estimates or {})
    calculator_path = output_directory / CALCULATOR_FILE_NAME
    if calculator_path.exists(follow_symlinks=False) and not is_calculator_file(calculator_path):
        raise RiskflockError(
            f"{calculator_path} was not written by riskflock export, and would be overwritten. "
            "Move it, or choose another --out."
        )
    document_path = export_model(model, output_directory)
    write_atomic(calculator_path, page)
    return model, document_path, calculator_path
