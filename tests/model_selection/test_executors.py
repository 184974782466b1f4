"""Worker processes, both forked and started by loky as on macOS and Windows."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from helpers import wait_until

from riskflock.errors import RiskflockError
from riskflock.model_selection import executors
from riskflock.model_selection.executors import ProcessExecutor

SCRIPT_TIMEOUT_SECONDS = 120
REQUIRES_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="workers fork only on Linux")

UNGUARDED_SCRIPT = """
import multiprocessing, os, signal, warnings
import numpy
from threadpoolctl import threadpool_info

print("started", flush=True)

class ThreadCounter:
    def __call__(self):
        return os.getpid(), {pool["num_threads"] for pool in threadpool_info()}, numpy.pi

def get_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    start_method = multiprocessing.get_start_method(allow_none=True)
    return handlers, start_method, list(warnings.filters), threadpool_info(), dict(os.environ)

expected_state = get_state()
results = executors.run_parallel(2, [ThreadCounter()] * 4)
assert all(pid != os.getpid() and counts == {1} for pid, counts, _ in results), results
assert get_state() == expected_state, (get_state()[:3], expected_state[:3])
"""

OPENMP_SCRIPT = """
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

X = np.random.default_rng(0).random((200, 4))

def fit_model(_, thread_count):
    with threadpool_limits(thread_count, "openmp"):
        return HistGradientBoostingClassifier(max_iter=2).fit(X, X[:, 0] > 0.5).n_iter_

fit_model(None, 2)
with executors.ProcessExecutor(2).submit_tasks(fit_model, None, [None, 1, 2]) as results:
    assert dict(results) == {0: 2, 1: 2, 2: 2}
"""

EARLY_EXIT_SCRIPT = """
def make_large_result(*_):
    return bytes(3_000_000)

for _ in range(30):
    with executors.ProcessExecutor(2).submit_tasks(make_large_result, None, range(40)) as results:
        next(results)
"""

BLOCKING_SCRIPT = """
import os, pathlib, time

def write_pid_and_block():
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(600)

executors.run_parallel(2, [write_pid_and_block] * 2)
"""


@pytest.fixture(params=[pytest.param("fork", marks=REQUIRES_LINUX), "loky"])
def use_fork(request, monkeypatch):
    monkeypatch.setattr(executors, "USE_FORK", request.param == "fork")
    return executors.USE_FORK


@contextmanager
def start_script(directory, source, use_fork):
    """Yield the process of a script without a `__name__` guard, and kill its group afterwards."""
    preamble = f"from riskflock.model_selection import executors\nexecutors.USE_FORK = {use_fork}\n"
    (directory / "script.py").write_text(preamble + source)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=directory,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)


def read_worker_pids(directory):
    return [int(path.stem) for path in directory.glob("*.pid")]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_unguarded_script_runs_once_and_keeps_its_global_state(use_fork, tmp_path):
    with start_script(tmp_path, UNGUARDED_SCRIPT, use_fork) as process:
        output, _ = process.communicate(timeout=SCRIPT_TIMEOUT_SECONDS)
    assert process.returncode == 0
    assert output == "started\n"


@REQUIRES_LINUX
def test_forked_workers_can_use_openmp_after_the_parent_has(tmp_path):
    with start_script(tmp_path, OPENMP_SCRIPT, use_fork=True) as process:
        assert process.wait(SCRIPT_TIMEOUT_SECONDS) == 0


@REQUIRES_LINUX
def test_killing_a_worker_that_is_sending_a_result_does_not_block_interpreter_exit(tmp_path):
    with start_script(tmp_path, EARLY_EXIT_SCRIPT, use_fork=True) as process:
        assert process.wait(SCRIPT_TIMEOUT_SECONDS) == 0


def test_workers_exit_when_the_parent_is_killed(use_fork, tmp_path):
    with start_script(tmp_path, BLOCKING_SCRIPT, use_fork) as process:
        wait_until(lambda: len(read_worker_pids(tmp_path)) == 2, process)
        process.kill()
        process.wait()
        wait_until(lambda: not any(map(is_running, read_worker_pids(tmp_path))))


@REQUIRES_LINUX
def test_leaving_the_context_kills_the_workers_but_no_other_child_process(use_fork, tmp_path):
    def write_pid_and_block(directory, _):
        (directory / f"{os.getpid()}.pid").touch()
        time.sleep(600)

    other_process = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(600,))
    try:
        with ProcessExecutor(2).submit_tasks(write_pid_and_block, tmp_path, range(3)):
            other_process.start()
            wait_until(lambda: len(read_worker_pids(tmp_path)) == 2)
        wait_until(lambda: not any(map(is_running, read_worker_pids(tmp_path))))
        assert other_process.is_alive()
    finally:
        other_process.kill()
        other_process.join()


def test_a_tasks_exception_is_raised_in_the_parent(use_fork):
    with pytest.raises(ZeroDivisionError):
        executors.run_parallel(2, [lambda: 1, lambda: 1 / 0])


def test_a_dead_worker_raises_a_user_error(use_fork):
    with pytest.raises(RiskflockError, match="A worker process died"):
        executors.run_parallel(2, [lambda: os._exit(1)] * 2)
