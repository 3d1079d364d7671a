import dataclasses
import json
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFile

import features
from jobs.archive.access.fetch import check_readable
from jobs.archive.images.loading import DecodedImage, load_image
from jobs.errors import SourceError
from jobs.settings.archive import ArchiveSettings
from tests.features.image.samples import (
    MASK,
    RGB,
    WIDTH,
    encode_image,
    encode_oriented,
    encode_png_header,
    encode_tiff,
    make_band,
)
from tests.jobs.archive.source_files import load_catalog_images, scan_locations, write_files, write_zip

LEVELS = MASK * np.uint8(255)


def load_pair(directory, image, mask=None, name="a.png", size=WIDTH):
    write_files(directory, {name: image} | ({} if mask is None else {"a_segmentation.png": mask}))
    return load_catalog_images(scan_locations(directory), size=size)["a"]


def test_format_is_detected_from_content(tmp_path):
    image = load_pair(tmp_path, encode_image(RGB), name="a.JPG")
    assert np.array_equal(image.rgb, RGB)
    assert (image.width, image.height, image.mask, image.mask_hash) == (160, 120, None, "")


def test_import_leaves_pillow_size_limit_enabled():
    assert Image.MAX_IMAGE_PIXELS is not None


def test_extract_reads_files_as_ingestion_does(tmp_path):
    image_data = encode_tiff(RGB * np.uint16(16), extratags=[(274, "H", 1, 6)])
    image = load_pair(tmp_path, image_data, ~np.rot90(MASK, -1))
    assert np.array_equal(image.rgb, RGB)
    assert np.array_equal(image.mask, MASK)
    options = {"families": "fractal", "settings": {"size": WIDTH}}
    from_files = features.extract(tmp_path / "a.png", tmp_path / "a_segmentation.png", **options)
    np.testing.assert_equal(from_files, features.extract(RGB, MASK, **options))


