"""Importing the class of a user's estimator."""

import sys
import sysconfig
from importlib.machinery import PathFinder
from inspect import isclass
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

from sklearn.base import BaseEstimator

from riskflock.errors import RiskflockError, get_first_line


def import_estimator_class(class_path: str) -> type[BaseEstimator]:
    """Return the class at `class_path`, from an installed package or the working directory."""
    original_search_path = sys.path
    sys.path = [*original_search_path, str(Path.cwd())]
    try:
        estimator_class = resolve_name(class_path)
    except Exception as error:  # importing runs the user's code
        raise RiskflockError(
            f'"{class_path}" cannot be imported: {type(error).__name__}: {get_first_line(error)}.'
        ) from error
    finally:
        sys.path = original_search_path
    _check_not_shadowed(class_path.partition(".")[0])
    if not (isclass(estimator_class) and issubclass(estimator_class, BaseEstimator)):
        raise RiskflockError(f'"{class_path}" is not a subclass of sklearn.base.BaseEstimator.')
    return estimator_class


def get_class_path(estimator_class: type) -> str:
    """Return the shortest path of `estimator_class`, such as sklearn.svm.SVC."""
    name = estimator_class.__qualname__
    parts = estimator_class.__module__.split(".")
    for part_count in range(1, len(parts)):
        package_name = ".".join(parts[:part_count])
        if getattr(sys.modules.get(package_name), name, None) is estimator_class:
            return f"{package_name}.{name}"
    return f"{estimator_class.__module__}.{name}"


def find_user_source(module: ModuleType | None) -> Path | None:
    """Return the file of `module`, unless it is Python's, riskflock's or an installed one."""
    file_name = getattr(module, "__file__", None)
    if module is None or not file_name:
        return None
    path = Path(file_name)
    is_library = (
        module.__name__.partition(".")[0] in ("riskflock", "__main__")
        or "site-packages" in path.parts
        or path.is_relative_to(sysconfig.get_path("stdlib"))
    )
    return path if path.suffix == ".py" and path.is_file() and not is_library else None


def _check_not_shadowed(module_name: str) -> None:
    """Raise if `module_name` was imported from another directory than the working directory's."""
    loaded_path = find_user_source(sys.modules.get(module_name))
    local_spec = PathFinder.find_spec(module_name, [str(Path.cwd())])
    if loaded_path and local_spec and local_spec.origin:
        local_path = Path(local_spec.origin)
        if not local_path.samefile(loaded_path):
            raise RiskflockError(
                f'the module "{module_name}" is imported from {loaded_path}, not from '
                f"{local_path}. Restart Python, or rename one of them."
            )
