"""A record of the last publication to an SQLite store, which is read without importing MLflow.

A publication is idempotent, so it has no effect unless its files, the store, the store's artifacts
or the project's promotions have changed.
"""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from riskflock.tracking.records import hash_project_registry
from riskflock.tracking.relocation import ARTIFACT_DIRECTORY_NAME
from riskflock.tracking.store import locate_store
from riskflock.utils.files import hash_file, write_atomic
from riskflock.utils.hashing import hash_json

RECEIPT_FORMAT = 1


def is_published(paths: Iterable[Path]) -> bool:
    """Return whether the files `paths` and the store are unchanged since `write_receipt`."""
    _, database_path = locate_store()
    if database_path is None:  # a server's changes cannot be detected
        return False
    try:
        stored_receipt = _get_receipt_path(database_path).read_bytes()
        return stored_receipt == _format_receipt(database_path, paths)
    except FileNotFoundError:
        return False


def write_receipt(paths: Iterable[Path]) -> None:
    """Record that the store, in its present state, has the study of the files `paths`."""
    _, database_path = locate_store()
    if database_path is not None:
        write_atomic(_get_receipt_path(database_path), _format_receipt(database_path, paths))


def _get_receipt_path(database_path: Path) -> Path:
    return database_path.with_name(f"{database_path.name}.published")


def _describe_file(path: Path) -> tuple[str, int, int]:
    """Return `path` with its size and its modification time."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns


def _format_receipt(database_path: Path, paths: Iterable[Path]) -> bytes:
    store_state = [_describe_file(database_path)]
    for directory, _, file_names in database_path.with_name(ARTIFACT_DIRECTORY_NAME).walk():
        store_state += [_describe_file(directory / name) for name in file_names]
    file_hashes = {str(path): hash_file(path) for path in paths}
    state_hash = hash_json(
        version("riskflock"), sorted(store_state), file_hashes, hash_project_registry()
    )
    return f'{{"format": {RECEIPT_FORMAT}, "sha256": "{state_hash}"}}\n'.encode()
