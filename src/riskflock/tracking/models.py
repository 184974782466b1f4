"""Logging a model document as an MLflow model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
lazy import mlflow.pyfunc
lazy from mlflow import MlflowClient
lazy from mlflow.entities import LoggedModelOutput
lazy from mlflow.exceptions import MlflowException
lazy from mlflow.models import Model as MlflowModel
lazy from mlflow.models import ModelSignature
lazy from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
lazy from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
lazy from mlflow.types.schema import AnyType

from riskflock.errors import RiskflockError
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.inference.model import IMPUTED_COLUMN, OUTSIDE_COLUMN, Model
from riskflock.inference.schema import InputSchema, Predictor
from riskflock.serving.bundle import BUNDLE_REQUIREMENTS, write_bundle
from riskflock.tracking.artifacts import VersionArtifacts
from riskflock.tracking.store import MODEL_HASH_TAG, Store
from riskflock.tracking.versions import Version

MAX_EXAMPLE_COLUMNS = 500  # MLflow takes seconds to save an example with thousands


@dataclass(frozen=True)
class LoggedModel:
    """MLflow's logged model `model_id`, and the `model` that was read from its `uri`."""

    model_id: str
    uri: str
    model: Model


def find_logged_model(store: Store, run_id: str, report_uri: str | None) -> LoggedModel | None:
    """Return the model of the run `run_id`, or None if it is absent, deleted or damaged.

    `report_uri` locates the study's settings, which a model of format 1 needs.
    """
    run = store.client.get_run(run_id)
    for output in run.outputs.model_outputs if run.outputs else []:
        try:
            uri = store.client.get_logged_model(output.model_id).artifact_location
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            continue
        with suppress(RiskflockError):
            artifacts = VersionArtifacts(None, uri, report_uri, store.uri, run.data.tags)
            return LoggedModel(output.model_id, uri, artifacts.load_model())
    return None


def get_or_log_model(
    store: Store, run_id: str, report_uri: str | None, name: str, model: Model
) -> LoggedModel:
    """Return the model of the run `run_id`, first logging `model` if it has no usable one."""
    logged_model = find_logged_model(store, run_id, report_uri)
    if logged_model is None:
        experiment_id = store.client.get_run(run_id).info.experiment_id
        log_model(store.client, experiment_id, run_id, name, model)
        logged_model = find_logged_model(store, run_id, report_uri)
    if logged_model is None:
        raise RiskflockError(f"The model {name} cannot be read back from the MLflow store.")
    return logged_model


def repair_model_files(version: Version, model: Model) -> None:
    """Write the files of `version` again if they are damaged and `model` has its hash."""
    artifacts = version.artifacts
    try:
        artifacts.load_model()
    except RiskflockError:
        recorded_hash = artifacts.file_hashes.get(DOCUMENT_FILE_NAME)
        if model.sha256 != (recorded_hash or version.tags.get(MODEL_HASH_TAG)):
            raise
        repository = get_artifact_repository(artifacts.model_uri, version.store.uri)
        with _save_model(model, MlflowModel(run_id=version.run_id)) as directory:
            repository.log_artifacts(str(directory))


def log_model(
    client: MlflowClient, experiment_id: str, run_id: str, name: str, model: Model
) -> None:
    """Log `model`, with the scorer that runs it, as the output `name` of the run `run_id`."""
    model_id = client.create_logged_model(experiment_id, name, run_id).model_id
    with _save_model(model, MlflowModel(run_id=run_id, model_id=model_id)) as directory:
        client.log_model_artifacts(model_id, str(directory))
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])
    client.set_tag(run_id, MODEL_HASH_TAG, model.sha256)


@contextmanager
def _save_model(model: Model, mlflow_model: MlflowModel) -> Iterator[Path]:
    """Yield a temporary directory that holds `model` in MLflow's format."""
    with TemporaryDirectory() as directory:
        data_directory = Path(directory, "model")
        data_directory.mkdir()
        content = model.document.to_json(include_registration=False)
        (data_directory / DOCUMENT_FILE_NAME).write_bytes(content)
        bundle_directory, loader_module = write_bundle(Path(directory))
        model_directory = Path(directory, "saved")
        mlflow.pyfunc.save_model(
            model_directory,
            loader_module=loader_module,
            data_path=str(data_directory),
            code_paths=[str(bundle_directory)],
            mlflow_model=mlflow_model,
            signature=_build_signature(model),
            input_example=_build_input_example(model.schema),
            conda_env=_build_conda_environment(),
        )
        yield model_directory


def _build_conda_environment() -> dict[str, object]:
    """Return the model's Conda environment.

    Given only `pip_requirements`, MLflow would look for a pip that uv does not install.
    """
    requirements = [f"{package}=={version(package)}" for package in BUNDLE_REQUIREMENTS]
    dependencies = [f"python={python_version()}", "pip", {"pip": requirements}]
    return {"name": "model", "channels": ["conda-forge"], "dependencies": dependencies}


def _build_input_example(schema: InputSchema) -> pd.DataFrame | None:
    """Return a synthetic record. It is stored with the model, so it must not be a patient's."""
    if len(schema.predictors) > MAX_EXAMPLE_COLUMNS:
        return None
    record = {predictor.name: _choose_example_cell(predictor) for predictor in schema.predictors}
    return pd.DataFrame([record])


def _choose_example_cell(predictor: Predictor) -> float | str:
    if predictor.type == "number":
        value = 50.0 if predictor.unit == "%" else 1.0
        return float(np.clip(value, *(predictor.valid_range or (None, None))))
    level = next(iter(predictor.named_levels), "")
    return float(level) if predictor.takes_numbers else level


def _build_signature(model: Model) -> ModelSignature:
    """Return the input, output and parameter schemas of `model`.

    No input has type "long", for which MLflow would reject a null and truncate 50.9 to 50.
    """
    pair_sources = model.schema.pair_sources
    inputs = [
        ColSpec(
            "double" if predictor.takes_numbers else "string",
            predictor.name,
            required=predictor.name not in pair_sources,
        )
        for predictor in model.schema.predictors
    ]
    optional_names = dict.fromkeys([*model.schema.optional_names, *pair_sources.values()])
    # MLflow drops the columns that the signature does not list.
    inputs += [ColSpec(AnyType(), name, required=False) for name in optional_names]
    type_by_dtype_kind = {"f": "double", "i": "long"}
    outputs = [
        ColSpec(type_by_dtype_kind.get(column.dtype.kind, "string"), name)
        for name, column in model.example_outputs.items()
    ]
    outputs += [ColSpec("string", OUTSIDE_COLUMN), ColSpec("string", IMPUTED_COLUMN)]
    params = ParamSchema([ParamSpec("explain", "long", 0)])
    return ModelSignature(Schema([*inputs]), Schema([*outputs]), params)
