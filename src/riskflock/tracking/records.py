"""The location of a project's registry/ directory, and whether its store is up to date with it.

Scoring calls these functions, so they import neither MLflow nor the records' classes.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from riskflock.tracking.relocation import LOCK_TIMEOUT_SECONDS
from riskflock.tracking.store import DATABASE_FILE_NAME, find_project_root, is_project, locate_store
from riskflock.utils.hashing import hash_json

REGISTRY_DIRECTORY_NAME = "registry"
VERSION_PATTERN = "versions/*.json"
EVENT_PATTERN = "events/*.json"
_MARKER_DIGIT_COUNT = 7  # SQLite's user_version is a signed 32-bit integer


def find_registry_directory() -> Path | None:
    """Return the project's registry/, or None outside a project or with a store of elsewhere."""
    root = find_project_root()
    _, database_path = locate_store()
    if database_path is None or not is_project(root):
        return None
    if database_path.resolve() != (root / DATABASE_FILE_NAME).resolve():
        return None
    return root / REGISTRY_DIRECTORY_NAME


def list_record_names() -> list[str]:
    """Return the sorted file names of the project's records. A record is never modified."""
    directory = find_registry_directory()
    if directory is None:
        return []
    paths = [*directory.glob(VERSION_PATTERN), *directory.glob(EVENT_PATTERN)]
    return sorted(path.name for path in paths)


def hash_project_registry() -> str:
    """Return a hash that changes when a record is added to or removed from the project."""
    return hash_json(list_record_names())


def has_unapplied_records(database_path: Path | None) -> bool:
    """Return whether the project has records, and they differ from those last applied."""
    record_names = list_record_names()
    if database_path is None or not record_names:
        return False
    if not database_path.exists():
        return True
    with closing(sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
        return _read_marker(database) != _compute_marker(record_names)


def mark_records_applied(database_path: Path, record_names: list[str]) -> None:
    """Note in the database's header, which MLflow does not use, that it has these records."""
    marker = _compute_marker(record_names)
    with closing(sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
        if _read_marker(database) != marker:
            database.execute(f"PRAGMA user_version = {marker}")


def _read_marker(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _compute_marker(record_names: list[str]) -> int:
    return int(hash_json(sorted(record_names))[:_MARKER_DIGIT_COUNT], 16)
