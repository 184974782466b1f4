"""The provenance of a result: riskflock's version, the Git commit and the table's path."""

import os
from importlib.metadata import version
from pathlib import Path

from riskflock.tracking.commits import run_git
from riskflock.tracking.store import DATA_HASH_TAG, DATA_MD5_TAG, find_project_root
from riskflock.utils.files import hash_file

# A study rewrites these itself.
_OUTPUT_EXCLUSIONS = (":!dvc.lock", ":!results", ":!registry")


def get_provenance_tags() -> dict[str, str]:
    """Return the MLflow tags that identify the code, the Git commit and any DVC experiment."""
    tags = {"riskflock_version": version("riskflock"), "mlflow.source.name": "riskflock"}
    directory = Path.cwd()
    if commit := run_git(directory, "rev-parse", "--verify", "HEAD"):
        changes = run_git(
            directory,
            "status",
            "--porcelain",
            "--untracked-files=no",
            "--",
            ".",
            *_OUTPUT_EXCLUSIONS,
        )
        tags |= {"git_commit": commit, "mlflow.source.git.commit": commit}
        tags["git_uncommitted_changes"] = str(bool(changes)).lower()
    if experiment_name := os.environ.get("DVC_EXP_NAME"):
        tags["dvc_experiment"] = experiment_name
    return tags


def get_table_tags(path: Path, sha256: str) -> dict[str, str]:
    """Return the tags with a table's `sha256` and, if `path` still has that content, DVC's MD5."""
    tags = {DATA_HASH_TAG: sha256}
    if path.is_file() and hash_file(path) == sha256:
        tags[DATA_MD5_TAG] = hash_file(path, "md5")
    return tags


def make_project_relative(path: Path) -> str:
    """Return `path` relative to the project's root if it lies there, so that it survives a move."""
    path = path.resolve()
    root = find_project_root().resolve()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
