"""The hash of the code of a user's estimator, which invalidates stored results after an edit."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from inspect import getmodule, isclass, isfunction
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sklearn.base import BaseEstimator

from riskflock.models.estimator_classes import find_user_source
from riskflock.utils.hashing import hash_json


def hash_estimator_code(estimator: BaseEstimator) -> str:
    """Return a hash of the code of `estimator` and of the estimators and functions within it.

    An installed package counts by its version. A module of the user's counts both by its file and
    by its loaded definitions, which differ if the file was edited after it was imported.
    """
    versions: dict[str, Any] = {}
    for module in _find_modules(estimator):
        if path := find_user_source(module):
            file_hash = hashlib.sha256(path.read_bytes()).hexdigest()
            versions[module.__name__] = [file_hash, _describe_module(module)]
        else:
            package = sys.modules.get(module.__name__.partition(".")[0], module)
            versions[package.__name__] = str(vars(package).get("__version__"))
    return hash_json(versions)


def list_user_sources(estimator: BaseEstimator) -> list[Path]:
    """Return the files of the user's own modules that `estimator` depends on."""
    return sorted(filter(None, map(find_user_source, _find_modules(estimator))))


def _find_modules(estimator: BaseEstimator) -> set[ModuleType]:
    """Return the modules that define `estimator`, and those that the user's modules import."""
    pending_modules: list[ModuleType | None] = []
    for value in (estimator, *estimator.get_params().values()):
        definitions = [value] if isfunction(value) else type(value).__mro__
        pending_modules += map(getmodule, definitions)
    modules = set()
    while pending_modules:
        module = pending_modules.pop()
        if module is None or module in modules:
            continue
        modules.add(module)
        if path := find_user_source(module):
            pending_modules += map(sys.modules.get, _iter_imported_names(path, module.__package__))
    return modules


def _iter_imported_names(path: Path, package_name: str | None) -> Iterator[str]:
    """Yield the possible module names in the import statements of the file at `path`."""
    yield package_name or ""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent_name = resolve_name("." * node.level + (node.module or ""), package_name)
            yield parent_name
            yield from (f"{parent_name}.{alias.name}" for alias in node.names)


def _describe_module(module: ModuleType) -> dict[str, Any]:
    """Return a description of each loaded definition of `module`."""
    return {
        name: _describe_definition(value, module.__name__)
        for name, value in vars(module).items()
        if not name.startswith("__")
    }


def _describe_definition(value: Any, module_name: str) -> Any:
    """Return a description of `value` that is JSON, and is the same in every process."""
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if isinstance(value, dict):
        return _describe_definition(list(value.items()), module_name)
    if isinstance(value, list | tuple):
        return [_describe_definition(item, module_name) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(_describe_definition(item, module_name)) for item in value)
    if isinstance(value, CodeType):
        return _describe_definition([value.co_code, value.co_consts, value.co_names], module_name)
    if isinstance(value, staticmethod | classmethod):
        return _describe_definition(value.__func__, module_name)
    if isfunction(value) and value.__module__ == module_name:
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
        return _describe_definition(parts, module_name)
    if isclass(value) and value.__module__ == module_name:
        # Containers are omitted, since they can refer to the class, and pickling adds one.
        members = [m for m in vars(value).values() if not isinstance(m, type | list | tuple | dict)]
        return [repr(value.__mro__), _describe_definition(members, module_name)]
    return type(value).__name__
