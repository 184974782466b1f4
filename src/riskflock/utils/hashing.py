"""Hashes that show whether two results came from the same code and settings."""

import hashlib
import json
import tokenize
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]

# These read the models' results, and write the metrics, the report and its figures.
REPORT_PATHS = (
    "evaluation",
    "migrations",
    "report",
    "stats/curves.py",
    "stats/sample_size.py",
    "study/aggregates.py",
    "study/compare.py",
    "study/integrity.py",
    "study/outputs.py",
    "study/profiles.py",
    "study/results.py",
    "study/scoring.py",
)
# A model's results depend on all source files except these, so a new or renamed one is included.
NON_TRAINING_PATHS = (
    *REPORT_PATHS,
    "cli",
    "datasets",
    "lifecycle",
    "replication",
    "serving",
    "tracking",
    "study/code_hashes.py",
    "study/lineage.py",
    "study/progress.py",
    "study/project.py",
    "study/project_files.py",
    "study/provenance.py",
    "study/publish.py",
    "study/registration.py",
    "study/run_params.py",
    "study/study_result.py",
)
LIBRARIES = (
    "imbalanced-learn",
    "numba",
    "numpy",
    "optuna",
    "scikit-learn",
    "scipy",
    "statsmodels",
)
REPORT_LIBRARIES = ("jinja2", "matplotlib", "python-docx", "xlsxwriter")
SOURCE_SUFFIXES = (".py", ".html")

_LAYOUT_TOKEN_TYPES = frozenset([tokenize.INDENT, tokenize.DEDENT])
_IGNORED_TOKEN_TYPES = frozenset([tokenize.COMMENT, tokenize.NL])


@cache
def hash_source_code() -> str:
    """Return a hash of the training code and of the versions of `LIBRARIES`."""
    paths = [
        path
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not _is_in_package_paths(path, NON_TRAINING_PATHS)
    ]
    return _hash_code(paths, LIBRARIES)


def hash_report_code() -> str:
    """Return a hash of the code in `REPORT_PATHS` and of the versions of `REPORT_LIBRARIES`."""
    paths = [
        path
        for path in PACKAGE_DIRECTORY.rglob("*")
        if path.suffix in SOURCE_SUFFIXES and _is_in_package_paths(path, REPORT_PATHS)
    ]
    return _hash_code(paths, REPORT_LIBRARIES)


def hash_json(*parts: Any) -> str:
    """Return the hexadecimal SHA-256 of `parts`, as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _is_in_package_paths(path: Path, package_paths: Iterable[str]) -> bool:
    """Return whether `path` is, or is under, one of the relative `package_paths`."""
    relative_path = path.relative_to(PACKAGE_DIRECTORY).as_posix()
    return f"{relative_path}/".startswith(tuple(f"{prefix}/" for prefix in package_paths))


def _hash_code(paths: Iterable[Path], libraries: Iterable[str]) -> str:
    digest = hashlib.sha256(" ".join(map(version, libraries)).encode())
    for path in sorted(paths, key=Path.as_posix):
        parts = _iterate_code_tokens(path) if path.suffix == ".py" else [path.read_text("utf-8")]
        digest.update("\0".join(parts).encode())
    return digest.hexdigest()


def _iterate_code_tokens(path: Path) -> Iterator[str]:
    """Yield the tokens of the module at `path`, without comments, docstrings and blank lines.

    Tokenizing takes less than a third of the time of dumping the syntax tree.
    """
    statement: list[tokenize.TokenInfo] = []
    with path.open(encoding="utf-8") as file:
        for token in tokenize.generate_tokens(file.readline):
            if token.type in _LAYOUT_TOKEN_TYPES:
                yield tokenize.tok_name[token.type]
            elif token.type == tokenize.NEWLINE:
                if any(part.type != tokenize.STRING for part in statement):
                    yield from (part.string for part in statement)
                    yield "\n"
                statement = []
            elif token.type not in _IGNORED_TOKEN_TYPES:
                statement.append(token)
