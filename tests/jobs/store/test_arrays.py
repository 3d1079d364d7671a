"""Pixel arrays hold no more pixels than the source, and return what the decoder produced."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from PIL import Image

from features.image.loading import load_working_image
from jobs.archive.access.listing import get_local_file_version
from jobs.archive.catalog import CatalogEntry, FileRef
from jobs.pipeline.ingest.item import IngestItem
from jobs.pipeline.ingest.task import IngestTask
from jobs.schema.annotation import Annotation
from jobs.settings.loading import load_settings
from jobs.store.arrays import StoredArray, iter_pixels, write_pixels
from jobs.store.commit_log import Store
from jobs.store.errors import DamagedArrayError
from jobs.workflows.erasure import run_erasure
from tests.jobs.store.synthetic_store import open_writer
from tests.s3_server import bucket, s3_server  # noqa: F401


def write_pair(directory, name, shape):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    mask = np.hypot(rows - shape[0] / 2, columns - shape[1] / 2) < min(shape) / (2 + len(name) / 4)
    noise = np.random.default_rng(list(name.encode())).normal(0, 4, (*shape, 3))
    rgb = (np.where(mask[..., None], (110, 70, 50), (210, 170, 150)) + noise).astype(np.uint8)
    paths = (directory / f"{name}.jpg", directory / f"{name}.png")
    Image.fromarray(rgb).save(paths[0], quality=95)
    Image.fromarray(mask).save(paths[1])
    return paths


def ingest_pairs(store, pairs):
    items = []
    for paths in pairs:
        files = [FileRef(str(path), get_local_file_version(path.stat())) for path in paths]
        items.append(IngestItem(CatalogEntry(paths[0].stem, *files), Annotation()))
    with open_writer(store) as writer:
        task = IngestTask(writer.store.storage, load_settings(), writer.state.erased, 1, 600, 1)
        writer.record(task(items).commit)


def assert_stored_pixels_equal_decoded(store_path, pairs):
    store = Store(store_path)
    for image_path, mask_path in pairs:
        row = store.state.images[image_path.stem]
        actual = StoredArray(store.storage, row.array, store.state.arrays[row.array]).read_pixels(row)
        expected = load_working_image(image_path, mask_path, 750)
        np.testing.assert_array_equal(actual[0], expected[0], strict=True)
        np.testing.assert_array_equal(actual[1], expected[1], strict=True)


def test_small_sources_keep_their_size_through_ingest_and_erasure(store, tmp_path):
    pairs = [write_pair(tmp_path, "erased", (60, 256)), write_pair(tmp_path, "kept", (256, 256))]
    pairs.append(write_pair(tmp_path, "narrow", (200, 90)))
    ingest_pairs(store, pairs)
    assert_stored_pixels_equal_decoded(store, pairs)
    run_erasure(["erased"], store=store)
    assert_stored_pixels_equal_decoded(store, pairs[1:])
    (shard,) = store.glob("arrays/pixels-*/c.*")
    array = zarr.open_array(shard.parent, mode="r")
    assert array.shape == (2, 4, 256, 256)
    np.testing.assert_array_equal(array[0, :3].transpose(1, 2, 0), Image.open(pairs[1][0]))


@pytest.mark.parametrize("shape", [(500, 750), (900, 700)])
def test_array_mixes_enlarged_and_other_images(store, tmp_path, shape):
    pairs = [write_pair(tmp_path, "small", (60, 80)), write_pair(tmp_path, "large", shape)]
    ingest_pairs(store, pairs)
    assert_stored_pixels_equal_decoded(store, pairs)
    (shard,) = store.glob("arrays/pixels-*/c.*")
    planes = np.dstack(load_working_image(*pairs[1], 750)).transpose(2, 0, 1)
    np.testing.assert_array_equal(zarr.open_array(shard.parent, mode="r")[1], planes)


@pytest.fixture(params=["disk", "s3"])
def noise_array(request, store, monkeypatch):
    """The storage of one array of six images, and a list of `((row, info), rgb)`."""
    monkeypatch.setattr("jobs.store.arrays._MIN_RANGED_SHARD_BYTES", 0)
    location = f"{request.getfixturevalue('bucket').url}/store.zarr" if request.param == "s3" else store
    with open_writer(location) as writer:
        storage = writer.store.storage
    images = np.random.default_rng(0).integers(0, 256, (6, 40, 50, 3), np.uint8)
    name, info = write_pixels(storage, [(rgb, None) for rgb in images], [b""] * len(images))
    rows = [SimpleNamespace(array=name, index=index, shape=(40, 50), mask_hash="") for index in range(6)]
    return storage, [((row, info), rgb) for row, rgb in zip(rows, images, strict=True)]


def test_few_images_are_read_without_the_other_chunks(noise_array, monkeypatch):
    storage, images = noise_array
    read = storage.read
    read_names = []
    monkeypatch.setattr(storage, "read", lambda names: read_names.extend(names) or read(names))
    items, expected = zip(images[4], images[1], images[4], strict=True)
    np.testing.assert_array_equal([rgb for rgb, _ in iter_pixels(storage, items)], expected)
    assert [name.rpartition("/")[2] for name in read_names] == ["zarr.json"]


def test_reading_few_images_reports_a_damaged_shard(noise_array):
    storage, ((item, _), *_) = noise_array
    name = f"arrays/{item[0].array}/c.0.0.0.0"
    (shard,) = storage.read([name])
    for content, problem in (
        (shard[:-9], "were written"),
        (shard[:99], "were written"),
        (shard[:-9] + bytes(9), "checksum"),
        (bytes(99) + shard[99:], "checksum"),
    ):
        storage.replace(name, content)
        with pytest.raises(DamagedArrayError, match=problem):
            next(iter_pixels(storage, [item]))


def test_planning_a_run_imports_no_image_library():
    script = "import sys, jobs.pipeline.runner; assert not {'PIL', 'cv2', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
