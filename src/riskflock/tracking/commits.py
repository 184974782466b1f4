"""Queries of the project's Git history."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from shutil import which

# Unlike --all, these exclude stashes and DVC's experiments, which a colleague cannot check out.
_SHARED_REVISIONS = ("--branches", "--tags", "--remotes", "HEAD")
_COMMIT_OR_ADDED_HASH = re.compile(
    r"^commit (?P<commit>[0-9a-f]+)$|^\+[ -]*md5: (?P<md5>[0-9a-f]{32})\s*$", re.MULTILINE
)


def run_git(directory: Path, *arguments: str) -> str:
    """Return Git's standard output, which is empty without Git or outside a repository."""
    if not which("git"):
        return ""
    process = subprocess.run(["git", *arguments], cwd=directory, capture_output=True)
    return process.stdout.decode(errors="replace").strip()


def find_commits_by_md5(root: Path, pathspecs: Sequence[str]) -> dict[str, str]:
    """Return, for each hash that the DVC files `pathspecs` ever held, the first commit with it."""
    log = run_git(
        root,
        "log",
        *_SHARED_REVISIONS,
        *("--reverse", "--date-order", "--full-history", "--diff-merges=first-parent"),
        *("--patch", "--unified=0", "--text", "--no-color", "--format=commit %H"),
        "--",
        *pathspecs,
    )
    commits: dict[str, str] = {}
    commit = ""
    for match in _COMMIT_OR_ADDED_HASH.finditer(log):
        if match["commit"]:
            commit = match["commit"]
        else:
            commits.setdefault(match["md5"], commit)
    return commits


def list_committed_file_names(directory: Path) -> set[str]:
    """Return the name of each file that any commit has in `directory`, which need not exist."""
    options = ("--full-history", "--no-renames", "--name-only", "--format=")
    log = run_git(directory.parent, "log", *_SHARED_REVISIONS, *options, "--", directory.name)
    return {line.rpartition("/")[2] for line in log.splitlines()}
