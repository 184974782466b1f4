"""The copy of the scorer that an MLflow model carries, so that it runs without riskflock."""

import re
from pathlib import Path

from riskflock.utils.hashing import PACKAGE_DIRECTORY, hash_json

BUNDLED_PATTERNS = (
    "errors.py",
    "utils/__init__.py",
    "utils/formatting.py",
    "inference/**/*.py",
    "serving/__init__.py",
    "serving/bulk.py",
    "serving/invocations.py",
    "serving/pyfunc.py",
    "serving/requests.py",
)
BUNDLE_REQUIREMENTS = ("mlflow", "msgspec", "numpy", "pandas", "pyarrow", "pydantic")

_PACKAGE_IMPORT = re.compile(r"^((?:lazy )?from )riskflock\b", re.MULTILINE)


def write_bundle(directory: Path) -> tuple[Path, str]:
    """Write the scorer as a package in `directory`. Return its path and its loader module's name.

    The package's name has a hash of its source, so it shadows neither riskflock nor a different
    scorer in the same process.
    """
    sources = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_text("utf-8")
        for pattern in BUNDLED_PATTERNS
        for path in PACKAGE_DIRECTORY.glob(pattern)
    }
    package_name = f"riskflock_scorer_{hash_json(sources)[:16]}"
    for relative_path, source in {"__init__.py": "", **sources}.items():
        path = directory / package_name / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_PACKAGE_IMPORT.sub(rf"\g<1>{package_name}", source), "utf-8")
    return directory / package_name, f"{package_name}.serving.pyfunc"
