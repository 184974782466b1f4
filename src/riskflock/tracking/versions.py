"""A registered model version: its tags, training tables and artifacts."""

import json
from functools import cached_property

lazy from mlflow.entities import Run
lazy from mlflow.entities.model_registry import ModelVersion, RegisteredModel
lazy from mlflow.exceptions import MlflowException

from riskflock.inference.document import Registration
from riskflock.inference.model import Model
from riskflock.tracking.artifacts import VersionArtifacts
from riskflock.tracking.store import REPORT_RUN_TAG, TABLES_TAG, Store, suppress_already_exists


class Version:
    """MLflow's `model_version` in `store`.

    Attributes
    ----------
    registered_name : the name of the registered model.
    number : the version number, from 1.
    run_id : the run that logged the model, if any.
    tags : the version's tags.
    """

    def __init__(self, store: Store, model_version: ModelVersion) -> None:
        self.store = store
        self.registered_name: str = model_version.name
        self.number = int(model_version.version)
        self.run_id = model_version.run_id
        self.tags: dict[str, str] = model_version.tags

    def __str__(self) -> str:
        return f'"{self.registered_name}" version {self.number}'

    @property
    def model_name(self) -> str:
        """The model's name within its study, such as "logistic"."""
        return self.tags.get("model", "imported")

    @cached_property
    def run(self) -> Run:
        """The run that logged the model."""
        return self.store.client.get_run(self.run_id or "")

    @property
    def training_tables(self) -> dict[str, str]:
        """By SHA-256, the path of each table that the model was fitted on."""
        return json.loads(self.tags.get(TABLES_TAG, "{}"))

    @cached_property
    def artifacts(self) -> VersionArtifacts:
        """The location of its files. A version that was registered manually has no report."""
        client = self.store.client
        model_uri = client.get_model_version_download_uri(self.registered_name, str(self.number))
        report_uri = None
        if REPORT_RUN_TAG in self.tags:
            report_uri = client.get_run(self.tags[REPORT_RUN_TAG]).info.artifact_uri
        registration = Registration(self.registered_name, self.number)
        return VersionArtifacts(registration, model_uri, report_uri, self.store.uri, self.tags)

    @cached_property
    def model(self) -> Model:
        """Its model, ready to score rows."""
        return self.artifacts.load_model()


def find_registered_model(store: Store, name: str) -> RegisteredModel | None:
    """Return the registered model `name`, or None if there is none."""
    try:
        return store.client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise


def get_or_create_model(store: Store, name: str) -> RegisteredModel:
    """Return the registered model `name`, creating it if necessary."""
    if model := find_registered_model(store, name):
        return model
    with suppress_already_exists():
        store.client.create_registered_model(name)
    return store.client.get_registered_model(name)
