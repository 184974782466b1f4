"""Reading a registered version's files. Local ones are read in place, without importing MLflow."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote

lazy from mlflow.artifacts import download_artifacts
lazy from mlflow.exceptions import MlflowException
lazy from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from riskflock.errors import RiskflockError
from riskflock.inference.document import DOCUMENT_FILE_NAME, Registration
from riskflock.inference.model import Model
from riskflock.migrations import read_stored_model
from riskflock.tracking.environment import apply_mlflow_environment
from riskflock.tracking.store import FILE_HASHES_TAG, MODEL_HASH_TAG, import_mlflow

MODEL_DATA_PATH = "data/model"
EVIDENCE_FILE_NAME = "evidence.json"
SETTINGS_FILE_NAME = "settings.json"
REPORT_FILE_NAMES = (EVIDENCE_FILE_NAME, SETTINGS_FILE_NAME)


class ArtifactError(RiskflockError):
    """A file in the store is missing, damaged, or not the one that was registered."""


@dataclass(frozen=True)
class VersionArtifacts:
    """The location of a version's files.

    Attributes
    ----------
    registration : the version's name and number, or None for a model that is not registered.
    model_uri : the artifact root of its MLflow model.
    report_uri : the artifact root of the run that holds its report, if it has one.
    tracking_uri : the store, which may serve the artifacts.
    tags : those of the version or its run, which hold the hashes that the files must have.
    """

    registration: Registration | None
    model_uri: str
    report_uri: str | None
    tracking_uri: str = field(repr=False)
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def file_hashes(self) -> dict[str, str]:
        """By file name, the SHA-256 at registration. Releases before 0.4.0 recorded none."""
        return json.loads(self.tags.get(FILE_HASHES_TAG, "{}"))

    def load_model(self) -> Model:
        """Read the model document, of any format. Raise if it does not have its recorded hash."""
        with self._open_artifact(self.model_uri, MODEL_DATA_PATH) as directory:
            path = directory / DOCUMENT_FILE_NAME
            expected_hash = self.file_hashes.get(DOCUMENT_FILE_NAME)
            # In format 1, `MODEL_HASH_TAG` is not the hash of this file.
            if expected_hash is None and not any(directory.glob("*.pkl")):
                expected_hash = self.tags.get(MODEL_HASH_TAG)
            self._check_hash(DOCUMENT_FILE_NAME, path.read_bytes(), expected_hash)
            return read_stored_model(
                path, self.registration, lambda: self.read_report_file(SETTINGS_FILE_NAME)
            )

    def read_report_file(self, name: str) -> bytes | None:
        """Return the file `name` that was logged with the report, or None without a report."""
        if self.report_uri is None:
            return None
        with self._open_artifact(self.report_uri, name) as path:
            content = path.read_bytes()
        self._check_hash(name, content, self.file_hashes.get(name))
        if name in REPORT_FILE_NAMES:
            try:
                json.loads(content)
            except ValueError:
                raise self._build_error(f"{name} is damaged") from None
        return content

    def list_damaged_files(self) -> list[str]:
        """Return the names of the files that are missing, or that lack their recorded hash."""
        damaged_names = []
        for name, expected_hash in self.file_hashes.items():
            if name == DOCUMENT_FILE_NAME:
                artifact = self._open_artifact(self.model_uri, f"{MODEL_DATA_PATH}/{name}")
            elif self.report_uri:
                artifact = self._open_artifact(self.report_uri, name)
            else:
                continue
            try:
                with artifact as path:
                    self._check_hash(name, path.read_bytes(), expected_hash)
            except ArtifactError:
                damaged_names.append(name)
        return damaged_names

    def _check_hash(self, name: str, content: bytes, expected_hash: str | None) -> None:
        if expected_hash and hashlib.sha256(content).hexdigest() != expected_hash:
            raise self._build_error(f"{name} is damaged, or is not the file that was registered")

    def _build_error(self, reason: str) -> ArtifactError:
        subject = "a logged model"
        if self.registration:
            subject = f'"{self.registration.name}" version {self.registration.version}'
        return ArtifactError(
            f"The files of {subject} cannot be read ({reason}). To repair them, publish its study "
            "again. If mlruns was deleted, move mlflow.db away and run the study again."
        )

    @contextmanager
    def _open_artifact(self, root_uri: str, relative_path: str) -> Iterator[Path]:
        """Yield a local path with the artifact's content."""
        try:
            if Path(root_uri).is_absolute():
                yield Path(unquote(root_uri), relative_path)  # MLflow decodes a plain path too
                return
            import_mlflow()
            with TemporaryDirectory() as directory, apply_mlflow_environment():
                try:
                    path = download_artifacts(
                        f"{root_uri}/{relative_path}",
                        dst_path=directory,
                        tracking_uri=self.tracking_uri,
                    )
                except MlflowException as error:
                    raise OSError(None, "the download failed") from error
                yield Path(path)
        except OSError as error:
            raise self._build_error(f"{relative_path}: {error.strerror}") from error


def upload_file(path: Path, root_uri: str, tracking_uri: str) -> None:
    """Copy `path` to the artifact root `root_uri`, replacing any file of that name."""
    get_artifact_repository(root_uri, tracking_uri).log_artifact(str(path))