@pytest.mark.parametrize(
    ("image", "mask", "message", "is_content_rejected"),
    [
        (b"", None, "a.png: the file is empty", False),
        (encode_image(RGB, "JPEG")[:-200], None, "a.png: it is truncated", False),
        (RGB, encode_png_header(40000, 30000), "a_segmentation.png: 40000 x 30000", False),
        (RGB, b"", "a_segmentation.png: the file is empty", False),
        (RGB, LEVELS * 0, "a_segmentation.png: the mask is empty", True),
        (RGB, LEVELS.T, "a_segmentation.png: the mask is 120 x 160", True),
        (RGB, make_band(MASK, 3), "a_segmentation.png: the mask with values 0, 1 is ambiguous", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_fails_alone_without_retry(tmp_path, image, mask, message, is_content_rejected):
    write_files(tmp_path, ["0.jpg", "z.jpg"])
    failure = load_pair(tmp_path, image, mask)
    assert message in failure.reason
    assert (failure.retry, failure.is_content_rejected) == (False, is_content_rejected)
    results = load_catalog_images(scan_locations(tmp_path)).values()
    assert [isinstance(result, DecodedImage) for result in results] == [True, False, True]


def make_opencv_memory_error():
    error = cv2.error("Insufficient memory")
    error.code = cv2.Error.StsNoMem
    return error


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("PIL.ImageFile.ImageFile.load", MemoryError()),
        ("PIL.ImageFile.ImageFile.load", ImageFile._get_oserror(-9, encoder=False)),
        ("PIL.Image.Image.resize", MemoryError()),
        ("jobs.archive.images.loading.fetch_bytes", MemoryError()),
        ("cv2.resize", make_opencv_memory_error()),
    ],
)
def test_out_of_memory_is_reported_and_retried(tmp_path, monkeypatch, target, error):
    catalog = scan_locations(write_files(tmp_path, {"a.png": RGB, "a_mask.png": MASK}))

    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr(target, raise_error)
    failure = load_catalog_images(catalog)["a"]
    assert "a.png: out of memory" in failure.reason
    assert (failure.retry, failure.is_content_rejected) == (True, False)


def test_masks_of_equal_size_must_agree(tmp_path):
    write_files(tmp_path, {"a_mask.bmp": MASK})
    assert np.array_equal(load_pair(tmp_path, RGB, LEVELS).mask, MASK)
    file_version = scan_locations(tmp_path).entries[0].mask.file_version
    reason = load_pair(tmp_path, RGB, MASK[::-1]).reason
    assert "a_mask.bmp and" in reason
    assert "a_segmentation.png are different masks" in reason
    assert scan_locations(tmp_path).entries[0].mask.file_version != file_version


@pytest.mark.parametrize("other_mask", [MASK[::-2, ::2], b"damaged"], ids=["smaller", "unreadable"])
def test_mask_with_image_size_is_preferred(tmp_path, other_mask):
    write_files(tmp_path, {"a_mask.bmp": other_mask})
    assert np.array_equal(load_pair(tmp_path, RGB, LEVELS).mask, MASK)


def test_hashes_depend_on_pixels_only(tmp_path):
    first = load_pair(tmp_path / "1", encode_oriented(RGB, "PNG", 1), MASK)
    second = load_pair(tmp_path / "2", RGB, 255 - LEVELS, name="a.bmp")
    third = load_pair(tmp_path / "3", RGB[::-1], MASK[::-1])
    assert first.content_hash == second.content_hash != third.content_hash
    assert first.mask_hash == second.mask_hash != third.mask_hash


def test_file_changed_or_deleted_after_listing_is_retried(tmp_path):
    data = encode_image(RGB, "BMP")
    catalog = scan_locations(write_files(tmp_path, {"copying.bmp": data[:100], "deleted.bmp": data}))
    assert check_readable(catalog.entries[1].image, ArchiveSettings()) is None
    write_files(tmp_path, {"copying.bmp": data[:200]})
    (tmp_path / "deleted.bmp").unlink()
    copying, deleted = load_catalog_images(catalog).values()
    assert (copying.retry, deleted.retry) == (True, True)
    assert "still being written" in copying.reason
    assert deleted.reason == check_readable(catalog.entries[1].image, ArchiveSettings())


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_damaged_zip_member_fails_alone(tmp_path, method):
    path = write_zip(tmp_path / "z.zip", {"a.bmp": RGB, "b.bmp": RGB}, method)
    data = bytearray(path.read_bytes())
    data[900] ^= 0xFF
    path.write_bytes(data)
    damaged, intact = load_catalog_images(scan_locations(path), size=WIDTH).values()
    assert "z.zip!/a.bmp: the zip is damaged" in damaged.reason
    assert np.array_equal(intact.rgb, RGB)


def test_oversized_file_is_not_fetched(tmp_path):
    catalog = scan_locations(write_zip(tmp_path / "z.zip", {"a.bmp": bytes(2 << 20)}))
    (tmp_path / "z.zip").unlink()
    assert "too large" in load_catalog_images(catalog, ArchiveSettings(max_megapixels=0.01))["a"].reason


def test_load_image_matches_batch_loading(tmp_path):
    expected = load_pair(tmp_path, RGB, MASK, size=32)
    image = load_image(tmp_path / "a.png", tmp_path / "a_segmentation.png", 32, ArchiveSettings())
    assert image.rgb.shape == (24, 32, 3)
    np.testing.assert_equal(dataclasses.asdict(image), dataclasses.asdict(expected))


def test_load_image_accepts_labelme_mask(tmp_path):
    shape = {"label": "lesion", "shape_type": "rectangle", "points": [[10, 10], [49, 39]]}
    write_files(tmp_path, {"a.png": RGB, "a.json": json.dumps({"shapes": [shape]})})
    assert load_image(tmp_path / "a.png", tmp_path / "a.json", WIDTH, ArchiveSettings()).mask.sum() == 40 * 30


@pytest.mark.parametrize(("name", "message"), [("missing.png", "does not exist"), ("", "not one image")])
def test_load_image_requires_one_existing_file(tmp_path, name, message):
    with pytest.raises(SourceError, match=message):
        load_image(tmp_path / name, None, 32, ArchiveSettings())
