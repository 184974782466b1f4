"""The model registry: the challenger and champion aliases, and the promotion history."""

import hashlib
import json
from collections.abc import Mapping
from datetime import timedelta

lazy from mlflow.entities import Run
lazy from mlflow.entities.model_registry import RegisteredModel
lazy from mlflow.exceptions import MlflowException

from riskflock.errors import RiskflockError, suggest_name
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.inference.model import Model
from riskflock.tracking import events
from riskflock.tracking.artifacts import REPORT_FILE_NAMES, VersionArtifacts
from riskflock.tracking.database import read_version_rows
from riskflock.tracking.events import PromotionEvent as PromotionEvent
from riskflock.tracking.models import find_logged_model, get_or_log_model, repair_model_files
from riskflock.tracking.paging import iterate_pages
from riskflock.tracking.store import (
    CHALLENGER,
    CHAMPION,
    FILE_HASHES_TAG,
    FINGERPRINT_TAG,
    MODEL_HASH_TAG,
    REPORT_RUN_TAG,
    Store,
)
from riskflock.tracking.synchronization import list_absent_versions, synchronize_store
from riskflock.tracking.versions import Version, find_registered_model, get_or_create_model
from riskflock.utils.signals import defer_signals

_INTERNAL_TAG_PREFIXES = ("mlflow.", "riskflock.")


@defer_signals()
def register_challenger(
    store: Store,
    name: str,
    run_id: str,
    extra_tags: Mapping[str, str],
    *,
    model: Model | None = None,
    description: str | None = None,
) -> int:
    """Make the model of the run `run_id` the challenger of `name`, and return its version number.

    A run's content is registered only once. Its version gets the run's tags, `extra_tags`, and the
    hashes of its files. If the store's copy of the model is deleted or damaged, `model` is logged
    in its place.
    """
    registered_model = get_or_create_model(store, name)
    versions = list_versions(store, name)
    history = _read_history(store, registered_model)
    events.finalize_events(store, registered_model, history)
    run = store.client.get_run(run_id)
    fingerprint = run.data.tags.get(FINGERPRINT_TAG, run_id)
    matches = [
        version
        for version in versions
        if version.run_id == run_id or version.tags.get(FINGERPRINT_TAG) == fingerprint
    ]
    if matches:
        version = matches[-1]
        if model:
            repair_model_files(version, model)
        # A version that has been promoted keeps the report on which it was evaluated.
        if all(event.version != version.number for event in history):
            _update_report_tags(version, extra_tags)
        number = version.number
    else:
        tags = {**extra_tags, FINGERPRINT_TAG: fingerprint}
        number = _create_version(store, name, run, tags, model, description)
    store.client.set_registered_model_alias(name, CHALLENGER, str(number))
    if matches:
        return number
    synchronize_store(store)  # the project may have another number for it
    return get_aliases(store, name)[CHALLENGER]


def _create_version(
    store: Store,
    name: str,
    run: Run,
    extra_tags: Mapping[str, str],
    model: Model | None,
    description: str | None,
) -> int:
    """Register the model of `run`, after reading it back from the store and scoring with it."""
    run_id = run.info.run_id
    report_uri = _get_report_uri(store, extra_tags)
    if model:
        logged_model = get_or_log_model(store, run_id, report_uri, run.info.run_name or name, model)
    elif found_model := find_logged_model(store, run_id, report_uri):
        logged_model = found_model
    else:
        raise RiskflockError(
            f"The model of run {run_id} is deleted or damaged. Delete that run in MLflow, and "
            "repeat the command."
        )
    tags = {
        key: value
        for key, value in store.client.get_run(run_id).data.tags.items()
        if not key.startswith(_INTERNAL_TAG_PREFIXES)
    }
    file_hashes = _hash_report_files(store, report_uri)
    if tags.get(MODEL_HASH_TAG) == logged_model.model.sha256:  # it differs for format 1
        file_hashes[DOCUMENT_FILE_NAME] = logged_model.model.sha256
    tags |= {**extra_tags, FILE_HASHES_TAG: json.dumps(file_hashes)}
    # MLflow would resolve a models:/ URI in the global store, and not in the client's.
    model_version = store.client.create_model_version(
        name, logged_model.uri, run_id, tags, None, description, model_id=logged_model.model_id
    )
    return int(model_version.version)


