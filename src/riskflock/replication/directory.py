"""The layout of a replication's output directory."""

from pathlib import Path

from riskflock.utils.ownership import OutputDirectory

# Whether each arm reproduces the paper's data leaks.
ARMS = frozendict(as_published=True, leak_free=False)
PRIVATE_FIGURE_NAME = "single_patients.png"


class ReplicationDirectory(OutputDirectory):
    """The output of `riskflock replicate`. Each arm has a subdirectory of figures and tables."""

    private_patterns = (f"/*/{PRIVATE_FIGURE_NAME}",)

    def __init__(self, root: Path) -> None:
        super().__init__(root, "replicate")
        self.table_path = root / "replication.csv"
        self.summary_path = root / "account.txt"

    def list_reserved_paths(self) -> list[Path]:
        """Return the paths that a replication may overwrite or delete."""
        patterns = [f"{arm}/*.{suffix}" for arm in ARMS for suffix in ("csv", "png")]
        arm_paths = [path for pattern in patterns for path in self.root.glob(pattern)]
        return [self.table_path, self.summary_path, *arm_paths]

    def list_timestamp_paths(self) -> list[Path]:
        """Return the first and the last file that a replication writes."""
        return [self.table_path, self.summary_path]

    def is_earlier_output(self) -> bool:
        """Return whether replication.csv exists and has the header that `replicate` writes."""
        if not self.table_path.is_file():
            return False
        return self.table_path.read_bytes().startswith(b"figure,published,")
