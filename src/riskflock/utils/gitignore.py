"""Keeping per-patient files out of Git."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

HEADING = "# riskflock: per-patient and temporary files"


def escape_pattern(relative_path: str) -> str:
    """Return the .gitignore pattern that matches exactly `relative_path`."""
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", relative_path)


def append_ignore_patterns(directory: Path, patterns: Sequence[str]) -> None:
    """Append to the .gitignore of `directory` those `patterns` that are not in effect there."""
    path = directory / ".gitignore"
    content = path.read_bytes() if path.exists() else b""
    lines = content.decode(errors="replace").splitlines()
    # Git applies the last line that matches, so a negation can cancel any line before it.
    effective_lines = set(takewhile(lambda line: not line.startswith("!"), reversed(lines)))
    new_patterns = [pattern for pattern in patterns if pattern not in effective_lines]
    if new_patterns:
        separator = "\n" if content else ""
        with path.open("ab") as file:
            file.write("\n".join([separator + HEADING, *new_patterns, ""]).encode())


def ignore_file_in_repository(path: Path) -> None:
    """If `path` is in a Git work tree that does not ignore it, add it to the .gitignore there."""
    path = path.resolve()
    if not shutil.which("git"):
        return
    command = ["git", "check-ignore", "--quiet", "--no-index", "--", f"./{path.name}"]
    # The exit code is 0 if the file is ignored, 1 if it is not, and 128 outside a work tree.
    if subprocess.run(command, cwd=path.parent, capture_output=True).returncode == 1:
        temporary_pattern = f"{escape_pattern(f'.{path.name}')}.*.draft"
        append_ignore_patterns(path.parent, [escape_pattern(path.name), temporary_pattern])
