"""Evidence of whether an output file was edited, for a directory that has no manifest."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile

# Rendering the figures between a command's first and last files takes at least this long.
MIN_RENDERING_SECONDS = 0.3
# A copy or a checkout gives the files new modification times, in any order, within this interval.
COPY_TOLERANCE_SECONDS = 10
PREFIX_BYTE_COUNT = 1024
# The time of each entry of report.docx. A program that saves the file writes 1980 or the present.
WORD_ENTRY_TIME = (2000, 1, 1, 0, 0, 0)

# By file name or suffix, the start of what riskflock writes.
_PREFIX_PATTERNS = {
    "predictions.csv": re.compile(rb"row,repeat,fold,model,"),
    "drift.csv": re.compile(rb"name,size,stability_index,"),
    ".png": re.compile(rb"\x89PNG.*Software\0Matplotlib", re.DOTALL),
    ".svg": re.compile(rb"<\?xml [^>]*>\s*<!DOCTYPE svg [^>]*>\s*<svg xmlns:xlink="),
}
_HTML_FOOTER = re.compile(rb"<footer>[^<]*riskflock[^<]*</footer>\s*</body>\s*</html>\s*\Z")
_WORKBOOK_TIMESTAMP = re.compile(rb"<dcterms:(?:created|modified)[^>]*>([^<]*)")

_WORD_IDENTIFIER = re.compile(rb"<dc:identifier[^>]*>([0-9a-f]{64})<")


def compute_latest_write_time(ordered_paths: Sequence[Path]) -> float | None:
    """Return the latest modification time that an unedited output can have, or None if unknown.

    `ordered_paths` are files that users do not edit, in the order in which the command writes
    them. Its figures are rendered after the first, and it writes nothing after the last.
    """
    times = [path.stat().st_mtime for path in ordered_paths if path.is_file()]
    if not times:
        return None
    has_original_times = (
        len(times) == len(ordered_paths)
        and times == sorted(times)
        and times[-1] - times[0] >= MIN_RENDERING_SECONDS
    )
    return times[-1] if has_original_times else max(times) + COPY_TOLERANCE_SECONDS


def has_output_signature(path: Path) -> bool:
    """Return whether `path` has the fixed parts of riskflock's files of that name or type."""
    if path.suffix == ".xlsx":
        return _is_unedited_workbook(path)
    if path.suffix == ".docx":
        return read_word_identifier(path) is not None
    if path.suffix == ".html":
        content = path.read_bytes()
        return content.startswith(b"<!DOCTYPE html>") and bool(_HTML_FOOTER.search(content))
    pattern = _PREFIX_PATTERNS.get(path.name) or _PREFIX_PATTERNS.get(path.suffix)
    if pattern is None:
        return True
    with path.open("rb") as file:
        return bool(pattern.match(file.read(PREFIX_BYTE_COUNT)))


def _is_unedited_workbook(path: Path) -> bool:
    """Return whether the sheets are numbered, and no program has saved the file a second time."""
    try:
        with ZipFile(path) as archive:
            properties = archive.read("docProps/core.xml")
            workbook = archive.read("xl/workbook.xml")
    except BadZipFile, KeyError:
        return False
    return (
        b'<sheets><sheet name="1 ' in workbook
        and b"<cp:lastModifiedBy></cp:lastModifiedBy>" in properties
        and len(set(_WORKBOOK_TIMESTAMP.findall(properties))) == 1
    )


def read_word_identifier(path: Path) -> str | None:
    """Return the SHA-256 of the report.html that was written with the Word file at `path`.

    Return None if there is no such file, or if another program wrote it or saved it again.
    """
    try:
        with ZipFile(path) as archive:
            entry_times = {entry.date_time for entry in archive.infolist()}
            match = _WORD_IDENTIFIER.search(archive.read("docProps/core.xml"))
    except BadZipFile, KeyError, OSError:
        return None
    return match[1].decode() if match and entry_times == {WORD_ENTRY_TIME} else None


def is_in_dvc_cache(path: Path) -> bool:
    """Return whether an enclosing DVC project's default cache has the content of `path`."""
    for directory in path.absolute().parents:
        cache_directory = directory / ".dvc" / "cache" / "files" / "md5"
        if cache_directory.is_dir():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            md5 = digest.hexdigest()
            return (cache_directory / md5[:2] / md5[2:]).is_file()
    return False
