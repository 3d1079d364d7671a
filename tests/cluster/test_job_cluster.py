"""Job queue clusters, with stubs for `sbatch` and `scancel`."""

import os
import subprocess

import pytest

from cluster.client import open_client, render_job_script
from cluster.errors import ClusterError
from cluster.job_script import quote_except_variables
from cluster.monitor import WorkerMonitor
from cluster.settings import ClusterSettings
from tests.support import wait_until

HOSTILE_NAME = "my study's $(touch injected) data"
HOLDING_SBATCH = "#!/bin/sh\necho $$ >> submitted\necho $$\n"
RUNNING_SBATCH = '#!/bin/sh\ncp "$1" job-$$.sh\nsetsid bash job-$$.sh > /dev/null 2>&1 &\necho $!\n'


@pytest.fixture
def install_queue(tmp_path, monkeypatch):
    """A function that installs the stubs, in a working directory whose name needs quoting."""
    directory = tmp_path / HOSTILE_NAME
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(sbatch_script, scancel_command):
        for name, script in {"sbatch": sbatch_script, "scancel": f"#!/bin/sh\n{scancel_command}\n"}.items():
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)
        return directory

    return install


def make_settings(**arguments):
    defaults = {
        "cores": 1,
        "memory": "2GB",
        "walltime": "00:10:00",
        "scheduler_options": {"host": "127.0.0.1"},
        "worker_extra_args": ["--host", "127.0.0.1"],
    }
    settings = {"class": "dask_jobqueue.SLURMCluster", "dashboard": "0", "arguments": defaults | arguments}
    return ClusterSettings(**settings)


@pytest.mark.parametrize(("max_workers", "job_count"), [(4, 1), (40, 1), (100, 3)])
def test_queued_multi_core_jobs_are_submitted_once(install_queue, max_workers, job_count):
    directory = install_queue(HOLDING_SBATCH, 'echo "$1" >> cancelled')
    with open_client(make_settings(cores=32, memory="64GB"), max_workers, dashboard=False) as client:
        wait_until(lambda: len(client.cluster.workers) == job_count)
        adaptive = client.cluster._adaptive
        for _ in range(3 * adaptive.wait_count):
            client.cluster.sync(adaptive.adapt)
        assert len(client.cluster.plan) <= max_workers
        assert len((directory / "submitted").read_text().split()) == job_count
        assert not (directory / "cancelled").exists()
    assert len((directory / "cancelled").read_text().split()) == job_count


def test_job_shrinks_to_worker_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = render_job_script(make_settings(cores=32, memory="64GiB"), 4)
    for expected_text in ("--cpus-per-task=4", "--mem=8G", "--nworkers 4", "--nthreads 1"):
        assert expected_text in script


def test_security_false_disables_tls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = render_job_script(make_settings(security=False), 1)
    assert "tcp://SCHEDULER:PORT" in script
    assert "tls" not in script.replace(str(tmp_path), "")


def test_argument_with_line_break_is_rejected():
    with pytest.raises(ClusterError, match=r"cluster\.arguments\.queue"):
        render_job_script(make_settings(queue="short\ntouch injected"), 1)


@pytest.mark.slow
def test_worker_starts_in_directory_with_shell_syntax(install_queue):
    directory = install_queue(RUNNING_SBATCH, 'kill -- "-$1"')
    settings = make_settings(local_directory=str(directory / "spill"))
    with open_client(settings, 1, dashboard=False) as client:
        WorkerMonitor(client, 120).wait_for_workers()
        assert all(address.startswith("tls://") for address in client.nthreads())
    assert (directory / "spill").is_dir()
    assert not (directory / "injected").exists()
    assert not list(directory.glob(".dermascale-jobs-*"))


@pytest.mark.parametrize("max_workers", [1, 8])
def test_job_that_dies_at_startup_is_reported_with_its_log(install_queue, max_workers):
    install_queue(RUNNING_SBATCH, "true")
    settings = make_settings(job_script_prologue=["echo 'no module named derm' >&2", "exit 7"])
    with (
        open_client(settings, max_workers, dashboard=False) as client,
        pytest.raises(ClusterError, match=r"(?s)exited with status 7.*no module named derm"),
    ):
        WorkerMonitor(client, 120).wait_for_workers()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("$SCRATCH/a b", "/s c/a b"),
        ("${SCRATCH}x", "/s cx"),
        ("~/it's", "/h/it's"),
        ("$(id)`id`", "$(id)`id`"),
    ],
)
def test_quoting_expands_only_variables(path, expected):
    command = f"printf '%s|' {quote_except_variables(path)}"
    output = subprocess.check_output(
        ["/bin/sh", "-c", command], env={"SCRATCH": "/s c", "HOME": "/h"}, text=True
    )
    assert output == f"{expected}|"
