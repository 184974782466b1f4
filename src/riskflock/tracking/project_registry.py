"""A project's registry/ directory, which shares its versions and promotions through Git.

Each file is written once, under a name that no other content has, so Git merges never conflict.
"""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from riskflock.config import StrictModel
from riskflock.errors import RiskflockError
from riskflock.tracking.events import PromotionEvent
from riskflock.tracking.records import EVENT_PATTERN, VERSION_PATTERN
from riskflock.tracking.store import SHORT_HASH_LENGTH
from riskflock.utils.files import write_atomic
from riskflock.utils.hashing import hash_json

GITATTRIBUTES = b"# These files are verified by hash, so line endings must not change.\n* -text\n"

type FileName = Literal["model.json", "evidence.json", "settings.json"]


class VersionRecord(StrictModel):
    """A version of the registered model `name`.

    Attributes
    ----------
    id : identifies the version in every clone.
    number : its number in the store that wrote the record; see `assign_numbers`.
    registered : the time of its registration, in milliseconds since the epoch.
    tags, description : as in MLflow.
    cohort : the `COHORT_TAG` of its run.
    """

    format: Literal[1] = 1
    name: str
    id: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
    number: Annotated[int, Field(ge=1)]
    registered: int
    tags: dict[str, str]
    description: str | None = None
    cohort: str | None = None


class EventRecord(StrictModel):
    """An `event`, with the versions that its numbers meant in the store that wrote the record.

    `files` has the SHA-256 of each file of `version`. It is empty if they could not be read.
    """

    format: Literal[1] = 1
    event: PromotionEvent
    version: VersionRecord
    previous_version: VersionRecord | None
    files: dict[FileName, str] = {}

    def renumber_event(self, numbers: Mapping[str, int]) -> PromotionEvent:
        """Return the event with the version numbers that `numbers` has by version ID."""
        previous_number = numbers[self.previous_version.id] if self.previous_version else None
        update = {"version": numbers[self.version.id], "previous_version": previous_number}
        return self.event.model_copy(update=update)


class ProjectRegistry:
    """The `versions` and `events` in `directory`, and the `file_names` of those records."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        version_paths = sorted(directory.glob(VERSION_PATTERN))
        event_paths = sorted(directory.glob(EVENT_PATTERN))
        self.versions = [_read_record(VersionRecord, path) for path in version_paths]
        self.events = [_read_record(EventRecord, path) for path in event_paths]
        self.file_names = [path.name for path in (*version_paths, *event_paths)]

    def add_version(self, record: VersionRecord) -> None:
        """Write `record`. Its time is in the name, as two clones can register the same model."""
        self._write_record(f"versions/v{record.number}-{record.id}-{record.registered}", record)
        self.versions.append(record)

    def add_event(self, record: EventRecord, contents: Mapping[str, bytes]) -> None:
        """Write `record` after its version's files, whose `contents` are by file name."""
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        record = record.model_copy(update={"files": hashes})
        for name, content in contents.items():
            write_atomic(self._get_model_directory(record) / name, content)
        self._write_record(f"events/{record.event.key}-{record.event.action}", record)
        self.events.append(record)

    def verify_model_directory(self, record: EventRecord) -> Path:
        """Return the directory with the files of `record`. Raise unless each has its hash."""
        directory = self._get_model_directory(record)
        for name, expected_hash in record.files.items():
            path = directory / name
            if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != expected_hash:
                raise RiskflockError(
                    f"{path} is missing or damaged, so {record.version.name!r} version "
                    f"{record.version.number} cannot be restored. Restore the file from Git."
                )
        return directory

    def _get_model_directory(self, record: EventRecord) -> Path:
        return self.directory / "models" / hash_json(record.files)[:SHORT_HASH_LENGTH]

    def _write_record(self, stem: str, record: StrictModel) -> None:
        attributes_path = self.directory / ".gitattributes"
        if not attributes_path.exists():
            write_atomic(attributes_path, GITATTRIBUTES)
        path = self.directory / f"{stem}.json"
        write_atomic(path, f"{record.model_dump_json(indent=1)}\n".encode())
        self.file_names.append(path.name)


def assign_numbers(claims: Iterable[VersionRecord]) -> dict[str, int]:
    """Return a distinct number for each version ID in `claims`, which are in order of priority.

    A version has the number of its first claim, unless an earlier claim has that number. It then
    gets the next number that no version claims.
    """
    claimed_numbers: dict[str, int] = {}
    for claim in claims:
        claimed_numbers.setdefault(claim.id, claim.number)
    reserved_numbers = set(claimed_numbers.values())
    id_by_number: dict[int, str] = {}
    for version_id, number in claimed_numbers.items():
        if number in id_by_number:
            number = next(other for other in count(number) if other not in reserved_numbers)
            reserved_numbers.add(number)
        id_by_number[number] = version_id
    return {version_id: number for number, version_id in id_by_number.items()}


def _read_record[T: StrictModel](record_class: type[T], path: Path) -> T:
    try:
        return record_class.model_validate_json(path.read_bytes())
    except ValueError:
        raise RiskflockError(
            f"{path} is damaged, or is from a later riskflock. Restore it from Git, or upgrade "
            "riskflock."
        ) from None
