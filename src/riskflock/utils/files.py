"""Atomic writes: an error or a killed process leaves the previous file intact."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_TEMPORARY_FILE_NAME = re.compile(r"\.(?P<target>.+)\.\d+\.draft")


def remove_temporary_files(directory: Path, is_target: Callable[[str], bool]) -> None:
    """Remove the temporary files in `directory` whose target's name satisfies `is_target`."""
    for path in directory.glob(".*.draft"):
        match = _TEMPORARY_FILE_NAME.fullmatch(path.name)
        if match and is_target(match["target"]):
            path.unlink(missing_ok=True)


@contextmanager
def open_atomic(
    path: Path, before_replace: Callable[[Path], None] = lambda temporary_path: None
) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` when the block succeeds, keeping its mode and group.

    A symbolic link is followed. `before_replace` is called with the finished temporary file.
    """
    target_path = path.resolve()
    target_path.parent.mkdir(parents=True, exist_ok=True)
    remove_temporary_files(target_path.parent, lambda name: name == target_path.name)
    temporary_path = target_path.with_name(f".{target_path.name}.{os.getpid()}.draft")
    try:
        with temporary_path.open("wb") as file:
            _copy_permissions(target_path, temporary_path)
            yield file
        before_replace(temporary_path)
        temporary_path.replace(target_path)
    except OSError as error:
        error.filename = error.filename or str(path)  # ENOSPC has no file name
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source_path: Path, target_path: Path) -> None:
    if not source_path.exists():
        return
    status = source_path.stat()
    if status.st_gid != target_path.stat().st_gid:
        with suppress(PermissionError):  # the user is not a member of that group
            os.chown(target_path, -1, status.st_gid)
    target_path.chmod(stat.S_IMODE(status.st_mode))


def write_atomic(path: Path, content: bytes) -> None:
    """Replace `path` by `content` atomically."""
    with open_atomic(path) as file:
        file.write(content)


def has_json_keys(path: Path, keys: Iterable[str]) -> bool:
    """Return whether `path` is a JSON object with all of `keys`."""
    try:
        values = json.loads(path.read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(values, dict) and values.keys() >= set(keys)


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return the hexadecimal digest of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
