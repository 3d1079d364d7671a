import shutil

import numpy as np
import pytest
import zarr

from jobs.errors import UserError
from jobs.export import export
from jobs.status import status
from jobs.store.errors import DamagedArrayError
from jobs.table.feature_table import read_table
from tests.jobs.store.synthetic_store import add_images, make_image
from tests.support import get_image_id, get_image_path, read_store_contents


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)


DAMAGE_FUNCTIONS = {
    "flipped data bit": lambda shard: flip_bit(shard, 20),
    "flipped index bit": lambda shard: flip_bit(shard, -9),
    "truncated shard": lambda shard: shard.write_bytes(shard.read_bytes()[:-1]),
    "missing shard": lambda shard: shard.unlink(),
    "flipped metadata bit": lambda shard: flip_bit(shard.with_name("zarr.json"), 20),
    "missing array": lambda shard: shutil.rmtree(shard.parent),
}


@pytest.mark.parametrize("prefix", ["pixels", "features"])
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_reading_names_damaged_array(store, prefix, damage):
    add_images(store, [make_image("first"), make_image("second")])
    (shard,) = store.glob(f"arrays/{prefix}-*/c.*")
    DAMAGE_FUNCTIONS[damage](shard)
    with pytest.raises(UserError, match=shard.parent.name):
        status(store=store, verify=True)
    with pytest.raises(DamagedArrayError, match=shard.parent.name):
        read_store_contents(store)


@pytest.mark.parametrize("prefix", ["pixels", "features"])
@pytest.mark.parametrize("damage", ["flipped data bit", "missing array"])
def test_repair_rebuilds_damaged_array(run_extract, lesions, store, tmp_path, prefix, damage):
    run_extract(lesions)
    expected = read_store_contents(store)
    (shard,) = store.glob(f"arrays/{prefix}-*/c.*")
    DAMAGE_FUNCTIONS[damage](shard)
    if prefix == "pixels":
        with pytest.raises(UserError, match=shard.parent.name):
            run_extract(families=["abruptness"], store=shutil.copytree(store, tmp_path / "copy"))
    else:
        with pytest.raises(UserError, match=shard.parent.name):
            export(store=store, out=tmp_path / "table.csv")
        assert not (tmp_path / "table.csv").exists()
    result = run_extract(repair=True)
    assert (result["ingested"], result["computed"]["color"]) == ((12, 0) if prefix == "pixels" else (0, 12))
    assert status(store=store, verify=True)["damaged"] == []
    assert read_store_contents(store) == expected


def test_repair_restores_root_metadata_and_newest_record(run_extract, lesions, store, monkeypatch):
    monkeypatch.setattr("jobs.store.lease.LEASE_SECONDS", -1)
    run_extract(lesions)
    expected = read_store_contents(store)
    (store / "zarr.json").unlink()
    max(store.glob("log/*")).unlink()
    run_extract(lesions, repair=True)
    assert status(store=store, verify=True)["damaged"] == []
    assert read_store_contents(store) == expected


def test_repair_fails_if_source_of_damaged_image_is_missing(run_extract, lesions, store):
    run_extract(lesions)
    next(store.glob("arrays/pixels-*/c.*")).unlink()
    get_image_path(lesions, 2).unlink()
    with pytest.raises(UserError, match=r"1 damaged images? cannot be rebuilt"):
        run_extract(repair=True)
    assert len(read_table(store).rows) == 12


def test_repair_ignores_unreadable_and_excluded_files(run_extract, lesions, store):
    get_image_path(lesions, 2).write_bytes(b"")
    run_extract(lesions)
    (lesions / "metadata.csv").write_text(f"isic_id,image_type\n{get_image_id(4)},clinical: overview\n")
    run_extract()
    next(store.glob("arrays/pixels-*/c.*")).unlink()
    assert run_extract(repair=True)["ingested"] == 10
    assert status(store=store, verify=True)["damaged"] == []


def test_arrays_open_with_plain_zarr(store):
    images = [make_image("first"), make_image("second")]
    add_images(store, images)
    group = zarr.open_group(store, mode="r")["arrays"]
    arrays = {name.partition("-")[0]: array for name, array in group.arrays()}
    np.testing.assert_array_equal(arrays["features"][:], [image.values for image in images])
    planes = np.dstack([images[1].rgb, images[1].mask]).transpose(2, 0, 1)
    np.testing.assert_array_equal(arrays["pixels"][1, :, : planes.shape[1]], planes)
