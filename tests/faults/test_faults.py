"""After each injected fault and a rerun, the store equals that of a run without faults."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client

from jobs.ingest import ingest
from jobs.status import status
from jobs.table.feature_table import read_table
from tests.running import PACED_WORKER_ENV
from tests.support import SMALL, get_image_id, read_store_contents, redraw_lesion, wait_until

slow = pytest.mark.slow


@pytest.mark.parametrize("is_ingested", [False, pytest.param(True, marks=slow)])
def test_killed_worker_fails_no_image(start_job, reference_run, store, scheduler, is_ingested):
    source, expected = reference_run
    if is_ingested:
        ingest(source, store=store, cluster=scheduler, overrides=SMALL)
    job = start_job(store, source, "--workers", "2")
    job.wait_for_stage("extract")
    job.list_workers()[0].kill()
    assert job.wait_for_exit()["failed"] == []
    assert read_store_contents(store) == expected


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in (1, 2, 3))])
def test_killed_job_resumes_remaining_work(start_job, reference_run, store, run_extract, scheduler, seed):
    source, expected = reference_run
    generator = random.Random(seed)
    for is_ingested in (False, True):
        if is_ingested:
            ingest(source, store=store, cluster=scheduler)
        job = start_job(store, source, "--workers", "1")
        job.wait_for_stage("extract", generator.randint(1, 20))
        time.sleep(generator.uniform(0, 0.03))
        job.kill()
        assert status(store=store)["runs"][-1]["outcome"] == "killed"
    finished_count = len(read_table(store).rows)
    assert 0 < finished_count < 60
    assert run_extract()["computed"]["color"] == 60 - finished_count
    assert read_store_contents(store) == expected


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_job_killed_while_replacing_images_resumes(
    start_job, reference_run, store, run_extract, tmp_path, seed
):
    source = shutil.copytree(reference_run[0], tmp_path / "changing")
    run_extract(source)
    reference_store = shutil.copytree(store, tmp_path / "reference_store.zarr")
    for index in range(50):
        redraw_lesion(source, index, seed=1000 + index, mask=index % 2 == 0)
    run_extract(store=reference_store)
    for stage in ("ingest", "extract"):
        job = start_job(store, "--workers", "1")
        job.wait_for_stage(stage, random.Random(seed).randint(1, 15))
        job.kill()
    run_extract()
    assert read_store_contents(store) == read_store_contents(reference_store)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=slow)])
def test_termination_signal_keeps_work_and_stops_workers(
    start_job, reference_run, store, run_extract, signal_number
):
    source, expected = reference_run
    job = start_job(store, source, "--workers", "1")
    job.wait_for_stage("extract")
    workers = job.list_workers()
    # A terminal sends Ctrl-C to every process of the job; a service manager may send SIGTERM to one.
    (job.signal_group if signal_number == signal.SIGINT else job.process.send_signal)(signal_number)
    job.wait_for_exit(128 + signal_number)
    assert "Traceback" not in job.read_log()
    assert psutil.wait_procs(workers, 20)[1] == []
    assert status(store=store)["runs"][-1]["outcome"] == "interrupted"
    assert run_extract()["computed"]["color"] < 60
    assert read_store_contents(store) == expected


@slow
def test_full_disk_keeps_committed_work(start_job, reference_run, run_extract, tmp_path):
    source, expected = reference_run
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("mount") or subprocess.call(
        ["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", disk]
    ):
        pytest.skip("a small disk cannot be mounted here")
    try:
        assert (
            "No space left" in start_job(disk / "store", source, "--workers", "1").wait_for_exit(1)["error"]
        )
        assert 0 < status(store=disk / "store")["images"] < 60
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        run_extract(store=disk / "store")
        assert read_store_contents(disk / "store") == expected
    finally:
        subprocess.run(["umount", disk], check=True)


@slow
@pytest.mark.parametrize("poison", ["ingest:kill", "extract:kill", "extract:hang"])
def test_image_that_crashes_worker_fails_alone(start_job, reference_run, store, run_extract, poison):
    source, expected = reference_run
    env = {
        "POISON": f"{poison}:{get_image_id(9)}",
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(Path(__file__).with_name("poison.py"))]),
    }
    timeout_arguments = ["--set", "cluster.hang_seconds=2"] if "hang" in poison else []
    (failure,) = start_job(store, source, "--workers", "2", *timeout_arguments, env=env).wait_for_exit()[
        "failed"
    ]
    assert failure["id"] == get_image_id(9)
    assert "hung its worker twice" in failure["reason"]
    assert len(read_table(store).rows) == 59
    assert status(store=store)["images"] == (59 if poison.startswith("ingest") else 60)
    assert start_job(store, env=env).wait_for_exit()["failed"] == [failure]
    run_extract(repair=True)
    assert read_store_contents(store) == expected


@slow
def test_concurrent_runs_have_one_writer(start_job, reference_run, store):
    source, expected = reference_run
    jobs = [start_job(store, source, "--workers", "1") for _ in range(2)]
    refused_job = wait_until(lambda: next((job for job in jobs if job.process.poll() is not None), None))
    assert "Another run" in refused_job.wait_for_exit(1)["error"]
    jobs.remove(refused_job)
    assert jobs[0].wait_for_exit()["ingested"] == 60
    assert read_store_contents(store) == expected


@slow
def test_resumed_writer_stops_after_lease_expiry(start_job, reference_run, store, run_extract):
    source, expected = reference_run
    suspended_job = start_job(store, source, "--workers", "1", lease_seconds=3)
    suspended_job.wait_for_stage("extract")
    suspended_job.signal_group(signal.SIGSTOP)
    wait_until(lambda: status(store=store)["runs"][-1]["outcome"] != "running")
    run_extract()
    suspended_job.signal_group(signal.SIGCONT)
    assert "taken over" in suspended_job.wait_for_exit(1)["error"]
    assert read_store_contents(store) == expected


def test_status_reports_running_job(start_job, reference_run, store):
    job = start_job(store, reference_run[0], "--workers", "2")
    job.wait_for_stage("extract")
    job.signal_group(signal.SIGSTOP)
    active_run = status(store=store)["runs"][-1]
    job.signal_group(signal.SIGCONT)
    assert (active_run["outcome"], active_run["total"]) == ("running", 60)
    job.wait_for_exit()
    finished_run = status(store=store)["runs"][-1]
    assert (finished_run["outcome"], finished_run["ingested"], finished_run["computed"]["color"]) == (
        "finished",
        60,
        60,
    )
    assert finished_run["cpu_seconds"]["color"] > 0
    assert "numba" in finished_run["versions"]


@slow
@pytest.mark.parametrize("lost_role", ["workers", "scheduler"])
def test_lost_cluster_ends_run_with_error(start_job, reference_run, store, run_extract, tmp_path, lost_role):
    source, expected = reference_run
    scheduler_file = tmp_path / "scheduler.json"
    server_arguments = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        scheduler_file,
    ]
    servers = {
        role: subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *server_arguments],
            stderr=subprocess.DEVNULL,
            env=os.environ | PACED_WORKER_ENV,
        )
        for role, command in {
            "scheduler": ["scheduler", "--port", "0"],
            "workers": ["worker", "--no-nanny", "--nthreads", "1"],
        }.items()
    }
    try:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text())
        with Client(scheduler_file=scheduler_file) as client:
            client.wait_for_workers(1)
        job = start_job(store, source, "--cluster", scheduler_file, "--set", "cluster.wait_seconds=3")
        job.wait_for_stage("extract")
        servers[lost_role].kill()
        assert "finished work is kept" in job.wait_for_exit(1)["error"]
    finally:
        for server in servers.values():
            server.kill()
            server.wait()
    run_extract()
    assert read_store_contents(store) == expected
