"""The commit that holds a version's results, and the check that a rerun has the same table."""

from functools import cached_property
from pathlib import Path
from typing import Any

from riskflock.config import StrictModel
from riskflock.errors import RiskflockError
from riskflock.tracking.commits import find_commits_by_md5
from riskflock.tracking.store import find_project_root
from riskflock.utils.files import hash_file

COMMIT_LENGTH = 12


class Lineage(StrictModel):
    """The `lineage` in the settings of `version`: hashes of its table and of its evidence.json.

    An MD5 is that by which DVC knows the file.
    """

    version: int
    data_sha256: str
    data_md5: str | None = None
    evidence_md5: str | None = None


class CommitIndex:
    """Finds results and tables in the Git history of the project, which it reads once."""

    def __init__(self) -> None:
        self.root = find_project_root()

    @cached_property
    def _commits(self) -> dict[str, str]:
        return find_commits_by_md5(self.root, ["dvc.lock", "*.dvc"])

    def find_commit(self, md5: str | None) -> str | None:
        """Return the first commit whose dvc.lock or .dvc files hold `md5`, if there is one."""
        return self._commits.get(md5) if md5 else None

    def format_restore_command(self, lineage: Lineage) -> str | None:
        """Return the command that restores a version's results, or else only its table."""
        commit = self.find_commit(lineage.evidence_md5) or self.find_commit(lineage.data_md5)
        if commit is None:
            return None
        return f"git checkout {commit[:COMMIT_LENGTH]} && dvc {self._dvc_subcommand}"

    @cached_property
    def _dvc_subcommand(self) -> str:
        """A clone's cache lacks earlier revisions, but `dvc pull` requires a remote."""
        paths = filter(Path.is_file, (self.root / ".dvc").glob("config*"))
        return "pull" if any(b'remote "' in path.read_bytes() for path in paths) else "checkout"


def check_table_lineage(table_path: Path, values: Any, source: str) -> None:
    """Raise unless `table_path` is the table that `values`, the `lineage` of `source`, names."""
    lineage = Lineage.parse(values, f"{source}: lineage")
    if table_path.is_file() and hash_file(table_path) == lineage.data_sha256:
        return
    problem = "has changed" if table_path.is_file() else "has been removed"
    if command := CommitIndex().format_restore_command(lineage):
        remedy = f"To restore it: {command}"
    else:
        remedy = f"No commit holds that table. Restore the file with SHA-256 {lineage.data_sha256}"
    raise RiskflockError(
        f"{source} has the settings of version {lineage.version}, but {table_path} {problem} "
        f"since that version was trained on it.\n{remedy}\nTo use these settings on other rows, "
        "pass the table as an argument."
    )
