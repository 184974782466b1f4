"""The bundled datasets. README.md in this directory credits their sources."""

from pathlib import Path

from riskflock.errors import RiskflockError, suggest_name
from riskflock.utils.files import write_atomic

PIMA = Path(__file__).with_name("pima.csv")
DATASETS = {name: PIMA.with_stem(name) for name in ("pima", "nhanes", "nhanes-readings")}


def write_dataset(name: str, path: Path) -> None:
    """Copy the bundled dataset `name` to `path`, unless `path` exists with different content."""
    if name not in DATASETS:
        raise RiskflockError(f'Unknown dataset "{name}". {suggest_name(name, DATASETS)}')
    content = DATASETS[name].read_bytes()
    if path.exists() and path.read_bytes() != content:
        raise RiskflockError(
            f'Cannot write dataset "{name}": {path} exists and contains other data. '
            "Move the file, or choose another output path."
        )
    write_atomic(path, content)
