"""Locating, creating and opening the MLflow store."""

import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from platform import node
from tempfile import TemporaryDirectory
from urllib.parse import unquote

lazy from filelock import FileLock
lazy from mlflow import MlflowClient
lazy from mlflow.entities import LifecycleStage
lazy from mlflow.exceptions import MlflowException
lazy from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
lazy from platformdirs import user_cache_path
lazy from sqlalchemy.exc import SQLAlchemyError

from riskflock.errors import RiskflockError, get_first_line, redact_credentials
from riskflock.tracking.environment import apply_mlflow_environment
from riskflock.tracking.relocation import format_artifact_root, update_artifact_paths
from riskflock.utils.hashing import hash_json
from riskflock.utils.signals import defer_signals
lazy from riskflock.tracking.isolation import preserve_configuration
lazy from riskflock.tracking.records import has_unapplied_records, list_record_names
lazy from riskflock.tracking.synchronization import synchronize_store

SQLITE_URI_PREFIX = "sqlite:///"
DATABASE_FILE_NAME = "mlflow.db"
MAX_ERROR_LENGTH = 300
SHORT_HASH_LENGTH = 16

# Tags of a run, by which it is searched for.
RUN_TYPE_TAG = "riskflock.kind"
FINGERPRINT_TAG = "riskflock.fingerprint"
COHORT_TAG = "riskflock.cohort"
DATA_HASH_TAG = "data_sha256"
DATA_MD5_TAG = "data_md5"  # DVC's hash of the table
WRITER_TAG = "riskflock.writer"
# Tags of a version: the run that holds its study's report, and its training tables.
REPORT_RUN_TAG = "report_run"
TABLES_TAG = "riskflock.tables"
# Tags of a version: the hash of its model document, and JSON with the hash of each of its files.
MODEL_HASH_TAG = "model_sha256"
FILE_HASHES_TAG = "riskflock.file_hashes"
EVIDENCE_MD5_TAG = "riskflock.evidence_md5"  # as in dvc.lock
VERSION_ID_TAG = "riskflock.version_id"  # identifies a version in every clone of a project
# Tags of a recalibrated version: the number and the ID of the version that it was fitted from.
PARENT_NUMBER_TAG = "recalibrated_from"
PARENT_ID_TAG = "riskflock.parent_id"
# Aliases of a version.
CHALLENGER = "challenger"
CHAMPION = "champion"

_TEMPORARY_DIRECTORY_PREFIX = f"{DATABASE_FILE_NAME}.draft"
_TEMPORARY_DIRECTORY_PATTERN = _TEMPORARY_DIRECTORY_PREFIX + "[a-z0-9_]" * 8 + "/"


class StoreError(RiskflockError):
    """The store is unreachable, full or otherwise unusable."""


def find_project_root() -> Path:
    """Return the nearest DVC project at or above the working directory, or else that directory.

    A queued or temporary DVC experiment runs in a copy that is then deleted; `DVC_ROOT` names the
    original project.
    """
    if root := os.environ.get("DVC_ROOT"):
        return Path(root)
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if is_project(directory):
            return directory
    return working_directory


def is_project(directory: Path) -> bool:
    """Return whether `directory` is the root of a DVC project."""
    return (directory / "dvc.yaml").exists() and (directory / "params.yaml").exists()


class Store:
    """An open MLflow store at `uri`. `database_path` is None unless it is an SQLite file."""

    def __init__(self, uri: str, database_path: Path | None) -> None:
        self.uri = uri
        self.database_path = database_path
        self.client = MlflowClient(uri, uri)

    def get_or_create_experiment(self, name: str) -> str:
        """Return the ID of the experiment `name`, creating or restoring it if necessary."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            # MLflow's default artifact location is relative to the working directory.
            artifact_location = None
            if self.database_path:
                artifact_location = format_artifact_root(self.database_path)
            tags = {"mlflow.experimentKind": "custom_model_development"}
            with suppress_already_exists():
                return self.client.create_experiment(name, artifact_location, tags)
            return self.get_or_create_experiment(name)
        if experiment.lifecycle_stage == LifecycleStage.DELETED:
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


@contextmanager
def suppress_already_exists() -> Iterator[None]:
    """Suppress MLflow's error for a resource that another machine created concurrently."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


@contextmanager
def open_store() -> Iterator[Store]:
    """Open an existing store. Its errors are raised as a `StoreError`, without credentials."""
    apply_project_records()
    with _connect_store() as store:
        yield store


