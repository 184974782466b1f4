"""Compilation with Numba, which is imported only when a compiled function is first needed."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

lazy import numba


def compile_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Return `function`, to be compiled at its first call from Python and cached on disk.

    It takes only positional arguments, and does not check its array indices. As in NumPy, a
    division by zero gives infinity or NaN.
    """

    @cache
    def create_dispatcher() -> Callable[..., R]:
        # Numba's cache detects a change to this function's file, but not to the files of the
        # subroutines that it calls. The cache file's name derives from `__qualname__`.
        function.__qualname__ += f"_{_hash_directory(Path(inspect.getfile(function)).parent)}"
        dispatcher: Any = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True)
        with suppress(RuntimeError):  # Neither the package nor the user's cache is writable.
            dispatcher.enable_caching()
        return dispatcher

    @wraps(function)
    def call_dispatcher(*arguments: Any) -> R:
        return create_dispatcher()(*arguments)

    return call_dispatcher  # type: ignore[return-value]


def compile_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Return `function` as a subroutine of compiled functions in the same directory.

    This imports Numba at once, and Python cannot call the result.
    """
    return numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cache
def _hash_directory(directory: Path) -> str:
    """Return a short hash of the Python files in `directory`."""
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:8]
