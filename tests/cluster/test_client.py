import inspect
import json
import sys
from types import ModuleType

import psutil
import pytest

from cluster.client import open_client
from cluster.errors import ClusterError
from cluster.monitor import WorkerMonitor
from cluster.settings import ClusterSettings


def test_open_client_reads_scheduler_file(scheduler, tmp_path):
    path = tmp_path / "scheduler.json"
    path.write_text(json.dumps({"address": scheduler}))
    with open_client(ClusterSettings(address=str(path)), 1, dashboard=False) as client:
        assert len(client.nthreads()) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "tcp://127.0.0.1:9", "wait_seconds": 0.2}, "Cannot connect"),
        ({"address": "absent.json"}, "absent.json does not exist"),
        ({"class": "absent.Cluster"}, "Cannot import"),
        ({"class": "pathlib.Path"}, "expected a Dask cluster class"),
        ({"class": "dask_jobqueue.SLURMCluster"}, "Cannot start"),
    ],
)
def test_open_client_names_cause_of_failure(settings, message):
    with (
        pytest.raises(ClusterError, match=message),
        open_client(ClusterSettings(**settings), 1, dashboard=False),
    ):
        pass


@pytest.mark.parametrize("settings", [{}, {"class": "distributed.LocalCluster", "dashboard": ":0"}])
def test_local_cluster_listens_on_loopback_only(settings):
    with open_client(ClusterSettings(**settings), 1, dashboard=True) as client:
        WorkerMonitor(client, 60).wait_for_workers()
        worker_pids = client.run(lambda: psutil.Process().pid).values()
        processes = [psutil.Process(), *map(psutil.Process, worker_pids)]
        sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_main_module_stays_inspectable_while_local_cluster_runs(monkeypatch):
    script = ModuleType("__main__")
    script.__file__ = "study.py"
    monkeypatch.setitem(sys.modules, "__main__", script)
    # Code without a source file, as PyTorch generates on import, makes inspect scan all modules.
    generated_code = compile("", "<generated>", "exec")
    assert inspect.getmodule(generated_code, "<generated>") is None
    with open_client(ClusterSettings(), 1, dashboard=False):
        assert inspect.getmodule(generated_code, "<generated>") is None
    assert script.__file__ == "study.py"
