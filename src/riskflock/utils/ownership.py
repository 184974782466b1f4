"""An output directory in which a command replaces and removes only the files that it wrote.

A manifest records each file with its SHA-256. An entry is appended before the file is renamed to
its final path, so a killed process never leaves a file that the next run treats as the user's.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from riskflock.errors import RiskflockError
from riskflock.utils.edit_detection import (
    compute_latest_write_time,
    has_output_signature,
    is_in_dvc_cache,
)
from riskflock.utils.files import hash_file, open_atomic, remove_temporary_files, write_atomic
from riskflock.utils.gitignore import append_ignore_patterns

MANIFEST_FILE_NAME = ".riskflock-manifest"
MANIFEST_FORMAT = 1
LOCK_FILE_NAME = ".lock"
LOCK_TIMEOUT_SECONDS = 2
MAX_LISTED_PATHS = 5
# Users edit reports, tables and figures. A change to any other file is corruption, which a rerun
# repairs.
INTERNAL_SUFFIXES = frozenset([".json", ".log", ".npz", ".pkl"])


class OutputDirectory:
    """The directory `root`, to which the riskflock subcommand `command` writes."""

    # The .gitignore patterns of its per-patient files.
    private_patterns: Sequence[str] = ()

    def __init__(self, root: Path, command: str) -> None:
        self.root = root
        self.command = command
        self.manifest = root / MANIFEST_FILE_NAME

    def list_reserved_paths(self) -> Iterable[Path]:
        """Return every path that the command can write in this directory."""
        raise NotImplementedError

    def is_earlier_output(self) -> bool:
        """Return whether the content shows that the command wrote here, without a manifest.

        DVC does not version the manifest, and release 0.2.0 did not write one.
        """
        raise NotImplementedError

    def list_timestamp_paths(self) -> Sequence[Path]:
        """Return the files that date an earlier output; see `compute_latest_write_time`."""
        return ()

    def is_editable(self, path: Path) -> bool:
        """Return whether `path` is a report, table or figure, which a user may have edited."""
        return path.suffix not in INTERNAL_SUFFIXES

    def prepare(self, output_paths: Iterable[Path]) -> None:
        """Raise if any of `output_paths` is a file that the command did not write.

        Otherwise, create the directory, its .gitignore and its manifest.
        """
        self.check_ownership(output_paths)
        self.root.mkdir(parents=True, exist_ok=True)
        patterns = [*self.private_patterns, f"/{LOCK_FILE_NAME}", f"/{MANIFEST_FILE_NAME}"]
        append_ignore_patterns(self.root, [*patterns, ".*.draft"])
        if not self.manifest.exists():
            entries = [
                self._format_entry(key, *hashes) for key, hashes in self._read_hashes().items()
            ]
            write_atomic(self.manifest, b"".join(entries))

    @contextmanager
    def acquire_lock(self, output_paths: Iterable[Path]) -> Iterator[None]:
        """Call `prepare` and exclude other writers within the block."""
        output_paths = list(output_paths)
        lock_path = self.root / LOCK_FILE_NAME
        if not self.manifest.exists():  # so that a refusal leaves no lock file
            self.check_ownership(output_paths)
            if lock_path.is_file() and lock_path.stat().st_size:  # locking would truncate it
                raise self._build_ownership_error([lock_path])
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_path).acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise RiskflockError(f"Another study is writing to {self.root}.") from None
        with lock:
            self.prepare(output_paths)
            self._remove_temporary_files()
            yield

    def check_ownership(self, paths: Iterable[Path]) -> None:
        """Raise if any of `paths` exists and was not written by the command."""
        hashes = self._read_hashes()
        foreign_paths = [
            path
            for path in paths
            if path.exists(follow_symlinks=False) and not self._is_owned(path, hashes)
        ]
        if foreign_paths:
            raise self._build_ownership_error(foreign_paths)

    def open_file(self, path: Path) -> AbstractContextManager[BinaryIO]:
        """Return a context whose file replaces `path` atomically, with a manifest entry."""
        return open_atomic(path, partial(self._append_entry, path))

    def write_file(self, path: Path, content: bytes) -> None:
        """Replace `path` by `content` atomically, and enter it in the manifest."""
        with self.open_file(path) as file:
            file.write(content)

    def remove_files(self, paths: Iterable[Path]) -> list[Path]:
        """Remove those of `paths` that the command wrote, and return them."""
        hashes = self._read_hashes()
        owned_paths = [path for path in paths if self._is_owned(path, hashes)]
        for path in owned_paths:
            path.unlink()
        return owned_paths

    def is_replaced(self, path: Path) -> bool:
        """Return whether the manifest shows that the command wrote other content at `path`."""
        hashes = self._read_hashes().get(self._get_key(path))
        return bool(hashes and hash_file(path) not in hashes and not is_in_dvc_cache(path))

    def _build_ownership_error(self, paths: Sequence[Path]) -> RiskflockError:
        names = ", ".join(self._get_key(path) for path in paths[:MAX_LISTED_PATHS])
        return RiskflockError(
            f"{self.root} has {names}, which riskflock {self.command} would overwrite but did not "
            "write, or which was edited since. Move it, or choose another --out."
        )

    def _get_key(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _is_owned(self, path: Path, hashes: dict[str, list[str]]) -> bool:
        key = self._get_key(path)
        if key not in hashes or not path.is_file():
            return False
        return path.suffix in INTERNAL_SUFFIXES or hash_file(path) in hashes[key]

    def _read_hashes(self) -> dict[str, list[str]]:
        """Return, by relative path, the hashes of the contents that the command wrote there."""
        hashes = defaultdict(list)
        if self.manifest.exists():
            for line in self.manifest.read_bytes().splitlines():
                with suppress(ValueError, LookupError, TypeError):  # a full disk truncates a line
                    entry = json.loads(line)
                    if entry["command"] == self.command:
                        hashes[entry["path"]].append(entry["sha256"])
        elif self.is_earlier_output():
            for path in self._find_unedited_paths():
                hashes[self._get_key(path)].append(hash_file(path))
        return dict(hashes)

    def _find_unedited_paths(self) -> Iterator[Path]:
        """Yield the reserved files that show no evidence of an edit, without using a manifest."""
        latest_write_time = compute_latest_write_time(self.list_timestamp_paths())
        for path in filter(Path.is_file, self.list_reserved_paths()):
            if self.is_editable(path):
                is_newer = (
                    latest_write_time is not None and path.stat().st_mtime > latest_write_time
                )
                # DVC can check out one file long after the others, and can restore it again.
                if (is_newer or not has_output_signature(path)) and not is_in_dvc_cache(path):
                    continue
            yield path

    def _format_entry(self, key: str, sha256: str) -> bytes:
        entry = {"format": MANIFEST_FORMAT, "command": self.command, "path": key, "sha256": sha256}
        return f"\n{json.dumps(entry)}".encode()

    def _append_entry(self, path: Path, content_path: Path) -> None:
        with self.manifest.open("ab") as file:
            file.write(self._format_entry(self._get_key(path), hash_file(content_path)))

    def _remove_temporary_files(self) -> None:
        names_by_directory = defaultdict(set)
        for path in self.list_reserved_paths():
            names_by_directory[path.parent].add(path.name)
        for directory, names in names_by_directory.items():
            remove_temporary_files(directory, names.__contains__)
