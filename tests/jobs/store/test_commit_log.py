import gzip
import json
import shutil
from pathlib import Path

import pytest

from jobs.errors import UserError
from jobs.status import status
from jobs.store import lease
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError
from jobs.store.log_files import encode_record, get_record_name
from jobs.store.records import Commit
from jobs.store.writer import Writer
from jobs.table.feature_table import read_table
from tests.jobs.store.synthetic_store import (
    add_images,
    commit_change,
    make_image,
    open_writer,
    run_before_call,
)
from tests.support import read_store_contents, redraw_lesion


@pytest.fixture
def filled_store(store):
    add_images(store, [make_image("first"), make_image("second")])
    add_images(store, [make_image("third")])
    return store


def list_records(store):
    return sorted((store / "log").glob("????????????.json.gz"))


@pytest.mark.usefixtures("without_checkpoints")
def test_run_resumes_from_every_commit(run_extract, lesions, store, tmp_path, monkeypatch):
    """Truncating the log simulates a kill just after a commit, with all later arrays unreferenced."""
    record = Writer.record

    def record_and_commit(writer, change):
        record(writer, change)
        writer._commit()

    monkeypatch.setattr(Writer, "record", record_and_commit)
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    run_extract(lesions, overrides={"batch_size": 6})
    first_run_end = Store(store).state.number
    redraw_lesion(lesions, 3, seed=100, mask=False)
    redraw_lesion(lesions, 4, seed=101, image=False)
    run_extract(overrides={"batch_size": 1})
    monkeypatch.setattr(Writer, "record", record)
    expected = read_store_contents(store)
    for record_count in range(first_run_end + 1, Store(store).state.number):
        truncated_store = shutil.copytree(store, tmp_path / f"truncated-{record_count}")
        for path in list_records(truncated_store)[record_count:]:
            path.unlink()
        assert run_extract(store=truncated_store)["computed"]["color"] <= 2
        assert read_store_contents(truncated_store) == expected


@pytest.mark.parametrize("suffix", ["checkpoint", "backup"])
@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_one_copy_of_checkpoint_suffices_until_repair(filled_store, suffix, damage):
    expected = read_store_contents(filled_store)
    (path,) = filled_store.glob(f"log/*.{suffix}")
    if damage == "deleted":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-1])
    assert read_store_contents(filled_store) == expected
    with pytest.raises(UserError, match=f"{path.name} is missing or damaged"):
        status(store=filled_store, verify=True)

    with open_writer(filled_store, repair=True):
        pass
    assert status(store=filled_store, verify=True)["damaged"] == []
    assert read_store_contents(filled_store) == expected


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "empty"]
)
def test_loss_of_both_checkpoint_copies_is_an_error(filled_store, damage):
    for suffix in ("checkpoint", "backup"):
        damage(next(filled_store.glob(f"log/*.{suffix}")))
    with pytest.raises(StoreError, match="no readable checkpoint"):
        Store(filled_store, repair=True)


@pytest.mark.parametrize(
    "read_name", ["log/000000000004.", "log/000000000005."], ids=["checkpoint", "record"]
)
def test_reader_survives_truncation_after_its_listing(filled_store, monkeypatch, caplog, read_name):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    open_writer(filled_store).__enter__()._stop_committer()

    def truncate_and_reuse_number():
        add_images(filled_store, [make_image("fourth")])
        # A paused writer has created a deleted record again, and has not removed it yet.
        record = Commit(number=5, images={"first": None})
        (filled_store / get_record_name(5)).write_bytes(encode_record(record))

    run_before_call(monkeypatch, "read", truncate_and_reuse_number, read_name)
    assert sorted(Store(filled_store).state.images) == ["first", "fourth", "second", "third"]
    assert not caplog.records


def test_verification_survives_truncation(filled_store, monkeypatch):
    opened_store = Store(filled_store)
    run_before_call(monkeypatch, "read", lambda: commit_change(filled_store), "log/")
    assert opened_store.find_damaged_records() == {}


@pytest.mark.parametrize("damage", ["flipped bit", "empty", "deleted"])
@pytest.mark.usefixtures("without_checkpoints")
def test_open_names_damaged_record(filled_store, damage):
    path = list_records(filled_store)[0]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    if damage != "deleted":
        path.write_bytes(data if damage == "flipped bit" else b"")
    with pytest.raises(StoreError, match=path.name):
        Store(filled_store)


@pytest.mark.parametrize(
    ("kept_record_count", "has_head_file"), [(3, True), (2, True), (0, True), (0, False)], ids=str
)
@pytest.mark.usefixtures("without_checkpoints")
def test_lost_newest_records_are_reported(filled_store, monkeypatch, kept_record_count, has_head_file):
    monkeypatch.setattr(lease, "is_lease_held", lambda _: False)
    for path in list_records(filled_store)[kept_record_count:]:
        path.unlink()
    if not has_head_file:
        (filled_store / "head.json").unlink()
    with pytest.raises(UserError, match="rows may be missing") as caught:
        status(store=filled_store, verify=True)
    assert caught.value.result["damaged"] == ["log"]
    with pytest.raises(StoreError, match="rows may be missing"):
        read_table(filled_store)

    add_images(filled_store, [make_image("third")])
    assert status(store=filled_store, verify=True)["damaged"] == []


@pytest.mark.parametrize("problem", ["missing", "damaged"])
def test_repair_restores_root_metadata(filled_store, problem):
    path = filled_store / "zarr.json"
    expected = path.read_bytes()
    path.unlink()
    if problem == "damaged":
        path.write_bytes(expected[:10])
    with pytest.raises(StoreError, match=rf"zarr\.json is {problem}.*--repair"):
        Store(filled_store, missing_ok=True)
    assert len(Store(filled_store, repair=True).state.images) == 3
    assert path.read_bytes() == expected


@pytest.mark.usefixtures("without_checkpoints")
def test_records_are_gzipped_json(filled_store):
    records = [json.loads(gzip.decompress(path.read_bytes())) for path in list_records(filled_store)]
    assert [image_id for record in records for image_id in record.get("images", {})] == [
        "first",
        "second",
        "third",
    ]


@pytest.mark.parametrize("repair", [False, True])
def test_open_refuses_directory_with_other_files(tmp_path, repair):
    (tmp_path / "log").mkdir()
    (tmp_path / "log" / "notes.txt").touch()
    with pytest.raises(StoreError, match="holds other files"):
        Store(tmp_path, missing_ok=True, repair=repair)
    assert not (tmp_path / "zarr.json").exists()


def test_open_refuses_missing_store(store):
    with pytest.raises(StoreError, match="There is no store"):
        Store(store)


def test_open_refuses_later_format(filled_store):
    (filled_store / "zarr.json").write_text('{"attributes": {"dermascale": {"format": 99}}}')
    with pytest.raises(StoreError, match="Upgrade"):
        Store(filled_store, repair=True)
