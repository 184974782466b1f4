"""The Dask executor, on a cluster inside the test process."""

import operator
import sys
import time

import pytest
from distributed import LocalCluster
from helpers import run_command, wait_until

from riskflock.errors import RiskflockError
from riskflock.model_selection import cluster as cluster_module
from riskflock.model_selection.cluster import DaskExecutor


def start_cluster():
    return LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


@pytest.fixture(scope="module")
def executor():
    with start_cluster() as cluster:
        yield DaskExecutor(cluster.scheduler_address)


def test_each_result_is_returned_with_its_task_index(executor):
    assert executor.count_workers() == 2
    with executor.submit_tasks(operator.mul, 10, [3, 4, 5]) as results:
        assert dict(results) == {0: 30, 1: 40, 2: 50}


def test_a_tasks_exception_is_raised_in_the_client(executor):
    with pytest.raises(ZeroDivisionError), executor.submit_tasks(operator.mod, 1, [0]) as results:
        list(results)


def sleep_and_return(seconds, task):
    time.sleep(seconds)
    return task


@pytest.mark.slow
@pytest.mark.parametrize("is_replaced", [False, True])
def test_losing_every_worker_is_an_error_unless_one_connects_in_time(is_replaced, monkeypatch):
    monkeypatch.setattr(cluster_module, "POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(cluster_module, "LOST_WORKERS_TIMEOUT_SECONDS", 30 if is_replaced else 0.3)
    with (
        start_cluster() as cluster,
        DaskExecutor(cluster.scheduler_address).submit_tasks(
            sleep_and_return, 0.2, range(12)
        ) as results,
    ):
        first_result = next(results)
        cluster.scale(0)
        wait_until(lambda: not cluster.scheduler.workers)
        if is_replaced:
            cluster.scale(1)
            assert dict([first_result, *results]) == {index: index for index in range(12)}
        else:
            with pytest.raises(RiskflockError, match="lost all its workers"):
                list(results)


def test_an_address_with_credentials_is_rejected_without_showing_them(executor):
    address = executor.address.replace("://", "://user:secret@")
    with pytest.raises(RiskflockError, match="must not contain credentials") as error_info:
        DaskExecutor(address).count_workers()
    assert "secret" not in str(error_info.value)


def test_the_error_for_a_missing_dask_installation_names_the_extra(executor, tmp_path):
    script = f"""
import sys
sys.modules["distributed"] = None
from riskflock.model_selection.cluster import DaskExecutor
DaskExecutor({executor.address!r}).count_workers()
"""
    output = run_command(tmp_path, sys.executable, "-c", script, fails=True)
    assert "RiskflockError: --scheduler requires the extra `distributed`" in output
