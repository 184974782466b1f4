"""Task execution in the calling process or in local worker processes."""

import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Thread
from typing import Any

import cloudpickle
from joblib import cpu_count
from joblib.externals import loky
from threadpoolctl import threadpool_limits

from riskflock.errors import RiskflockError
from riskflock.utils.signals import defer_signals

# A forked worker inherits the imported modules and shares the cohort's memory. On macOS the system
# libraries are not fork-safe, and Windows has no fork.
USE_FORK = sys.platform == "linux"
PARENT_POLL_INTERVAL_SECONDS = 0.2

type _Calls = Sequence[Callable[[], Any]]


@dataclass(frozen=True)
class ProcessExecutor:
    """Runs tasks in `jobs` single-threaded worker processes; by default, one for each core.

    Workers never import `__main__`, so a calling script needs no `__name__` guard, and tasks may
    refer to classes that a script or a notebook defines.
    """

    jobs: int | None = None

    has_shared_filesystem = True

    def count_workers(self) -> int:
        """Return the maximum number of concurrent tasks."""
        return self.jobs or cpu_count()

    @contextmanager
    def submit_tasks[Shared, Task, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[Iterator[tuple[int, Result]]]:
        """Start `function(shared, task)` for each task, and yield an iterator of the results.

        The iterator returns `(task_index, result)` in order of completion. Leaving the context
        kills the workers. With one worker or one task, the calling process runs each task when
        the iterator reaches it.
        """
        calls = [partial(function, shared, task) for task in tasks]
        worker_count = min(self.count_workers(), len(calls))
        if worker_count < 2:
            yield ((index, call()) for index, call in enumerate(calls))
            return
        open_pool = _open_fork_pool if USE_FORK else _open_loky_pool
        try:
            with open_pool(worker_count, calls) as pool:
                # Python warns about forking with other threads running, but those (Arrow's idle
                # pool, the progress bar) hold no lock that a task needs. Signals are deferred
                # because Python discards an exception that is raised in a fork handler.
                with (
                    warnings.catch_warnings(action="ignore", category=DeprecationWarning),
                    defer_signals(),
                ):
                    indices = {pool.submit(_run_task, index): index for index in range(len(calls))}
                futures = as_completed(list(indices))
                yield ((indices.pop(future), future.result()) for future in futures)
        except BrokenProcessPool:
            raise RiskflockError(
                "A worker process died, possibly because it ran out of memory. Rerun the command "
                f"to resume; a --jobs value below {worker_count} uses less memory."
            ) from None


def run_parallel[Result](jobs: int | None, calls: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run `calls` in up to `jobs` processes, and return their results in the order of `calls`.

    Each call is limited to one thread, which makes floating-point sums reproducible.
    """
    with (
        threadpool_limits(1),
        ProcessExecutor(jobs).submit_tasks(_call_at_index, calls, range(len(calls))) as completed,
    ):
        results = dict(completed)
    return [results[index] for index in range(len(calls))]


def _call_at_index[Result](calls: Sequence[Callable[[], Result]], index: int) -> Result:
    return calls[index]()


@contextmanager
def _open_fork_pool(worker_count: int, calls: _Calls) -> Iterator[Executor]:
    """Yield a pool whose workers inherit `calls`, which therefore need not be picklable."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (lambda: calls,))
    try:
        yield pool
    finally:
        # If a worker is killed while it sends a result, the pool's manager thread waits for the
        # remaining bytes and blocks interpreter exit. With this process's end of the pipe closed,
        # the thread reads EOF instead. `ProcessPoolExecutor` has no public method for this.
        pool._result_queue._writer.close()  # type: ignore[attr-defined]
        pool.kill_workers()


@contextmanager
def _open_loky_pool(worker_count: int, calls: _Calls) -> Iterator[Executor]:
    """Yield a pool of new interpreters. Unlike the spawn method, loky does not run `__main__`."""
    # Deserializing `calls` imports scikit-learn. During a worker's start-up, that would block the
    # parent from starting the next worker, so it is postponed until the first task.
    load_calls = partial(cloudpickle.loads, cloudpickle.dumps(calls))
    pool = loky.ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(load_calls,)
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


class _Worker:
    """The state of one worker process.

    Tasks run in a new thread. GNU OpenMP keeps its thread pool in thread-local storage, so after a
    fork the main thread would wait forever for pool threads that exist only in the parent.
    """

    def __init__(self, load_calls: Callable[[], _Calls]) -> None:
        self._load_calls = load_calls
        self._task_thread = ThreadPoolExecutor(1)

    def run_task(self, index: int) -> Any:
        """Return the result of the call at `index`."""
        return self._task_thread.submit(lambda: self._calls[index]()).result()

    @cached_property
    def _calls(self) -> _Calls:
        calls = self._load_calls()
        # The limit applies only to loaded libraries and, for OpenMP, only to the calling thread.
        threadpool_limits(1)
        return calls


_worker: _Worker  # assigned in worker processes only


def _initialize_worker(load_calls: Callable[[], _Calls]) -> None:
    global _worker
    _worker = _Worker(load_calls)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles it, and kills its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Block until the parent process ends, then end this process."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return
    if parent.sentinel is None:  # loky provides no sentinel on POSIX
        while os.getppid() == parent.pid:
            time.sleep(PARENT_POLL_INTERVAL_SECONDS)
    else:
        parent.join()
    os._exit(1)


def _run_task(index: int) -> Any:
    return _worker.run_task(index)
