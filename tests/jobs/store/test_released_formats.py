"""Releases 0.1.0 and 0.2.0 wrote `format-1/` and `format-2/`, which must stay readable.

Each holds a few synthetic lesions, a replaced image, and a checkpoint followed by records. Format 1 also has
an unreadable file. Format 2 also has images below the working size, an erased and a pruned image, four small
arrays of each kind, and a killed run. The `.json` files hold the expected contents.
Never regenerate any of them.
"""

import hashlib
import json
import shutil
from itertools import count
from pathlib import Path

import pytest

from jobs.extract import extract
from jobs.status import status
from jobs.store import lease
from jobs.store.arrays import open_array
from jobs.store.commit_log import Store
from jobs.store.history import read_image_history
from jobs.store.log_files import get_record_name
from jobs.store.storage import open_storage
from jobs.table.feature_table import read_table
from jobs.workflows.erasure import run_erasure
from tests.jobs.store.synthetic_store import (
    commit_change,
    decompress_file,
    kill_after_writes,
    read_files,
    run_arrival,
)
from tests.support import read_store_contents

FORMAT_2_STORE = Path(__file__).with_name("format-2")


@pytest.fixture(params=[1, 2])
def released_store(request):
    return Path(__file__).with_name(f"format-{request.param}")


@pytest.fixture
def expected(released_store):
    return json.loads(released_store.with_suffix(".json").read_text())


def hash_arrays(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays if array is not None)).hexdigest()


def describe_store(path):
    store = Store(path)
    state = store.state
    result = status(store=path, verify=True)
    return {
        "images": {
            row.id: [
                row.get_label("melanoma"),
                row.annotation.metadata,
                hash_arrays(*open_array(store, row.array).read_pixels(row)),
            ]
            for row in state.images.values()
        },
        "features": [
            [
                block.ids,
                [len(state.recipes[key].columns) for key in block.recipes.values()],
                hash_arrays(open_array(store, name)[...]),
            ]
            for name, block in state.blocks.items()
        ],
        "status": {key: result[key] for key in ("images", "labelled", "masks", "failed", "replaced")},
    }


def test_released_store_has_expected_contents(released_store, expected):
    assert describe_store(released_store) == expected


def test_released_store_gains_family_without_source(released_store, store, scheduler, expected):
    shutil.copytree(released_store, store)
    image_count = len(expected["images"])
    assert extract(store=store, families=["color"], cluster=scheduler)["computed"] == {"color": image_count}
    assert describe_store(store)["images"] == expected["images"]
    assert len(read_table(store, ["color"]).rows) == image_count


def test_released_store_supports_erasure(released_store, store, expected):
    shutil.copytree(released_store, store)
    erased_id, _ = expected["images"].popitem()
    run_erasure([erased_id], store=store)
    assert describe_store(store)["images"] == expected["images"]
    assert not any(erased_id.encode() in decompress_file(data) for data in read_files(store).values())


def test_migration_keeps_contents_and_history(released_store, store, expected):
    shutil.copytree(released_store, store)
    assert f"format-{status(store=store)['format']}" == released_store.name
    expected_history = read_image_history(Store(store))
    assert max(map(len, expected_history.content_hashes.values())) == 2
    commit_change(store)
    assert status(store=store)["format"] == 3
    assert not (store / get_record_name(1)).exists()
    assert describe_store(store) == expected
    assert read_image_history(Store(store)) == expected_history


def test_migration_keeps_next_number_of_paused_writers_taken(store):
    """Record 13 is the last of the killed run, and record 15 is the last of all."""
    shutil.copytree(FORMAT_2_STORE, store)
    for _ in range(2):
        commit_change(store)
    free_numbers = {
        number for number in range(1, 19) if open_storage(store).create(get_record_name(number), b"stale")
    }
    assert set(range(1, 19)) - free_numbers == {14, 16}


def test_migration_and_merging_survive_kill_at_every_write(store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", -1)
    expected = read_store_contents(FORMAT_2_STORE)
    expected_history = read_image_history(Store(FORMAT_2_STORE))
    pruned_row = expected_history.latest_rows["DRAWN_0000002"]
    observed_formats = set()
    earlier_table = read_table(shutil.copytree(FORMAT_2_STORE, store))
    for write_limit in count():
        shutil.rmtree(store)
        shutil.copytree(FORMAT_2_STORE, store)
        with kill_after_writes(write_limit):
            run_arrival(store)
            break
        observed_formats.add(status(store=store, verify=True)["format"])
        assert read_store_contents(store) == expected
        run_arrival(store)
        assert read_store_contents(store) == expected
        assert earlier_table.read_matrix().tobytes() == expected["features"]
        opened_store = Store(store)
        assert len(opened_store.state.get_referenced_arrays()) <= 4
        assert opened_store.records_since_checkpoint == 0
        history = read_image_history(opened_store)
        assert (history.urls, history.content_hashes) == (
            expected_history.urls,
            expected_history.content_hashes,
        )
        assert history.latest_rows[pruned_row.id] == pruned_row
    assert observed_formats == {2, 3}
