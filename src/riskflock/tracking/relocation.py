"""Updating the absolute artifact paths in an SQLite store whose directory was moved or copied."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

ARTIFACT_DIRECTORY_NAME = "mlruns"
LOCK_TIMEOUT_SECONDS = 60

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def format_artifact_root(database_path: Path) -> str:
    """Return the location of the `mlruns` beside `database_path`. MLflow percent-decodes it."""
    return str(database_path.with_name(ARTIFACT_DIRECTORY_NAME)).replace("%", "%25")


def update_artifact_paths(database_path: Path) -> None:
    """Rewrite paths under a previous `mlruns` to the one beside `database_path`, atomically.

    A database that was moved without its `mlruns` directory is left unchanged.
    """
    new_root = database_path.with_name(ARTIFACT_DIRECTORY_NAME)
    connection = sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)
    with closing(connection), connection:
        query = "SELECT experiment_id, artifact_location FROM experiments"
        for experiment_id, location in connection.execute(query).fetchall():
            old_root = location.removesuffix(f"/{experiment_id}")
            if unquote(old_root) == str(new_root):
                continue
            if old_root == str(new_root):
                _copy_misdirected_artifacts(connection, old_root)
            if _has_moved(connection, experiment_id, old_root, new_root):
                _replace_root(connection, old_root, format_artifact_root(database_path))


def _copy_misdirected_artifacts(connection: sqlite3.Connection, root: str) -> None:
    """Copy to `root` the artifacts that releases before 0.4.0 wrote to its percent-decoded path.

    They are not moved, because that path can be another project's.
    """
    Path(root).mkdir(exist_ok=True)
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    for (location,) in connection.execute(query).fetchall():
        if Path(location).is_relative_to(root) and Path(unquote(location)).is_dir():
            shutil.copytree(unquote(location), location, dirs_exist_ok=True)


def _has_moved(
    connection: sqlite3.Connection, experiment_id: int, old_root: str, new_root: Path
) -> bool:
    """Return whether the artifacts that are recorded under `old_root` are under `new_root`."""
    if Path(old_root).name != new_root.name or not new_root.is_dir():
        return False
    query = "SELECT artifact_uri FROM runs WHERE experiment_id = ?"
    rows = connection.execute(query, [experiment_id])
    relative_paths = [uri.removeprefix(old_root).lstrip("/") for (uri,) in rows]
    return not relative_paths or any((new_root / path).is_dir() for path in relative_paths)


def _replace_root(connection: sqlite3.Connection, old_root: str, new_root: str) -> None:
    parameters = {"old": old_root, "new": new_root, "suffix_start": len(old_root) + 1}
    for table, column in _PATH_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, :suffix_start)"
            f" WHERE instr({column} || '/', :old || '/') = 1",
            parameters,
        )
