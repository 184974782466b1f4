"""Task execution on a Dask cluster, whose workers need no shared filesystem."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

lazy from distributed import Client, KilledWorker, wait
lazy from distributed.comm import CommClosedError

from riskflock.errors import RiskflockError, redact_credentials
from riskflock.utils.hashing import hash_source_code

CONNECTION_TIMEOUT_SECONDS = 30  # for the scheduler, and again for the first worker
LOST_WORKERS_TIMEOUT_SECONDS = 60  # for a replacement, once a running study has no worker
POLL_INTERVAL_SECONDS = 2


@dataclass(frozen=True)
class DaskExecutor:
    """Runs tasks on the workers of the Dask scheduler at `address`."""

    address: str = field(repr=False)

    has_shared_filesystem = False

    def count_workers(self) -> int:
        """Return the total number of worker threads in the cluster."""
        with self._open_client() as client:
            return sum(client.nthreads().values())

    @contextmanager
    def submit_tasks[Shared, Task, Result](
        self, function: Callable[[Shared, Task], Result], shared: Shared, tasks: Sequence[Task]
    ) -> Iterator[Iterator[tuple[int, Result]]]:
        """Start the tasks as `ProcessExecutor.submit_tasks` does.

        If a worker is lost, Dask reassigns its tasks to the other workers. Raise
        `RiskflockError` if there are none for `LOST_WORKERS_TIMEOUT_SECONDS`.
        """
        with self._open_client() as client:
            source_hash = hash_source_code()
            indices = {}
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                # Unlike scattered data, a task's result can be recomputed after a worker is lost.
                shared_future = client.submit(_return_argument, _Opaque(shared), pure=False)
                for index, task in enumerate(tasks):
                    future = client.submit(
                        _run_task, function, shared_future, _Opaque(task), source_hash, pure=False
                    )
                    indices[future] = index
            try:
                yield self._iter_results(client, indices)
            except CancelledError, CommClosedError:
                raise RiskflockError(
                    f"The connection to the Dask scheduler at {self.address} was lost. "
                    "Restart the scheduler, then rerun the command to resume."
                ) from None
            except KilledWorker:
                raise RiskflockError(
                    "Several Dask workers died during the same fit, possibly because they ran "
                    "out of memory."
                ) from None

    def _iter_results(self, client: Any, indices: dict[Any, int]) -> Iterator[tuple[int, Any]]:
        """Yield the index and the result of each future in `indices`, in order of completion."""
        last_worker_time = monotonic()
        while indices:
            with suppress(TimeoutError):
                wait(list(indices), POLL_INTERVAL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in indices if future.done()]:
                try:
                    result = future.result(LOST_WORKERS_TIMEOUT_SECONDS)
                except TimeoutError:
                    if future.status == "error":  # the task's own exception
                        raise
                    continue  # the result was lost with its worker, and Dask recomputes it
                yield indices.pop(future), result
                last_worker_time = monotonic()
            if client.nthreads():
                last_worker_time = monotonic()
            elif monotonic() - last_worker_time > LOST_WORKERS_TIMEOUT_SECONDS:
                raise RiskflockError(
                    f"The Dask scheduler at {self.address} lost all its workers, and none "
                    f"connected within {LOST_WORKERS_TIMEOUT_SECONDS} seconds. Start a worker, "
                    "then rerun the command to resume."
                )

    @contextmanager
    def _open_client(self) -> Iterator[Any]:
        """Yield a client that is connected to a scheduler with at least one worker."""
        try:
            client_class = Client  # resolves the lazy import
        except ImportError:
            raise RiskflockError(
                "--scheduler requires the extra `distributed`. In riskflock's source directory, "
                'run: pip install ".[distributed]"'
            ) from None
        redacted_address = redact_credentials(self.address)
        if redacted_address != self.address:
            raise RiskflockError(
                f"--scheduler must not contain credentials ({redacted_address}). "
                "Dask authenticates with TLS."
            )
        try:
            client = client_class(self.address, timeout=CONNECTION_TIMEOUT_SECONDS)
        except OSError, ValueError:
            raise RiskflockError(f"Cannot connect to a Dask scheduler at {self.address}.") from None
        with client:
            try:
                client.wait_for_workers(1, CONNECTION_TIMEOUT_SECONDS)
            except TimeoutError:
                raise RiskflockError(
                    f"The Dask scheduler at {self.address} has no workers after "
                    f"{CONNECTION_TIMEOUT_SECONDS} seconds."
                ) from None
            yield client


class _Opaque:
    """Hides patient rows from Dask, which traverses task arguments and logs them on failure."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _return_argument(argument: _Opaque) -> _Opaque:
    return argument


def _run_task(
    function: Callable[[Any, Any], Any], shared: _Opaque, task: _Opaque, source_hash: str
) -> Any:
    if source_hash != hash_source_code():
        raise RiskflockError(
            f"A Dask worker's riskflock has source hash {hash_source_code()[:8]}, but the "
            f"client's has {source_hash[:8]}. Install the same version on every worker."
        )
    return function(shared.value, task.value)
