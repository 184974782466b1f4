"""`load_model` and `riskflock export`."""

from numbers import Integral
from os import PathLike
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.inference.model import Model
from riskflock.migrations import read_stored_model
from riskflock.utils.files import has_json_keys, write_atomic
lazy from riskflock.tracking.lookup import find_version_artifacts


def load_model(source: str | PathLike[str], version: int | None = None) -> Model:
    """Load a registered model, or an exported one. Nothing in the model is executed.

    Parameters
    ----------
    source : a registered model's name, or the path of an exported model.json or of its directory.
        A string is a path if it contains a separator or ends in ".json".
    version : of a registered model; by default, its champion.

    Raises `RiskflockError` if the model does not exist or is damaged.
    """
    if version is not None and (isinstance(version, bool) or not isinstance(version, Integral)):
        raise RiskflockError(f"version must be an integer or None, but is {version!r}.")
    if isinstance(source, str) and Path(source).name == source and not source.endswith(".json"):
        return load_registered_model(source, version and int(version))
    path = Path(source)
    if version is not None:
        raise RiskflockError(f"version is for a registered model's name, but {path} is a path.")
    if path.is_dir():
        path /= DOCUMENT_FILE_NAME
    if not path.is_file():
        raise RiskflockError(f"There is no model file at {path}. Make one with riskflock export.")
    return read_stored_model(path)


def load_registered_model(name: str, version: int | None) -> Model:
    """Load `version` of the registered model `name`, by default its champion."""
    return find_version_artifacts(name, version).load_model()


def export_model(model: Model, output_directory: Path) -> Path:
    """Write the document of a registered `model` in `output_directory`, and return its path."""
    path = output_directory / DOCUMENT_FILE_NAME
    is_earlier_export = has_json_keys(path, ["format", "registration", "operations"])
    if path.exists(follow_symlinks=False) and not is_earlier_export:
        raise RiskflockError(
            f"{path} was not written by riskflock export, and would be overwritten. Move it, or "
            "choose another --out."
        )
    write_atomic(path, model.document.to_json())
    return path
