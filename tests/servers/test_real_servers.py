"""A real SLURM and a real MinIO on loopback. `.ci/servers` starts both."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from s3fs import S3FileSystem

from benchmarks.relay import Relay
from cluster.client import open_client
from cluster.errors import ClusterError
from cluster.monitor import WorkerMonitor
from jobs.extract import extract
from jobs.settings.loading import load_settings
from jobs.status import status
from jobs.store.commit_log import Store
from tests.s3_server import Bucket
from tests.support import ROOT, SMALL, read_store_contents, run_command, wait_until

pytestmark = pytest.mark.servers

LOOPBACK_SLURM_CONFIG = f"""
[cluster]
class = "dask_jobqueue.SLURMCluster"
max_workers = 2

[cluster.arguments]
cores = 1
memory = "3GB"
walltime = "00:20:00"
job_name = "dermascale-test"
job_script_prologue = ["export PYTHONPATH={ROOT}"]
scheduler_options = {{ host = "127.0.0.1", dashboard_address = "127.0.0.1:0" }}
worker_extra_args = ["--host", "127.0.0.1"]
"""


@pytest.fixture
def relay(monkeypatch):
    if not os.environ.get("DERMASCALE_TEST_MINIO"):
        pytest.skip("no MinIO: DERMASCALE_TEST_MINIO is not set")
    with Relay(os.environ["DERMASCALE_TEST_MINIO"]) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        S3FileSystem.clear_instance_cache()
        yield server
        server.shutdown()
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def minio(relay):
    return Bucket(relay.url)


@pytest.fixture
def slurm(tmp_path):
    if not (os.environ.get("DERMASCALE_TEST_SLURM") and shutil.which("sbatch")):
        pytest.skip("no SLURM: DERMASCALE_TEST_SLURM is not set")
    (tmp_path / "slurm.toml").write_text(LOOPBACK_SLURM_CONFIG)
    return tmp_path / "slurm.toml"


def list_job_ids(*options):
    command = ["squeue", "--noheader", "--name=dermascale-test", "--format=%i", *options]
    return subprocess.check_output(command, text=True).split()


def test_pipeline_on_slurm_survives_cancelled_job(start_job, reference_run, minio, slurm, tmp_path):
    source_directory, expected = reference_run
    source = minio.put_directory(source_directory, "lesions")
    store = f"{minio.url}/store.zarr"
    process = run_command(
        "ingest", source, "--store", store, "--set", "size=96", "--cluster", slurm, cwd=tmp_path
    )
    assert process.returncode == 0, process.stderr
    job = start_job(store, "--cluster", slurm, "--set", "batch_size=1", "--workers", "1")
    job.wait_for_stage("extract")
    job.process.send_signal(signal.SIGSTOP)
    assert Store(store).state.runs[2].done < 50
    subprocess.run(["scancel", list_job_ids("--states=running")[0]], check=True)
    wait_until(lambda: not list_job_ids())
    job.process.send_signal(signal.SIGCONT)
    assert job.wait_for_exit()["failed"] == []
    assert read_store_contents(store) == expected

    flags = ["--out", tmp_path / "model", "--config", "quick", "--cluster", slurm]
    process = run_command("train", "--store", store, *flags, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert json.loads((tmp_path / "model" / "metrics.json").read_text())["cv"]["auc"] > 0.6
    assert list_job_ids("--states=pending,running") == []


@pytest.mark.parametrize("submit_seconds", [0, 2])
def test_sigterm_cancels_queued_jobs(
    start_job, reference_run, slurm, store, tmp_path, monkeypatch, submit_seconds
):
    # With a delay, the signal arrives while a job is queued whose ID the client does not know yet.
    wrapper = tmp_path / "bin" / "sbatch"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" && sleep {submit_seconds}\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent), prepend=":")
    job = start_job(
        store,
        reference_run[0],
        "--cluster",
        slurm,
        "--set",
        'cluster.arguments.job_extra_directives=["--hold"]',
    )
    wait_until(list_job_ids)
    job.process.terminate()
    job.wait_for_exit(128 + signal.SIGTERM)
    assert list_job_ids("--states=pending,running") == []


def test_held_jobs_cause_worker_timeout(start_job, reference_run, slurm, store):
    hold_arguments = [
        "--set",
        'cluster.arguments.job_extra_directives=["--hold"]',
        "--set",
        "cluster.wait_seconds=4",
    ]
    assert (
        "No worker"
        in start_job(store, reference_run[0], "--cluster", slurm, *hold_arguments).wait_for_exit(1)["error"]
    )
    assert list_job_ids("--states=pending,running") == []


def test_run_survives_store_outage(start_job, reference_run, minio, relay):
    source, expected = reference_run
    store = f"{minio.url}/store.zarr"
    job = start_job(store, source, "--workers", "1")
    for image_count in (1, 30):
        job.wait_for_stage("extract", image_count)
        relay.is_disconnected = True
        time.sleep(8)
        relay.is_disconnected = False
    assert job.wait_for_exit()["failed"] == []
    assert read_store_contents(store) == expected


def test_request_count_depends_on_shards_not_images(reference_run, lesions, minio, relay, monkeypatch):
    # Periodic commits would make the count depend on the elapsed time.
    monkeypatch.setattr("jobs.store.writer.COMMIT_SECONDS", 3600)

    def count_requests(source, name):
        relay.requests.clear()
        extract(source, store=f"{minio.url}/{name}", overrides=SMALL, workers=1)
        return len(relay.requests)

    # Both fit in one shard.
    assert 10 < count_requests(reference_run[0], "sixty") < count_requests(lesions, "twelve") + 10


def test_repair_rebuilds_missing_shard_on_s3(reference_run, minio):
    source, expected = reference_run
    store = f"{minio.url}/store.zarr"
    extract(source, store=store, overrides=SMALL, workers=1)
    filesystem = S3FileSystem(use_listings_cache=False)
    filesystem.rm(filesystem.glob(f"{store}/arrays/pixels-*/c.*"))
    assert extract(store=store, repair=True, workers=1)["ingested"] == 60
    assert status(store=store, verify=True)["damaged"] == []
    assert read_store_contents(store) == expected


def test_rejected_job_reports_queue_error(start_job, reference_run, slurm, store):
    job = start_job(store, reference_run[0], "--cluster", slurm, "--set", "cluster.arguments.queue=absent")
    assert "invalid partition" in job.wait_for_exit(1)["error"]
    assert "Traceback" not in job.read_log()


def test_multi_process_job_is_replaced_after_retirement(slurm, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    settings = load_settings(
        slurm, ["cluster.arguments.cores=2", "cluster.arguments.walltime='00:00:15'"]
    ).cluster
    with open_client(settings, 2, dashboard=False) as client:
        first_job_ids = wait_until(list_job_ids)
        assert all(address.startswith("tls://") for address in wait_until(client.nthreads))
        wait_until(lambda: set(list_job_ids("--states=running")) - set(first_job_ids) and client.nthreads())


def test_multi_core_job_keeps_its_position_in_busy_queue(slurm, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    blocker_command = ["sbatch", "--parsable", "--cpus-per-task=2", "--wrap=sleep 600"]
    blocker_id = subprocess.check_output(blocker_command, text=True).strip()
    settings = load_settings(slurm, ["cluster.arguments.cores=2"]).cluster
    try:
        with open_client(settings, 3, dashboard=False) as client:
            job_ids = wait_until(lambda: list_job_ids("--states=pending"))
            adaptive = client.cluster._adaptive
            for _ in range(2 * adaptive.wait_count):
                client.cluster.sync(adaptive.adapt)
            subprocess.run(["scancel", blocker_id], check=True)
            wait_until(lambda: len(client.nthreads()) == 2)
            assert list_job_ids() == job_ids
    finally:
        subprocess.run(["scancel", blocker_id], check=True)


def test_failed_job_is_reported_from_directory_with_spaces(slurm, monkeypatch, tmp_path):
    directory = tmp_path / "my study's data"
    directory.mkdir()
    monkeypatch.chdir(directory)
    overrides = {
        "cluster.arguments.log_directory": str(directory / "job logs"),
        "cluster.arguments.worker_extra_args": ["--no-such-option"],
    }
    with (
        open_client(load_settings(slurm, overrides).cluster, 1, dashboard=False) as client,
        pytest.raises(ClusterError, match=r"(?s)exited with status 2.*--no-such-option"),
    ):
        WorkerMonitor(client, 120).wait_for_workers()
    assert list((directory / "job logs").glob("*.err"))
