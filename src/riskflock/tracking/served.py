"""The loader module that the MLmodel file of every format 1 model names."""

from pathlib import Path

from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.migrations import read_stored_model
from riskflock.serving.pyfunc import PyfuncModel


def _load_pyfunc(data_path: str) -> PyfuncModel:
    """Load the model in the directory `data_path`. MLflow calls this function by name."""
    return PyfuncModel(read_stored_model(Path(data_path, DOCUMENT_FILE_NAME)))
