import pytest

from jobs.archive.access import filesystem, outages
from tests.jobs.archive.isic_server import IsicServer
from tests.s3_server import bucket, s3_server  # noqa: F401


@pytest.fixture
def api():
    with IsicServer() as server:
        yield server


@pytest.fixture
def disable_backoff(monkeypatch):
    monkeypatch.setattr(filesystem, "_compute_backoff", lambda state: 0)
    monkeypatch.setattr(outages, "_POLL_SECONDS", 0)
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(outages, "_outage_start_times", {})
