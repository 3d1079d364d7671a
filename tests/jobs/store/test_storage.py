import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from s3fs import S3FileSystem

from jobs.store.attachments import add_attachment
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError, StoreGoneError
from jobs.store.records import Commit
from jobs.store.storage import open_storage
from jobs.store.writer import Writer
from tests.jobs.store.synthetic_store import add_images, build_batch, make_image, open_writer, read_files
from tests.s3_server import bucket, s3_server  # noqa: F401


def test_create_succeeds_for_one_of_many_threads(store):
    Store(store, missing_ok=True).create()
    storage = open_storage(store)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda number: storage.create("log/first", bytes([number])), range(32)))
    assert results.count(True) == 1
    assert storage.read(["log/first"]) == [bytes([results.index(True)])]
    assert storage.list_directory("log") == ["first"]


@pytest.mark.parametrize("is_mount_point", [False, True])
def test_unmounted_store_fails_run_and_is_not_recreated(store, tmp_path, is_mount_point):
    writer = open_writer(store).__enter__()
    writer.record(build_batch(writer.store.storage, [make_image("first")]))
    store.rename(tmp_path / "unmounted")
    if is_mount_point:
        store.mkdir()
    with pytest.raises(StoreGoneError):
        build_batch(writer.store.storage, [make_image("second")])
    with pytest.raises(StoreGoneError):
        writer.store.storage.read(["arrays/zarr.json"])
    with pytest.raises(StoreGoneError):
        add_attachment(store, "split", b"{}")
    with pytest.raises(StoreGoneError):
        writer.__exit__(None, None, None)
    assert list(store.rglob("*")) == []
    assert store.exists() == is_mount_point


def test_store_removed_after_opening_is_not_recreated(store):
    Store(store, missing_ok=True).create()
    opened_store = Store(store, missing_ok=True)
    shutil.rmtree(store)
    with pytest.raises(StoreGoneError):
        Writer(opened_store, "test", {}).__enter__()
    assert not store.exists()


def test_other_store_under_mount_point_receives_no_commit(store, tmp_path):
    hidden_store = tmp_path / "hidden"
    Store(hidden_store, missing_ok=True).create()
    expected = read_files(hidden_store)
    writer = open_writer(store).__enter__()
    store.rename(tmp_path / "unmounted")
    hidden_store.rename(store)
    with pytest.raises(StoreGoneError):
        writer.__exit__(None, None, None)
    assert read_files(store) == expected


def test_s3_store_deleted_during_run_fails_run(bucket):  # noqa: F811
    url = f"{bucket.url}/store"
    writer = open_writer(url).__enter__()
    S3FileSystem().rm(url, recursive=True)
    writer.record(Commit(settings={"size": 96}))
    with pytest.raises(StoreGoneError):
        writer.__exit__(None, None, None)
    assert S3FileSystem().find(bucket.url) == []


@pytest.mark.parametrize("store_exists", [False, True])
def test_writer_refuses_s3_without_conditional_writes(bucket, monkeypatch, store_exists):  # noqa: F811
    url = f"{bucket.url}/store"
    if store_exists:
        add_images(url, [make_image("first")])
    call_s3 = S3FileSystem._call_s3

    async def call_without_condition(self, *arguments, **options):
        options.pop("IfNoneMatch", None)
        return await call_s3(self, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", call_without_condition)
    with pytest.raises(StoreError, match="If-None-Match"):
        open_writer(url).__enter__()
    state = Store(url, missing_ok=True).state
    assert (len(state.runs), len(state.images)) == ((1, 1) if store_exists else (0, 0))


def test_writer_refuses_protocol_without_atomic_create(tmp_path):
    url = f"memory://{tmp_path.name}"
    with pytest.raises(StoreError, match="memory:// has no atomic create"):
        open_writer(url).__enter__()
    assert open_storage(url).list_directory("") == []


@pytest.mark.parametrize(
    "location",
    [
        "s3://key:hunter2@bucket/store",
        "s3://key:ab/hunter2@bucket/store",
        "s3://key:ab@hunter2@bucket/store",
        "s3://key:a#b?hunter2@bucket/store",
        "simplecache::s3://key:ab/hunter2@bucket/store",
        "sftp://me@lab:ab/hunter2@127.0.0.1/store",
        "http://hunter2@127.0.0.1:9/store",
        "http://127.0.0.1:9/store?signature=hunter2",
        Path("s3://key:ab/hunter2@bucket/store"),
    ],
    ids=str,
)
def test_open_storage_refuses_credentials_without_printing_them(location):
    with pytest.raises(StoreError, match="contains credentials") as caught:
        open_storage(location)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("location", ["s3://bucket/lab@2024/store", "/data/12:30/me@lab/store?"])
def test_open_storage_accepts_at_sign_in_path(location):
    assert open_storage(location).url == location
