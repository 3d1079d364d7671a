from concurrent.futures import CancelledError

import pytest

from cluster.errors import ClusterError, WorkerLossError
from cluster.monitor import WorkerMonitor


def test_wait_for_result_returns_value(monitor):
    assert monitor.wait_for_result(monitor.client.submit(sum, [1, 2])) == 3


def test_wait_for_result_raises_after_worker_timeout(client_without_workers):
    monitor = WorkerMonitor(client_without_workers, timeout_seconds=0.2)
    with pytest.raises(ClusterError, match=r"cluster\.wait_seconds=0\.2"):
        monitor.wait_for_result(client_without_workers.submit(sum, [1, 2]))


def test_run_with_retries_repeats_cancelled_work(monitor):
    futures = []

    def attempt():
        futures.append(monitor.client.submit(sum, [len(futures), 10], pure=False))
        if len(futures) == 1:
            futures[0].cancel()
        return monitor.wait_for_result(futures[-1])

    assert monitor.run_with_retries(attempt) == 11


def test_run_with_retries_raises_after_last_attempt(monitor):
    def attempt():
        raise CancelledError

    with pytest.raises(WorkerLossError, match="all 3 attempts"):
        monitor.run_with_retries(attempt)
