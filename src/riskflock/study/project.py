"""`riskflock init`: a Git and DVC project for a user's table."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.models.estimator_code import list_user_sources
from riskflock.models.user_estimators import UserSearchSpace
from riskflock.study.project_files import build_project_files
from riskflock.study.settings import Settings
from riskflock.utils.gitignore import escape_pattern

GITIGNORE = """\
# Per-patient results stay out of Git, as data/.gitignore keeps the table out. DVC versions both.
/results/*
/studies/
*.csv
/dvc_plots/
__pycache__/

# Scores and curves, so that `dvc metrics diff` and `dvc plots diff` need no remote
!/results/metrics.json
!/results/aggregates/

# The local MLflow store
mlflow.db*
mlruns/
"""


def create_project(settings: Settings, root: Path) -> Path:
    """Create the project in `root`, and return the relative path of its copy of the table.

    On an error, everything that was created is removed.
    """
    if not shutil.which("git"):
        raise RiskflockError("A project needs Git, which is not installed.")
    source = Path(settings.table.path)
    # DVC and Git would interpret some characters of a file name as patterns or variables.
    table = Path("data", re.sub(r"[^\w .()-]", "_", source.name).strip())
    files = build_project_files(settings.replace_table_path(table.as_posix()))
    files[".gitignore"] = GITIGNORE + _format_source_pattern(source, root)
    if root.resolve() != Path.cwd():
        files |= _read_estimator_sources(settings)

    top_level_names = {Path(name).parts[0] for name in files}
    reserved_names = sorted({".git", "data", "dvc.lock", "registry", "results", *top_level_names})
    if existing_names := [name for name in reserved_names if os.path.lexists(root / name)]:
        raise RiskflockError(
            f"{root} already has {', '.join(existing_names)}. Choose another --out."
        )
    try:
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, "utf-8")
        (root / "data").mkdir()
        shutil.copyfile(source, root / table)
        _run_command(root, "git", "init", "--quiet")
        _run_command(root, sys.executable, "-m", "dvc", "add", "--quiet", str(table))
        _run_command(root, "git", "add", "--", *files, "data")
        _run_command(
            root,
            "git",
            *_get_identity_options(root),
            "commit",
            "--quiet",
            "-m",
            "Start a riskflock study",
        )
    except BaseException:
        for path in (root / name for name in reserved_names):
            if path.is_dir():
                shutil.rmtree(path)
            elif path.exists():
                path.unlink()
        raise
    return table


def _read_estimator_sources(settings: Settings) -> dict[str, str]:
    """Return, by relative path, the working directory's modules that users' estimators import."""
    sources = {}
    for space in map(settings.get_search_space, settings.models):
        if not isinstance(space, UserSearchSpace):
            continue
        estimator = space.build_model_spec(space.get_default_values()).instantiate_estimator()
        for path in list_user_sources(estimator):
            if path.is_relative_to(Path.cwd()):
                sources[path.relative_to(Path.cwd()).as_posix()] = path.read_text("utf-8")
    return sources


def _format_source_pattern(source: Path, root: Path) -> str:
    """Return the .gitignore lines for the table at `source`, if it lies under `root`."""
    if not source.resolve().is_relative_to(root.resolve()):
        return ""
    relative_path = source.resolve().relative_to(root.resolve()).as_posix()
    return f"\n# The original of the table in data/\n{escape_pattern(relative_path)}\n"


def _get_identity_options(root: Path) -> list[str]:
    """Return Git options that supply a committer if none is configured.

    DVC's experiments require a first commit.
    """
    process = subprocess.run(["git", "var", "GIT_COMMITTER_IDENT"], cwd=root, capture_output=True)
    return ["-c", "user.name=riskflock", "-c", "user.email="] if process.returncode else []


def _run_command(root: Path, *command: str) -> None:
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if process.returncode:
        raise RiskflockError(f"{' '.join(command)} failed: {process.stderr.strip()}")
