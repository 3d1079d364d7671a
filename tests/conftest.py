import os
import shutil
from pathlib import Path

import pytest

from tests.support import SMALL, read_store_contents

# Set before any S3 client exists, so that none connects to an address other than loopback.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret123",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("the real images are not in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def scheduler():
    """The address of a shared two-worker cluster. Starting workers dominates the time of a small run."""
    from cluster.client import open_client
    from cluster.settings import ClusterSettings
    from features import warm_up

    warm_up()
    with open_client(ClusterSettings(), 2, dashboard=False) as client:
        yield client.scheduler.address


@pytest.fixture(scope="session")
def session_lesions(tmp_path_factory):
    from jobs.workflows.synthetic_data import write_lesions

    return write_lesions(tmp_path_factory.mktemp("lesions"), 12, width=128)


@pytest.fixture
def lesions(session_lesions, tmp_path):
    """A directory of 12 synthetic lesions with masks and labels, which the test may modify."""
    return shutil.copytree(session_lesions, tmp_path / "lesions")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


@pytest.fixture
def run_extract(scheduler, store):
    """A function that runs `jobs.extract` into the test's store on the shared workers, with `SMALL`."""
    from jobs.extract import extract

    def run(*sources, overrides=None, **options):
        options = {"store": store, "cluster": scheduler} | options
        return extract(sources, overrides=SMALL | (overrides or {}), **options)

    return run


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, scheduler):
    """A directory of 60 lesions, and the contents of their store after a run without faults."""
    from jobs.extract import extract
    from jobs.workflows.synthetic_data import write_lesions

    source = write_lesions(tmp_path_factory.mktemp("reference") / "lesions", 60, width=128)
    store = source.with_name("store.zarr")
    extract(source, store=store, overrides=SMALL, cluster=scheduler)
    return source, read_store_contents(store)


@pytest.fixture
def start_job(tmp_path):
    """A function that starts a `Job`. All jobs are killed when the test ends."""
    from tests.running import Job

    jobs = []

    def start(store, *arguments, **options):
        jobs.append(Job(store, *arguments, log_path=tmp_path / f"job-{len(jobs)}.log", **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


def pytest_sessionfinish(session):
    """Fail the session if a server test was skipped although `DERMASCALE_REQUIRE_SERVERS` is set."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    is_server_test_skipped = any("test_real_servers.py" in report.nodeid for report in skipped)
    if os.environ.get("DERMASCALE_REQUIRE_SERVERS") and is_server_test_skipped:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
