import pytest
from distributed import Client, LocalCluster

from cluster.monitor import WorkerMonitor


@pytest.fixture
def monitor(scheduler):
    with Client(scheduler) as client:
        yield WorkerMonitor(client, timeout_seconds=30)


@pytest.fixture
def client_without_workers():
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        yield client
