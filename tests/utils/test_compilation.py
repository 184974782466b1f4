import os
import shutil
import subprocess
import sys

import pytest

from riskflock.datasets import PIMA

pytestmark = pytest.mark.slow

CALLER_SOURCE = """
from riskflock.utils.compilation import compile_function
from callee import get_offset

@compile_function
def add_offset(value):
    return value + get_offset()

print(add_offset(1))
"""
CALLEE_SOURCE = """
from riskflock.utils.compilation import compile_subroutine

@compile_subroutine
def get_offset():
    return {offset}
"""


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "package"
    directory.mkdir()
    (directory / "caller.py").write_text(CALLER_SOURCE)
    (directory / "callee.py").write_text(CALLEE_SOURCE.format(offset=10))
    return directory


def run_caller(directory):
    """Return the lines that caller.py prints, including Numba's log of its cache."""
    variables = {"NUMBA_DEBUG_CACHE": "1", "XDG_CACHE_HOME": str(directory.parent / "user_cache")}
    command = [sys.executable, "-B", directory / "caller.py"]
    return subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()


def is_loaded_from_cache(lines):
    return any("data loaded" in line for line in lines)


def test_compiled_code_is_cached_until_a_subroutine_changes(package_directory):
    assert not is_loaded_from_cache(run_caller(package_directory))
    assert is_loaded_from_cache(run_caller(package_directory))

    (package_directory / "callee.py").write_text(CALLEE_SOURCE.format(offset=20))
    assert run_caller(package_directory)[-1] == "21"


def test_a_read_only_install_uses_the_users_cache_or_none(package_directory):
    # Root ignores permissions, but cannot create a directory where a file has its name.
    (package_directory / "__pycache__").touch()
    run_caller(package_directory)
    assert is_loaded_from_cache(run_caller(package_directory))

    user_cache = package_directory.parent / "user_cache"
    shutil.rmtree(user_cache)
    user_cache.touch()
    assert run_caller(package_directory) == ["11"]


@pytest.mark.parametrize("arguments", [["--help"], ["check", PIMA, "--outcome", "diabetes"]])
def test_a_command_that_trains_nothing_does_not_import_numba(arguments):
    program = "from riskflock.cli import run_program; run_program()"
    command = [sys.executable, "-X", "importtime", "-c", program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout
    assert "click" in imported_modules
    assert "numba" not in imported_modules
