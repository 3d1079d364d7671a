import pytest

from cluster.batches import map_batches
from cluster.errors import ClusterError
from cluster.monitor import WorkerMonitor
from tests.support import wait_until


def test_map_batches_returns_each_batch_once(monitor):
    batches = [[number, number + 1] for number in range(20)]
    outcomes = map_batches(monitor, "add", sum, batches)
    expected = [(batch, sum(batch)) for batch in batches]
    assert sorted((outcome.items, outcome.result) for outcome in outcomes) == expected


def test_map_batches_propagates_task_exception(monitor):
    with pytest.raises(TypeError):
        list(map_batches(monitor, "add", sum, [[1], ["one"]]))


def test_map_batches_raises_after_worker_timeout(client_without_workers):
    monitor = WorkerMonitor(client_without_workers, timeout_seconds=0.2)
    with pytest.raises(ClusterError, match=r"cluster\.wait_seconds=0\.2"):
        list(map_batches(monitor, "add", sum, [[1]]))


def test_dashboard_keeps_count_of_finished_batches(monitor):
    def count_finished_tasks(dask_scheduler):
        return dask_scheduler.task_prefixes["count_me"].states["memory"]

    monitor.has_dashboard = True
    outcomes = map_batches(
        monitor, "count_me", sum, [[number] for number in range(5)], max_concurrent_batches=1
    )
    for _ in range(4):
        next(outcomes)
    wait_until(lambda: monitor.client.run_on_scheduler(count_finished_tasks) == 4)
    outcomes.close()
