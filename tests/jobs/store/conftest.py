import pytest


@pytest.fixture(autouse=True)
def skip_fsync(monkeypatch):
    """No test here cuts the power, and syncing takes most of the time of a tiny store."""
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def without_checkpoints(monkeypatch):
    """Keep every record, as a large store does between two checkpoints."""
    monkeypatch.setattr("jobs.store.writer.Writer._is_checkpoint_due_at_exit", lambda _: False)
