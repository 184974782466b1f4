"""Write this repository's params.yaml, dvc.yaml and MLproject from the templates of `init`."""

from pathlib import Path

from riskflock.study.project_files import build_project_files
from riskflock.study.settings import Settings

ROOT = Path(__file__).parents[1]
COLUMNS_WITH_ZERO_FOR_MISSING = ["glucose", "diastolic", "triceps", "insulin", "bmi"]
PIMA_SETTINGS = {
    "name": "pima",
    "table": {
        "path": "data/pima.csv",
        "outcome": "diabetes",
        "missing_codes": dict.fromkeys(COLUMNS_WITH_ZERO_FOR_MISSING, 0),
    },
}
DATA_COMMAND = "riskflock dataset pima --out data/pima.csv"
DATA_STAGE = f"""\
  data:
    cmd: {DATA_COMMAND}
    deps:
      - src/riskflock/datasets
    outs:
      - data/pima.csv

"""


def build_repository_files() -> dict[str, str]:
    """Return a project's files, with a stage for the Pima table."""
    files = build_project_files(Settings.parse(PIMA_SETTINGS))
    for path, anchor, insertion in (
        ("dvc.yaml", "stages:\n", DATA_STAGE),
        ("MLproject", 'command: "', f"{DATA_COMMAND} && "),
    ):
        before, after = files[path].split(anchor)
        files[path] = before + anchor + insertion + after
    return files


if __name__ == "__main__":
    for relative_path, text in build_repository_files().items():
        (ROOT / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / relative_path).write_text(text, "utf-8")
