import dask.config
import pytest
from distributed import Client, Nanny, Scheduler, SpecCluster

import jobs
from cluster.settings import ClusterSettings
from features import kernels
from jobs.errors import UserError
from jobs.execution.batching import compute_batch_size, pack_batches
from jobs.execution.cluster_selection import render_job_script, select_cluster
from jobs.execution.pool import start_workers
from jobs.settings.loading import load_settings
from tests.support import SMALL


def test_select_cluster_resolves_each_argument_form():
    default_settings = load_settings()
    slurm_settings = load_settings("slurm", ["cluster.arguments.queue=short"])
    assert select_cluster(default_settings, True) == ClusterSettings()
    assert select_cluster(slurm_settings, None).class_name == ""
    assert select_cluster(slurm_settings, True).class_name == "dask_jobqueue.SLURMCluster"
    for address in ("tcp://127.0.0.1:8786", "127.0.0.1:8786", "scheduler.json"):
        assert select_cluster(default_settings, address).address == address
    with dask.config.set({"scheduler-address": "tcp://127.0.0.1:1"}):
        assert select_cluster(default_settings, True).address == "tcp://127.0.0.1:1"
    refined = select_cluster(load_settings(None, ["cluster.arguments.queue=short"]), "pbs")
    assert (refined.arguments["queue"], refined.arguments["cores"]) == ("short", 1)
    with pytest.raises(UserError, match="neither a local file nor a preset"):
        select_cluster(default_settings, "slurn")


@pytest.mark.parametrize(("preset", "header"), [("slurm", "#SBATCH"), ("pbs", "#PBS")])
def test_job_script_sets_tls_loopback_dashboard_and_lifetime(preset, header, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = render_job_script(load_settings(), preset)
    for expected_text in (
        header,
        "tls://SCHEDULER:PORT",
        "--tls-key",
        "export PYTHONSAFEPATH=1",
        "--nthreads 1",
        "--lifetime 3300s",
        "--dashboard-address 127.0.0.1:0",
    ):
        assert expected_text in script
    assert list(tmp_path.iterdir()) == []


def test_pool_rejects_workers_of_other_version(run_extract, lesions, monkeypatch):
    monkeypatch.setattr(jobs, "__version__", "0.0.1")
    with pytest.raises(UserError, match=r"this run has 0\.0\.1.*Install"):
        run_extract(lesions)


def test_pool_rejects_workers_without_store_access(run_extract, lesions, tmp_path, monkeypatch):
    # This path leads to another directory in each process.
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"cannot use the store.*all workers share"):
        run_extract(lesions, store="/proc/self/cwd/private.zarr")


def test_pool_rejects_workers_without_source_access(run_extract, lesions):
    import fsspec

    fsspec.filesystem("memory").put(str(lesions), "/private-source", recursive=True)
    with pytest.raises(UserError, match=r"cannot read.*private-source"):
        run_extract("memory://private-source")


def test_run_leaves_external_cluster_unchanged(run_extract, lesions, scheduler):
    run_extract(lesions)
    with Client(scheduler) as client:
        assert len(client.nthreads()) == 2
        plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
        assert not any("dermascale" in name for names in plugins.values() for name in names)
        assert all(client.run(kernels.is_compiled, SMALL["families"]).values())


def test_pool_sends_kernels_once(scheduler):
    with start_workers(load_settings(), scheduler, None) as pool:
        pool.warm_up(["fractal", "color"])
        pool.warm_up(["color"])
        plugins = pool.monitor.client.run(lambda dask_worker: list(dask_worker.plugins))
    assert [sum("dermascale" in name for name in names) for names in plugins.values()] == [1, 1]


def test_performance_report_does_not_mask_errors_of_run(scheduler, tmp_path):
    with (
        pytest.raises(ConnectionResetError),
        start_workers(load_settings(), scheduler, None, report=tmp_path / "dask.html"),
    ):
        raise ConnectionResetError


def test_performance_report_replaces_only_earlier_report(scheduler, tmp_path):
    def write_report(path):
        with start_workers(load_settings(), scheduler, None, report=path):
            pass

    write_report(tmp_path / "dask.html")
    write_report(tmp_path / "dask.html")
    assert "Dask Performance Report" in (tmp_path / "dask.html").read_text()
    (tmp_path / "notes.html").write_text("my notes")
    with pytest.raises(UserError, match="--overwrite"):
        write_report(tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "my notes"


def test_batch_size_is_even_and_fits_in_memory():
    assert compute_batch_size(150, 2, load_settings()) == 38
    assert compute_batch_size(100_000, 2, load_settings()) == 64
    assert compute_batch_size(10, 8, load_settings()) == 16
    assert compute_batch_size(1000, 1, load_settings(None, ["size=2000"])) == 9
    assert list(pack_batches(["ab", "c", "defgh", "i"], 4)) == [list("abc"), list("defg"), list("hi")]


@pytest.mark.slow
def test_one_worker_compiles_for_workers_with_separate_caches(run_extract, reference_run, tmp_path):
    def count_cache_misses_and_hits():
        import gc

        from numba.core.dispatcher import Dispatcher

        dispatchers = [
            item
            for item in gc.get_objects()
            if issubclass(type(item), Dispatcher) and item.py_func.__module__.startswith("features.")
        ]
        return sum(len(kernel.stats.cache_misses) for kernel in dispatchers), sum(
            len(kernel.stats.cache_hits) for kernel in dispatchers
        )

    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    workers = {
        name: {
            "cls": Nanny,
            "options": loopback_options | {"nthreads": 1, "env": {"NUMBA_CACHE_DIR": str(tmp_path / name)}},
        }
        for name in ("first", "second")
    }
    scheduler = {"cls": Scheduler, "options": loopback_options}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster) as client:
        run_extract(reference_run[0], cluster=cluster.scheduler_address, overrides={"batch_size": 2})
        (misses, hits), (compile_count, _) = sorted(client.run(count_cache_misses_and_hits).values())
    assert misses == 0 < hits
    assert compile_count > 0
