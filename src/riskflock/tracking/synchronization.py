"""Keeping a project's own store and its registry/ directory in agreement.

Each receives the versions and events that only the other has. Nothing is removed from either, so
checking out an older commit does not change the champion.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.tracking import database
from riskflock.tracking.artifacts import REPORT_FILE_NAMES, VersionArtifacts
from riskflock.tracking.commits import list_committed_file_names
from riskflock.tracking.events import (
    HISTORY_TAG_PREFIX,
    PromotionEvent,
    finalize_events,
    merge_version_events,
    write_event,
)
from riskflock.tracking.project_registry import (
    EventRecord,
    ProjectRegistry,
    VersionRecord,
    assign_numbers,
)
from riskflock.tracking.records import find_registry_directory, mark_records_applied
from riskflock.tracking.store import (
    CHALLENGER,
    CHAMPION,
    FINGERPRINT_TAG,
    PARENT_ID_TAG,
    PARENT_NUMBER_TAG,
    REPORT_RUN_TAG,
    SHORT_HASH_LENGTH,
    VERSION_ID_TAG,
    Store,
)
from riskflock.tracking.versions import Version, find_registered_model, get_or_create_model
from riskflock.utils.hashing import hash_json
from riskflock.utils.signals import defer_signals
lazy from riskflock.tracking.restoration import repair_version_file, restore_version

logger = logging.getLogger(__name__)


@defer_signals()
def synchronize_store(store: Store) -> None:
    """If `store` is the project's own, synchronize it. The caller must hold the store's lock."""
    directory = find_registry_directory()
    if directory is None or store.database_path is None:
        return
    registry = ProjectRegistry(directory)
    names = {record.name for record in registry.versions}
    names |= {record.version.name for record in registry.events}
    for name in sorted(names.union(database.list_study_names(store.database_path))):
        get_or_create_model(store, name)
        _MergedRegistry(store, store.database_path, registry, name).synchronize()
    mark_records_applied(store.database_path, registry.file_names)


def list_absent_versions(store: Store, name: str) -> dict[int, VersionRecord]:
    """Return, by number, the versions of `name` that the project records but `store` never had."""
    directory = find_registry_directory()
    if directory is None or store.database_path is None or not find_registered_model(store, name):
        return {}
    merged = _MergedRegistry(store, store.database_path, ProjectRegistry(directory), name)
    return {
        merged.numbers[record.id]: merged.renumber_record(record)
        for record in reversed(merged.claims)
        if record.id not in merged.rows
    }


class _MergedRegistry:
    """The union of the store's and the project's records of the registered model `name`.

    Attributes
    ----------
    rows, stored_versions : the store's versions, by version ID.
    stored_events : the store's completed events, by key.
    events : the events of both, by key, oldest first.
    claims : the versions of both, in order of their priority for a number.
    numbers : the number that each version ID must have.
    """

    def __init__(
        self, store: Store, database_path: Path, registry: ProjectRegistry, name: str
    ) -> None:
        self.store = store
        self.database_path = database_path
        self.registry = registry
        self.name = name
        self.model = store.client.get_registered_model(name)
        self.rows = self._identify_rows()
        self.stored_versions = {key: self._build_record(key, row) for key, row in self.rows.items()}
        events = merge_version_events(self.model, [row.tags for row in self.rows.values()])
        self.stored_events = {event.key: event for event in events}
        self.recorded_versions = [record for record in registry.versions if record.name == name]
        self.recorded_events = {
            record.event.key: record for record in registry.events if record.version.name == name
        }
        self.events = dict(sorted((self._build_event_records() | self.recorded_events).items()))
        self.claims = self._list_claims()
        self.numbers = assign_numbers(self.claims)

    def synchronize(self) -> None:
        """Write what each side lacks. A call that is interrupted is completed by the next."""
        finalize_events(self.store, self.model, list(self.stored_events.values()))
        self._repair_versions()
        self._tag_new_rows()
        self._export_versions()
        self._export_events()
        self._renumber_rows()
        self._restore_versions()
        self._update_parent_numbers()
        self._import_events()

    def renumber_record(self, record: VersionRecord) -> VersionRecord:
        """Return `record` with the merged numbers of its version and of any parent."""
        update = {"number": self.numbers[record.id], "tags": self._renumber_tags(record.tags)}
        return record.model_copy(update=update)

    def _renumber_tags(self, tags: dict[str, str]) -> dict[str, str]:
        if parent_number := self.numbers.get(tags.get(PARENT_ID_TAG, "")):
            return tags | {PARENT_NUMBER_TAG: str(parent_number)}
        return tags

    def _identify_rows(self) -> dict[str, database.VersionRow]:
        """Return the rows by ID. A new ID derives from the run's content, which clones share."""
        rows = database.read_version_rows(self.database_path, self.name)
        rows_by_id = {row.tags[VERSION_ID_TAG]: row for row in rows if VERSION_ID_TAG in row.tags}
        for row in rows:
            if VERSION_ID_TAG in row.tags:
                continue
            version_id = hash_json(self.name, row.run_fingerprint)[:SHORT_HASH_LENGTH]
            if row.run_fingerprint is None or version_id in rows_by_id:
                version_id = hash_json(self.name, row.number, row.creation_time)[:SHORT_HASH_LENGTH]
            rows_by_id[version_id] = row
        return rows_by_id

    def _build_record(self, version_id: str, row: database.VersionRow) -> VersionRecord:
        tags = {
            key: value
            for key, value in row.tags.items()
            if key not in (REPORT_RUN_TAG, VERSION_ID_TAG)
            and not key.startswith(HISTORY_TAG_PREFIX)
        }
        if row.run_fingerprint:
            tags.setdefault(FINGERPRINT_TAG, row.run_fingerprint)
        if PARENT_NUMBER_TAG in tags and VERSION_ID_TAG not in row.tags:
            # No merge has renumbered the store since this version was registered.
            ids_by_number = {str(other.number): key for key, other in self.rows.items()}
            if parent_id := ids_by_number.get(tags[PARENT_NUMBER_TAG]):
                tags[PARENT_ID_TAG] = parent_id
        return VersionRecord(
            name=self.name,
            id=version_id,
            number=row.number,
            registered=row.creation_time,
            tags=tags,
            description=row.description,
            cohort=row.run_cohort,
        )

    def _build_event_records(self) -> dict[str, EventRecord]:
        versions = {record.number: record for record in self.stored_versions.values()}
        return {
            key: EventRecord(
                event=event,
                version=versions[event.version],
                previous_version=versions.get(event.previous_version or 0),
            )
            for key, event in self.stored_events.items()
            if key not in self.recorded_events and event.version in versions
        }

    def _list_claims(self) -> list[VersionRecord]:
        """Return promoted versions first, then others by age, and last those never synchronized."""
        promoted = [record.version for record in self.events.values()]
        replaced = [r.previous_version for r in self.events.values() if r.previous_version]
        recorded_ids = {record.id for record in self.recorded_versions}
        known = list(self.recorded_versions)
        new = []
        for version_id, record in self.stored_versions.items():
            if VERSION_ID_TAG not in self.rows[version_id].tags:
                new.append(record)
            elif version_id not in recorded_ids:
                known.append(record)
        known.sort(key=lambda record: (record.registered, record.id))
        return [*promoted, *replaced, *known, *new]

    def _repair_versions(self) -> None:
        """Replace the promoted versions' damaged files with the project's copies."""
        records = {record.version.id: record for record in self.recorded_events.values()}
        for version_id, record in records.items():
            row = self.rows.get(version_id)
            if row is None or row.is_deleted:
                continue
            artifacts = VersionArtifacts(
                None, row.model_uri, row.report_uri, self.store.uri, row.tags
            )
            for name in artifacts.list_damaged_files():
                if (name, artifacts.file_hashes[name]) not in record.files.items():
                    continue
                # If the copy is damaged too, only the commands that need this version fail.
                with suppress(RiskflockError):
                    directory = self.registry.verify_model_directory(record)
                    repair_version_file(self._get_version(row.number), directory / name)

    def _get_version(self, number: int) -> Version:
        return Version(self.store, self.store.client.get_model_version(self.name, str(number)))

    def _tag_new_rows(self) -> None:
        tags = []
        for version_id, row in self.rows.items():
            if VERSION_ID_TAG in row.tags:
                continue
            tags.append((row.number, VERSION_ID_TAG, version_id))
            if parent_id := self.stored_versions[version_id].tags.get(PARENT_ID_TAG):
                tags.append((row.number, PARENT_ID_TAG, parent_id))
        database.set_version_tags(self.database_path, self.name, tags)

    @cached_property
    def _committed_names(self) -> str:
        """The names of the records in any commit. Written again, one would block a checkout."""
        return " ".join(list_committed_file_names(self.registry.directory))

    def _export_versions(self) -> None:
        recorded_ids = {record.id for record in self.recorded_versions}
        for version_id, record in self.stored_versions.items():
            if version_id not in recorded_ids and version_id not in self._committed_names:
                self.registry.add_version(self.renumber_record(record))

    def _export_events(self) -> None:
        for key, record in self.events.items():
            if key in self.recorded_events or key in self._committed_names:
                continue
            previous_version = record.previous_version
            renumbered_record = EventRecord(
                event=record.renumber_event(self.numbers),
                version=self.renumber_record(record.version),
                previous_version=previous_version and self.renumber_record(previous_version),
            )
            self.registry.add_event(renumbered_record, self._read_files(record.version.id))

    def _read_files(self, version_id: str) -> dict[str, bytes]:
        """Return a version's files by name, or none if it was deleted or they are damaged."""
        row = self.rows[version_id]
        if row.is_deleted:
            return {}
        version = self._get_version(row.number)
        with suppress(RiskflockError):
            files = {name: version.artifacts.read_report_file(name) for name in REPORT_FILE_NAMES}
            files[DOCUMENT_FILE_NAME] = version.model.document.to_json(include_registration=False)
            return {name: content for name, content in files.items() if content}
        return {}

    def _renumber_rows(self) -> None:
        new_numbers = {}
        for version_id, row in self.rows.items():
            if row.number == self.numbers[version_id]:
                continue
            new_numbers[row.number] = self.numbers[version_id]
            if VERSION_ID_TAG in row.tags and not row.is_deleted:
                logger.warning(
                    '"%s" version %s is now version %s, to agree with the project\'s registry.',
                    self.name,
                    row.number,
                    self.numbers[version_id],
                )
        self._move_versions(new_numbers)

    def _move_versions(self, new_numbers: Mapping[int, int]) -> None:
        if new_numbers:
            database.renumber_versions(self.database_path, self.name, new_numbers)

    def _restore_versions(self) -> None:
        """Restore the promoted versions that the store lacks, or that were promoted again."""
        live_ids = {key for key, row in self.rows.items() if not row.is_deleted}
        for key, record in self.recorded_events.items():
            version_id = record.version.id
            is_deletion_current = version_id in self.rows and key in self.stored_events
            if version_id in live_ids or is_deletion_current or not record.files:
                continue
            directory = self.registry.verify_model_directory(record)
            number = self.numbers[version_id]
            database.purge_version(self.database_path, self.name, number)
            created_number = restore_version(self.store, record, directory)
            if created_number != number:
                self._move_versions({created_number: number})
            time_ms = record.version.registered
            database.set_creation_time(self.database_path, self.name, number, time_ms)
            live_ids.add(version_id)
            if number == max(self.numbers.values()):  # it is the latest registration
                self._set_alias(CHALLENGER, number)

    def _update_parent_numbers(self) -> None:
        """Make each recalibrated version name its parent by the merged number."""
        changed_tags = [
            (row.number, key, value)
            for row in database.read_version_rows(self.database_path, self.name)
            for key, value in self._renumber_tags(row.tags).items() - row.tags.items()
        ]
        database.set_version_tags(self.database_path, self.name, changed_tags)

    def _import_events(self) -> None:
        """Move the champion alias if the latest event is new, and then store the events."""
        events = {key: record.renumber_event(self.numbers) for key, record in self.events.items()}
        if events and max(events) not in self.stored_events:
            self._apply_latest_event(events[max(events)])
        for key, event in events.items():
            if self.stored_events.get(key) != event:
                write_event(self.store, self.name, event)

    def _apply_latest_event(self, event: PromotionEvent) -> None:
        rows = database.read_version_rows(self.database_path, self.name)
        if any(row.number == event.version and not row.is_deleted for row in rows):
            self._set_alias(CHAMPION, event.version)
        elif CHAMPION in self.model.aliases:  # it must not be served in place of the lost one
            self.store.client.delete_registered_model_alias(self.name, CHAMPION)

    def _set_alias(self, alias: str, number: int) -> None:
        self.store.client.set_registered_model_alias(self.name, alias, str(number))
