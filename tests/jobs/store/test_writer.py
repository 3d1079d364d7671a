import time

import pytest
from msgspec.structs import replace

from jobs.status import status
from jobs.store import lease, writer
from jobs.store.commit_log import Store
from jobs.store.errors import StoreBusyError
from jobs.store.records import Commit
from tests.jobs.store.synthetic_store import (
    add_images,
    build_batch,
    commit_change,
    make_image,
    open_writer,
    read_files,
    run_before_call,
)
from tests.support import read_store_contents


def test_second_writer_is_refused_until_first_exits(store):
    with open_writer(store), pytest.raises(StoreBusyError, match="Another run"):
        open_writer(store).__enter__()
    with open_writer(store) as second_writer:
        assert second_writer.run.number == 2


def test_writer_with_expired_lease_cannot_overwrite_successor(store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    paused_writer = open_writer(store).__enter__()
    with open_writer(store) as successor:
        successor.record(Commit(settings={"writer": "successor"}))
    paused_writer.record(Commit(settings={"writer": "paused"}))
    with pytest.raises(StoreBusyError, match="taken over"):
        paused_writer.__exit__(None, None, None)
    assert Store(store).state.settings == {"writer": "successor"}


def test_writer_paused_inside_commit_cannot_reuse_deleted_number(store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    paused_writer = open_writer(store).__enter__()
    paused_writer.record(Commit(settings={"writer": "paused"}))
    run_before_call(monkeypatch, "create", lambda: add_images(store, [make_image("first")]), "log/")
    with pytest.raises(StoreBusyError, match="taken over"):
        paused_writer.__exit__(None, None, None)
    assert not (store / "log/000000000002.json.gz").exists()
    assert status(store=store, verify=True)["families"]["fractal"]["current"] == 1


def test_writer_paused_before_taking_lease_continues_from_newest_commit(store, monkeypatch):
    commit_change(store)
    run_before_call(monkeypatch, "create", lambda: add_images(store, [make_image("first")]), "log/")
    add_images(store, [make_image("second")])
    state = Store(store).state
    assert (list(state.images), list(state.runs)) == (["first", "second"], [1, 2, 3])


def test_idle_runs_add_no_files_and_evict_no_productive_run(store):
    with open_writer(store) as first_writer:
        first_writer.record(build_batch(first_writer.store.storage, [make_image("first")]))
        first_writer.run.ingested = 1
    with pytest.raises(ZeroDivisionError), open_writer(store):
        raise ZeroDivisionError
    sizes = []
    for _ in range(2):
        for _ in range(10):
            commit_change(store)
        sizes.append([len(data) for data in read_files(store).values()])
    assert len(sizes[0]) == len(sizes[1]) == 10
    assert sum(sizes[1]) == pytest.approx(sum(sizes[0]), abs=100)
    assert [run["number"] for run in status(store=store)["runs"]] == [1, 2, 20, 21, 22]


def test_large_checkpoint_is_rewritten_after_proportionally_many_records(store, monkeypatch):
    add_images(store, [make_image("first")])
    monkeypatch.setattr(writer, "_CHECKPOINT_BYTES_PER_RECORD", Store(store).checkpoint_bytes / 5.5)
    record_counts = []
    for _ in range(3):
        commit_change(store)
        record_counts.append(Store(store).records_since_checkpoint)
    assert record_counts == [2, 4, 0]


def test_changed_rows_trigger_checkpoints_during_and_after_run(store, monkeypatch):
    add_images(store, [make_image("first")])
    monkeypatch.setattr(writer, "_CHECKPOINT_BYTES_PER_RECORD", 1)
    monkeypatch.setattr(writer, "_MIN_CHECKPOINT_ROW_COUNT_DURING_RUN", 3)
    row_counts = []
    with open_writer(store) as active_writer:
        for image_id in "abcd":
            active_writer.record(build_batch(active_writer.store.storage, [make_image(image_id)]))
            active_writer._commit()
            row_counts.append(Store(store).rows_since_checkpoint)
    assert [*row_counts, Store(store).rows_since_checkpoint] == [2, 4, 0, 2, 0]


def test_lease_is_held_until_expiry_or_death_of_local_holder():
    own_lease = lease.create_lease("token")
    assert lease.is_lease_held(own_lease)
    assert not lease.is_lease_held(replace(own_lease, process_started=1.0))
    assert lease.is_lease_held(replace(own_lease, process_started=1.0, host="other-host"))
    assert not lease.is_lease_held(replace(own_lease, host="other-host", expires=time.time() - 1))


def test_unreferenced_arrays_are_deleted_after_retention(store, monkeypatch):
    add_images(store, [make_image("first", seed="old")])
    add_images(store, [make_image("first", seed="new")])
    expected = read_store_contents(store)
    commit_change(store)
    assert len(list(store.glob("arrays/*-*"))) == 4
    monkeypatch.setattr(writer, "KEEP_UNREFERENCED_SECONDS", 0)
    commit_change(store)
    assert len(list(store.glob("arrays/*-*"))) == 2
    assert read_store_contents(store) == expected