def apply_project_records() -> None:
    """Update or create the project's store, if its registry/ has changed, as after `git pull`."""
    uri, database_path = locate_store()
    try:
        is_outdated = has_unapplied_records(database_path)
    except sqlite3.Error as error:
        raise StoreError(f"The MLflow store at {uri} cannot be used: {error}.") from None
    if is_outdated:
        with open_store_for_writing():
            pass


@contextmanager
def _connect_store() -> Iterator[Store]:
    uri, database_path = locate_store()
    if database_path and not database_path.exists():
        raise RiskflockError(
            f"There is no MLflow store at {database_path}. Run a study first (dvc repro, or "
            "riskflock run), or change to the directory in which it ran."
        )
    with _wrap_store_errors(uri):
        store = Store(uri, database_path)
        if database_path:
            update_artifact_paths(database_path)
        yield store


@contextmanager
def open_store_for_writing(create: bool = True) -> Iterator[Store]:
    """Open the store under a file lock, which serializes the writers on this machine.

    An SQLite store that does not exist is created if `create` is true, or if the project's
    registry/ has records to restore.
    """
    uri, database_path = locate_store()
    if database_path:
        lock_path = Path(f"{database_path}.lock")
    else:
        lock_path = user_cache_path("riskflock") / f"{hash_json(uri)[:SHORT_HASH_LENGTH]}.lock"
    with FileLock(lock_path, is_singleton=True):  # a singleton is reentrant
        if database_path and not database_path.exists() and (create or list_record_names()):
            with _wrap_store_errors(uri):
                _create_database(database_path)
        with _connect_store() as store:
            if is_project(find_project_root()):
                synchronize_store(store)
            yield store


def import_mlflow(module_name: str = "mlflow") -> None:
    """Import the MLflow module `module_name` without changing the caller's configuration.

    On import, MLflow reads its environment variables and reconfigures several libraries' loggers.
    """
    if module_name in sys.modules:
        return
    # An import can suppress the exception that a signal handler raises.
    with defer_signals(), preserve_configuration(), apply_mlflow_environment():
        import_module(module_name)


def get_writer_id() -> str:
    """Return a hash of the host name and the user's cache directory.

    Processes with the same hash use the same file lock for a remote tracking server.
    """
    return hash_json(node(), str(user_cache_path("riskflock")))[:SHORT_HASH_LENGTH]


def prepare_local_store() -> None:
    """Create the store if it is an SQLite file that does not exist, which takes seconds."""
    _, database_path = locate_store()
    if database_path and not database_path.exists():
        with open_store_for_writing():
            pass


def locate_store() -> tuple[str, Path | None]:
    """Return the URI of the store, and the path of its database if that is SQLite."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        database_path = find_project_root() / DATABASE_FILE_NAME
    elif uri.startswith(SQLITE_URI_PREFIX):
        database_path = Path(unquote(uri.removeprefix(SQLITE_URI_PREFIX))).absolute()
    else:
        return uri, None
    return _format_sqlite_uri(database_path), database_path


@contextmanager
def _wrap_store_errors(uri: str) -> Iterator[None]:
    """Apply MLflow's environment variables, and convert the store's errors to `StoreError`."""
    import_mlflow()
    try:
        with apply_mlflow_environment():
            yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, ImportError) as error:
        reason = get_first_line(error)[:MAX_ERROR_LENGTH]
        if "Max retries exceeded" in str(error):
            reason = "the server does not respond"
        elif isinstance(error, ImportError):
            reason += '. For PostgreSQL, in riskflock\'s directory: pip install ".[postgres]"'
        message = f"The MLflow store at {uri} cannot be used: {reason.rstrip('.')}."
        raise StoreError(redact_credentials(message, uri)) from None


def _format_sqlite_uri(database_path: Path) -> str:
    return SQLITE_URI_PREFIX + database_path.as_posix().replace("%", "%25").replace("?", "%3F")


def _create_database(database_path: Path) -> None:
    """Create the database atomically, because MLflow cannot open a partly migrated one."""
    parent_directory = database_path.parent
    for stale_directory in parent_directory.glob(_TEMPORARY_DIRECTORY_PATTERN):
        shutil.rmtree(stale_directory)
    # MLflow caches an engine for each URI, so each attempt needs a unique URI.
    with TemporaryDirectory(prefix=_TEMPORARY_DIRECTORY_PREFIX, dir=parent_directory) as directory:
        temporary_path = Path(directory, database_path.name)
        artifact_root = format_artifact_root(database_path)
        SqlAlchemyStore(_format_sqlite_uri(temporary_path), artifact_root).engine.dispose()
        temporary_path.replace(database_path)
