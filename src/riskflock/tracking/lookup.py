"""Finding a registered version for scoring.

Importing MLflow and opening a store takes several times as long as scoring a file, and most of a
server's memory. A version in an SQLite store is therefore found with one query of its tables.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from riskflock.inference.document import Registration
from riskflock.tracking.artifacts import VersionArtifacts
from riskflock.tracking.relocation import update_artifact_paths
from riskflock.tracking.store import (
    CHAMPION,
    FILE_HASHES_TAG,
    MODEL_HASH_TAG,
    REPORT_RUN_TAG,
    StoreError,
    apply_project_records,
    locate_store,
    open_store,
)
lazy from riskflock.tracking.registry import resolve_version

LOCK_TIMEOUT_SECONDS = 20

_VERSION_QUERY = """
SELECT versions.version, coalesce(versions.storage_location, versions.source), runs.artifact_uri,
    (SELECT json_group_object(key, value) FROM model_version_tags
        WHERE (workspace, name, version) = (versions.workspace, versions.name, versions.version)
            AND key IN (:model_hash_tag, :file_hashes_tag))
FROM model_versions AS versions
LEFT JOIN model_version_tags AS tags
    ON (tags.workspace, tags.name, tags.version, tags.key)
    = (versions.workspace, versions.name, versions.version, :report_tag)
LEFT JOIN runs ON runs.run_uuid = tags.value
WHERE versions.workspace = 'default'
    AND versions.name = :name
    AND versions.current_stage != 'Deleted_Internal'
    AND versions.version = coalesce(:version, (
        SELECT version FROM registered_model_aliases
        WHERE (workspace, name, alias) = (versions.workspace, :name, :alias)
    ))
"""


def find_version_artifacts(name: str, version: int | None = None) -> VersionArtifacts:
    """Locate `version` of the registered model `name`, by default its champion."""
    apply_project_records()
    uri, database_path = locate_store()
    if database_path and database_path.exists():
        try:
            row = _query_version(database_path, name, version)
        except sqlite3.Error as error:
            raise StoreError(f"The MLflow store at {uri} cannot be used: {error}.") from None
        if row:
            number, model_uri, report_uri, tags = row
            registration = Registration(name, number)
            return VersionArtifacts(registration, model_uri, report_uri, uri, json.loads(tags))
    # For an SQLite store, this raises the error that names the missing model or version.
    with open_store() as store:
        return resolve_version(store, name, CHAMPION if version is None else version).artifacts


def _query_version(
    database_path: Path, name: str, version: int | None
) -> tuple[int, str, str | None, str] | None:
    update_artifact_paths(database_path)
    parameters = {
        "name": name,
        "version": version,
        "alias": CHAMPION,
        "report_tag": REPORT_RUN_TAG,
        "model_hash_tag": MODEL_HASH_TAG,
        "file_hashes_tag": FILE_HASHES_TAG,
    }
    # Unlike the default mode, "rw" does not create a file that has just been removed.
    uri = f"{database_path.as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, uri=True)) as database:
        return database.execute(_VERSION_QUERY, parameters).fetchone()
