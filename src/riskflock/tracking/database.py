"""Operations on an SQLite store's versions that MLflow's client does not offer.

The client cannot choose a version's number, and hides deleted versions, whose numbers stay in use.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from riskflock.tracking.relocation import LOCK_TIMEOUT_SECONDS
from riskflock.tracking.store import COHORT_TAG, FINGERPRINT_TAG, PARENT_NUMBER_TAG, REPORT_RUN_TAG

_VERSION_TABLES = ("model_versions", "model_version_tags", "registered_model_aliases")
_IS_MODEL = "workspace = 'default' AND name = :name"
_VERSIONS_QUERY = f"""
SELECT version, creation_time, current_stage = 'Deleted_Internal', description,
    coalesce(storage_location, source),
    (SELECT artifact_uri FROM runs JOIN model_version_tags AS tags ON run_uuid = tags.value
        WHERE tags.workspace = 'default' AND tags.name = :name AND tags.version = versions.version
            AND tags.key = :report_tag),
    (SELECT value FROM tags WHERE run_uuid = run_id AND key = :fingerprint_tag),
    (SELECT value FROM tags WHERE run_uuid = run_id AND key = :cohort_tag),
    (SELECT json_group_object(key, value) FROM model_version_tags AS tags
        WHERE {_IS_MODEL} AND tags.version = versions.version)
FROM model_versions AS versions WHERE {_IS_MODEL} ORDER BY version
"""
_LOGGED_MODEL_TAG = "mlflow.modelVersions"
# The tags of a run whose value is a version's number.
_RUN_REFERENCE_TAGS = (PARENT_NUMBER_TAG, "validated_version", "monitored_version")
_RUN_REFERENCES_QUERY = """
SELECT run_uuid, value FROM tags JOIN runs USING (run_uuid) JOIN experiments USING (experiment_id)
WHERE experiments.workspace = 'default' AND experiments.name = ? AND key = ?
"""


@dataclass(frozen=True)
class VersionRow:
    """A version in the database. `run_fingerprint` and `run_cohort` are tags of its run.

    `model_uri` and `report_uri` are as in `VersionArtifacts`.
    """

    number: int
    creation_time: int
    is_deleted: bool
    description: str | None
    model_uri: str
    report_uri: str | None
    run_fingerprint: str | None
    run_cohort: str | None
    tags: dict[str, str]


def list_study_names(database_path: Path) -> list[str]:
    """Return the names of the registered models that a study has added a version to."""
    query = "SELECT DISTINCT name FROM model_version_tags WHERE workspace = 'default' AND key = ?"
    with _open_transaction(database_path) as database:
        return [name for (name,) in database.execute(query, [REPORT_RUN_TAG])]


def read_version_rows(database_path: Path, name: str) -> list[VersionRow]:
    """Return every version of the registered model `name`, deleted or not, in ascending order."""
    parameters = {
        "name": name,
        "fingerprint_tag": FINGERPRINT_TAG,
        "cohort_tag": COHORT_TAG,
        "report_tag": REPORT_RUN_TAG,
    }
    with _open_transaction(database_path) as database:
        rows = database.execute(_VERSIONS_QUERY, parameters).fetchall()
    return [
        VersionRow(
            number, time, bool(is_deleted), text, model, report, run_hash, cohort, json.loads(tags)
        )
        for number, time, is_deleted, text, model, report, run_hash, cohort, tags in rows
    ]


def set_version_tags(database_path: Path, name: str, tags: Iterable[tuple[int, str, str]]) -> None:
    """Set each of `tags`, a version number with a key and a value, on deleted versions too."""
    statement = (
        "INSERT OR REPLACE INTO model_version_tags (workspace, name, version, key, value) "
        "VALUES ('default', ?, ?, ?, ?)"
    )
    with _open_transaction(database_path) as database:
        database.executemany(statement, [(name, *tag) for tag in tags])


def set_creation_time(database_path: Path, name: str, number: int, time_ms: int) -> None:
    """Set the time at which version `number` of `name` was registered."""
    statement = (
        f"UPDATE model_versions SET creation_time = :time WHERE {_IS_MODEL} AND version = :n"
    )
    with _open_transaction(database_path) as database:
        database.execute(statement, {"name": name, "n": number, "time": time_ms})


def purge_version(database_path: Path, name: str, number: int) -> None:
    """Remove the rows of the deleted version `number` of `name`, so that it can be restored."""
    with _open_transaction(database_path) as database:
        for table in _VERSION_TABLES:
            statement = f"DELETE FROM {table} WHERE {_IS_MODEL} AND version = :number"
            database.execute(statement, {"name": name, "number": number})


def renumber_versions(database_path: Path, name: str, new_numbers: Mapping[int, int]) -> None:
    """Give the versions of `name` their `new_numbers`, by current number, in one transaction."""
    moves = [{"name": name, "old": old, "new": new} for old, new in new_numbers.items()]
    with _open_transaction(database_path) as database:
        for table in _VERSION_TABLES:
            # The intermediate numbers are negative, because two versions can exchange theirs.
            update = f"UPDATE {table} SET version ="
            database.executemany(f"{update} -:new WHERE {_IS_MODEL} AND version = :old", moves)
            database.execute(f"{update} -version WHERE {_IS_MODEL} AND version < 0", {"name": name})
        _renumber_links(database, name, new_numbers)
        _renumber_run_tags(database, name, new_numbers)


def _renumber_run_tags(
    database: sqlite3.Connection, name: str, new_numbers: Mapping[int, int]
) -> None:
    """Update the tags by which the runs of the experiment `name` refer to its versions."""
    new_values = {str(old): str(new) for old, new in new_numbers.items()}
    statement = "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = ?"
    for key in _RUN_REFERENCE_TAGS:
        for run_id, value in database.execute(_RUN_REFERENCES_QUERY, [name, key]).fetchall():
            if value in new_values:
                database.execute(statement, [new_values[value], run_id, key])


def _renumber_links(
    database: sqlite3.Connection, name: str, new_numbers: Mapping[int, int]
) -> None:
    """Update the tags by which MLflow's UI links a logged model to its versions."""
    query = "SELECT model_id, tag_value FROM logged_model_tags WHERE tag_key = ?"
    for model_id, value in database.execute(query, [_LOGGED_MODEL_TAG]).fetchall():
        links = json.loads(value)
        moved_links = [
            link for link in links if link["name"] == name and int(link["version"]) in new_numbers
        ]
        for link in moved_links:
            link["version"] = new_numbers[int(link["version"])]
        if moved_links:
            database.execute(
                "UPDATE logged_model_tags SET tag_value = ? WHERE model_id = ? AND tag_key = ?",
                [json.dumps(links), model_id, _LOGGED_MODEL_TAG],
            )


@contextmanager
def _open_transaction(database_path: Path) -> Iterator[sqlite3.Connection]:
    connection = sqlite3.connect(database_path, timeout=LOCK_TIMEOUT_SECONDS)
    with closing(connection), connection:
        yield connection