def _update_report_tags(version: Version, tags: Mapping[str, str]) -> None:
    """Set `tags`, which can name another report, and the hashes of that report's files."""
    store = version.store
    report_hashes = _hash_report_files(store, _get_report_uri(store, tags))
    tags = {**tags, FILE_HASHES_TAG: json.dumps(version.artifacts.file_hashes | report_hashes)}
    for key, value in tags.items() - version.tags.items():
        store.client.set_model_version_tag(version.registered_name, str(version.number), key, value)


def _get_report_uri(store: Store, tags: Mapping[str, str]) -> str | None:
    if REPORT_RUN_TAG not in tags:
        return None
    return store.client.get_run(tags[REPORT_RUN_TAG]).info.artifact_uri


def _hash_report_files(store: Store, report_uri: str | None) -> dict[str, str]:
    artifacts = VersionArtifacts(None, "", report_uri, store.uri)
    contents = {name: artifacts.read_report_file(name) for name in REPORT_FILE_NAMES}
    return {
        name: hashlib.sha256(content).hexdigest() for name, content in contents.items() if content
    }


@defer_signals()
def set_champion(store: Store, name: str, event: PromotionEvent) -> None:
    """Record `event` and move the champion alias. Raise if the version's model cannot be read."""
    resolve_version(store, name, event.version).artifacts.load_model()
    registered_model = _get_registered_model(store, name)
    history = _read_history(store, registered_model)
    events.finalize_events(store, registered_model, history)
    # Events are ordered by time, and a colleague's clock may be ahead of this one.
    if history and event.time <= history[-1].time:
        timestamp = events.format_timestamp(history[-1].time + timedelta(microseconds=1))
        event = event.model_copy(update={"timestamp": timestamp})
    events.commit_event(store, name, event)
    synchronize_store(store)


def list_events(store: Store, name: str) -> list[PromotionEvent]:
    """Return the completed events of the registered model `name`, oldest first."""
    return _read_history(store, _get_registered_model(store, name))


def _read_history(store: Store, model: RegisteredModel) -> list[PromotionEvent]:
    if store.database_path:  # this includes the tags of deleted versions
        tags = [row.tags for row in read_version_rows(store.database_path, model.name)]
    else:
        tags = [version.tags for version in list_versions(store, model.name)]
    return events.merge_version_events(model, tags)


def get_aliases(store: Store, name: str) -> dict[str, int]:
    """Return the version number of each alias of the registered model `name`."""
    aliases = _get_registered_model(store, name).aliases
    return {alias: int(number) for alias, number in aliases.items()}


def resolve_version(store: Store, name: str, alias_or_number: str | int) -> Version:
    """Return the version of the registered model `name` that has `alias_or_number`."""
    aliases = get_aliases(store, name)
    if isinstance(alias_or_number, int):
        number = alias_or_number
    elif alias_or_number in aliases:
        number = aliases[alias_or_number]
    elif alias_or_number == CHAMPION:
        remedy = "Make one with riskflock promote."
        if list_events(store, name):
            remedy = "It was deleted in MLflow. Use riskflock rollback, or riskflock promote."
        raise RiskflockError(f'"{name}" has no champion. {remedy}')
    else:
        raise RiskflockError(f'"{name}" has no {alias_or_number}. Run a study first.')
    try:
        return Version(store, store.client.get_model_version(name, str(number)))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    if number in list_absent_versions(store, name):
        raise RiskflockError(
            f'"{name}" version {number} was never promoted, so this store lacks its model. Restore '
            "its results with the command that riskflock history shows, and run dvc repro."
        )
    raise RiskflockError(f'"{name}" has no version {number}. See riskflock history.')


def list_versions(store: Store, name: str) -> list[Version]:
    """Return the versions of the registered model `name`, in ascending order."""
    # MLflow's filters have no escape for a quote, but "_" matches any one character.
    pattern = name.replace("'", "_").replace('"', "_")
    matches = iterate_pages(store.client.search_model_versions, f"name LIKE '{pattern}'")
    versions = [Version(store, match) for match in matches if match.name == name]
    return sorted(versions, key=lambda version: version.number)


def _get_registered_model(store: Store, name: str) -> RegisteredModel:
    model = find_registered_model(store, name)
    if model is None:
        names = [other.name for other in iterate_pages(store.client.search_registered_models)]
        hint = suggest_name(name, names) if names else "Run a study first."
        raise RiskflockError(f'No model called "{name}" is registered. {hint}')
    return model
