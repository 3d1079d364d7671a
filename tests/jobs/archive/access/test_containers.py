"""Tar files, WebDataset shards and HDF5 files as sources."""

import io
import json
import tarfile

import numpy as np
import pytest

from jobs.archive.access import tars
from tests.jobs.archive.source_files import (
    A,
    B,
    build_content,
    get_ids,
    get_melanoma_labels,
    get_unused,
    load_catalog_images,
    make_lesion_mask,
    scan_locations,
    write_files,
)

h5py = pytest.importorskip("h5py")
LONG_DIRECTORY = "é" * 120
FILES = {
    f"{LONG_DIRECTORY}/{A}.jpg": None,
    f"{LONG_DIRECTORY}/{A}_segmentation.png": make_lesion_mask(),
    f"{B}.png": None,
    "labels.csv": f"image_id,dx\n{A},mel\n{B},nv\n",
}


def write_tar(path, files):
    compression = {".gz": "gz", ".tgz": "gz", ".xz": "xz", ".bz2": "bz2"}.get(path.suffix, "")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}") as tar:
        for name, value in files.items():
            data = build_content(name, value)
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return path


def get_hashes(catalog):
    return {
        name: (image.content_hash, image.mask_hash) for name, image in load_catalog_images(catalog).items()
    }


@pytest.mark.parametrize("name", ["set.tar", "set.tar.gz", "set.tgz", "set.tar.bz2", "set.tar.xz"])
def test_tar_equals_unpacked_directory(tmp_path, name):
    expected = get_hashes(scan_locations(write_files(tmp_path / "unpacked", FILES)))
    path = write_tar(tmp_path / "packed" / name, FILES)
    for source in (path, path.parent):
        catalog = scan_locations(source)
        assert get_hashes(catalog) == expected
        assert get_melanoma_labels(catalog) == {A: True, B: False}
        assert catalog.unused == catalog.unreachable == {}


def test_containers_are_read_from_s3(tmp_path, bucket):
    write_tar(tmp_path / "packed" / "set.tar", FILES)
    with h5py.File(tmp_path / "packed" / "images.hdf5", "w") as file:
        file["other"] = np.void(build_content("other.jpg", None))
    expected = get_hashes(scan_locations(tmp_path / "packed"))
    assert len(expected) == 3
    assert get_hashes(scan_locations(bucket.put_directory(tmp_path / "packed", "packed"))) == expected


@pytest.mark.parametrize("cut_offset", [0, 700])
def test_truncated_tar_is_unavailable(tmp_path, cut_offset):
    path = write_tar(tmp_path / "set.tar", FILES)
    with tarfile.open(path) as tar:
        length = tar.getmembers()[2].offset + cut_offset
    path.write_bytes(path.read_bytes()[:length])
    catalog = scan_locations(tmp_path)
    assert catalog.entries == []
    assert "not a complete tar" in catalog.unreachable[str(path)]


def test_tar_that_changes_after_listing_fails_for_retry(tmp_path):
    path = write_tar(tmp_path / "set.tar", {"a.jpg": None})
    catalog = scan_locations(path)
    write_tar(path, {"b.png": None, "a.jpg": None})
    failure = load_catalog_images(catalog)["a"]
    assert failure.retry
    assert "has changed" in failure.reason


def test_unreadable_containers_in_directory_are_only_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(tars, "MAX_DECOMPRESSED_BYTES", 100)
    write_files(tmp_path, {"a.jpg": None, "model.pth.tar": "weights" * 200})
    write_tar(tmp_path / "large.tar.gz", FILES)
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["dense/kernel"] = np.ones((100, 3))
    catalog = scan_locations(tmp_path)
    assert (get_ids(catalog), catalog.unreachable) == (["a"], {})
    assert get_unused(catalog, tmp_path).keys() == {"model.pth.tar", "large.tar.gz", "model.h5"}
    assert "decompress it" in next(iter(scan_locations(tmp_path / "large.tar.gz").unreachable.values()))


def test_webdataset_sidecars_give_labels_and_masks(tmp_path):
    for shard, diagnosis in enumerate(["melanoma", "nevus"]):
        metadata = {"isic_id": A, "clinical": {"diagnosis": diagnosis, "patient_id": 7}, "note": 'a,"b"'}
        files = {
            "0001.jpg": build_content(f"{shard}.jpg", None),
            "0001.json": json.dumps(metadata),
            "0001.cls": str(shard),
            "0001.mask.png": make_lesion_mask(),
        }
        write_tar(tmp_path / f"shard-{shard}.tar", files)
    catalog = scan_locations(tmp_path / "shard-*.tar")
    assert get_melanoma_labels(catalog) == {"shard-0/0001": True, "shard-1/0001": False}
    assert all(entry.mask for entry in catalog.entries)
    assert all(annotation.patients for annotation in catalog.annotations.values())
    assert catalog.annotations["shard-0/0001"].metadata["note"] == 'a,"b"'
    by_class_index = scan_locations(tmp_path, columns={"label": "cls", "positive": "0"})
    assert get_melanoma_labels(by_class_index) == get_melanoma_labels(catalog)


def test_hdf5_datasets_equal_their_files(tmp_path):
    data = build_content("lesion.jpg", None)
    samples = np.frombuffer(data, np.uint8)
    with h5py.File(tmp_path / "train-image.hdf5", "w") as file:
        file[A] = np.bytes_(data)
        file["opaque"] = np.void(data)
        file["group/array.jpg"] = samples
        file.create_dataset("compressed", data=samples, compression="gzip")
        file.create_dataset("ragged", (1,), h5py.vlen_dtype(np.uint8))[0] = samples
    expected = get_hashes(scan_locations(write_files(tmp_path / "plain", {"lesion.jpg": data})))["lesion"]
    names = [A, "opaque", "array", "compressed", "ragged"]
    assert get_hashes(scan_locations(tmp_path / "train-image.hdf5")) == dict.fromkeys(names, expected)
