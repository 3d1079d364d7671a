"""Fixtures that run training on synthetic feature tables."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

SINGLE_CANDIDATE_OVERRIDES = {
    "train.models": "logistic",
    "train.grids.logistic": {"C": 0.1, "select": "all"},
    "train.bootstraps": 200,
    "train.perturbed_images": 0,
}


@pytest.fixture(scope="module")
def worker_monitor(scheduler):
    from distributed import Client

    from cluster.monitor import WorkerMonitor

    with Client(scheduler, set_as_default=False) as client:
        yield WorkerMonitor(client, timeout_seconds=120)


@pytest.fixture
def synthetic_stores(monkeypatch):
    """Synthetic stores by URL, which the workflows read in place of real ones."""
    stores = {}

    def read_table(store, families=None, where=None, *, config=None, overrides=()):
        return stores[store].read_table(config, overrides)

    monkeypatch.setattr("jobs.workflows.training.read_table", read_table)
    monkeypatch.setattr("jobs.table.feature_table.read_table", read_table)
    return stores


@pytest.fixture
def train_synthetic(worker_monitor, synthetic_stores, monkeypatch, tmp_path):
    """Train on synthetic stores into `tmp_path / "out"`, by default with one cheap candidate."""
    from jobs.train import train as train_model

    pool = SimpleNamespace(monitor=worker_monitor)
    monkeypatch.setattr("jobs.execution.pool.start_workers", lambda *_, **__: nullcontext(pool))

    def train(store, test_store=None, overrides=None, **options):
        synthetic_stores.update({item.url: item for item in (store, test_store) if item})
        options = {"out": tmp_path / "out", "test_store": test_store and test_store.url} | options
        return train_model(
            store=store.url, overrides=SINGLE_CANDIDATE_OVERRIDES | (overrides or {}), **options
        )

    return train
