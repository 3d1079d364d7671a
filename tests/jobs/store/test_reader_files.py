"""The files that readers add to a store do not accumulate."""

import json
from itertools import chain

import pytest

from jobs.store.attachments import extend_attachments, read_attachments
from jobs.store.duplicate_files import Manifest, merge_blocks, read_blocks, read_manifest, write_block
from jobs.store.model_records import read_model_records, record_model
from jobs.store.storage import open_storage
from tests.jobs.store.synthetic_store import commit_change, run_before_call


@pytest.fixture(autouse=True)
def create_store(store):
    commit_change(store)


def extend_split(store, train_ids, test_ids):
    extend_attachments(
        store, "split", json.dumps({"format": 1, "train": train_ids, "test": test_ids}).encode()
    )


def test_model_record_replaces_earlier_one_of_its_directory_and_command(store):
    record_model(store, "/models/first", ["a"])
    record_model(store, "/models/first", ["b"], command="evaluate")
    record_model(store, "/models/second", ["c"])
    record_model(store, "/models/first", ["d"])
    assert len(list(store.glob("attachments/models/*"))) == 3
    assert sorted(record.image_ids for record in read_model_records(store)) == [["b"], ["c"], ["d"]]


@pytest.mark.parametrize("method_name", ["read", "create", "delete"])
def test_concurrent_extensions_of_attachment_lose_no_id(store, monkeypatch, method_name):
    extend_split(store, ["a"], ["b"])
    run_before_call(monkeypatch, method_name, lambda: extend_split(store, ["c"], []), "attachments/")
    extend_split(store, [], ["a"])
    extend_split(store, ["d"], [])
    assert list(map(json.loads, read_attachments(store, "split"))) == [
        {"format": 1, "train": ["a", "c", "d"], "test": ["a", "b"]}
    ]


def test_merged_descriptor_blocks_keep_rows_and_stay_readable(store):
    storage = open_storage(store)
    manifest = Manifest(pairs=[("hash-0", "hash-1", 0.5)])
    contents = {f"descriptors-{index}.gz": bytes([index]) * (index + 1) for index in range(14)}
    for index, (name, data) in enumerate(contents.items()):
        manifest = merge_blocks(storage, manifest, max_row_count=8)
        write_block(storage, name, data, [f"hash-{index}"])
        manifest.blocks[name] = [f"hash-{index}"]
        manifest.compared_blocks.add(name)
    assert read_blocks(storage, list(contents)) == list(contents.values())
    assert b"".join(read_blocks(storage, list(manifest.blocks))) == b"".join(contents.values())
    assert list(chain(*manifest.blocks.values())) == [f"hash-{index}" for index in range(14)]
    assert max(map(len, manifest.blocks.values())) <= 8
    assert len(list(store.glob("duplicates/descriptors-*"))) == len(manifest.blocks) <= 5
    assert read_manifest(storage).pairs == manifest.pairs
