"""The files through which DVC's stages depend on installed code, which DVC cannot see.

They are written by every `dvc repro`, so no numerical library is imported unless the study has an
estimator of the user's.
"""

from pathlib import Path

from riskflock.study.params import read_params
from riskflock.utils.files import write_atomic
from riskflock.utils.hashing import hash_json, hash_report_code, hash_source_code
lazy from riskflock.models.estimator_checks import hash_user_estimator
lazy from riskflock.models.user_estimators import UserSearchSpace
lazy from riskflock.study.settings import load_settings

CODE_DIRECTORY_NAME = "code"


def write_code_hashes(params_path: Path, root: Path) -> None:
    """Write the hashes of the training code and of the report's code under `root`."""
    training_hash = hash_json(hash_source_code(), _hash_user_estimators(params_path))
    for name, code_hash in (("training", training_hash), ("report", hash_report_code())):
        write_atomic(root / CODE_DIRECTORY_NAME / name, f"{code_hash}\n".encode())


def _hash_user_estimators(params_path: Path) -> list[str]:
    """Return the hash of the code of each estimator of the user's in the file `params_path`."""
    models = read_params(params_path).get("models")
    sections = models.values() if isinstance(models, dict) else []
    if not any(isinstance(section, dict) and "estimator" in section for section in sections):
        return []
    settings = load_settings(params_path)
    spaces = map(settings.get_search_space, settings.models)
    return [hash_user_estimator(space) for space in spaces if isinstance(space, UserSearchSpace)]
