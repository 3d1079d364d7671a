"""Detection of masks, and reporting of unused files."""

import json
from unittest.mock import Mock

import pytest

from jobs.archive.discovery import mask_detection
from tests.jobs.archive.source_files import (
    A,
    B,
    get_ids,
    get_mask_paths,
    get_unused,
    make_lesion_mask,
    scan_locations,
    write_files,
    write_zip,
)

MASK = make_lesion_mask()
POLYGONS = json.dumps({"shapes": [{"label": "lesion", "points": [[5, 5], [40, 5], [20, 30]]}]})


@pytest.mark.parametrize("stems", [("a", "b"), (A, B)])
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("images/{}.jpg", "labels/{}.png"),
        ("images/{}.png", "annotations/{}.png"),
        ("images/{}.jpg", "seg/{}.jpg"),
        ("images/{}.bmp", "expert1/{}.bmp"),
        ("Bilder/{}.jpg", "Masken/{}.tif"),
        ("{}.jpg", "{}.png"),
        ("{}.jpg", "{}_label.png"),
        ("{}.png", "mask_{}.png"),
        ("{}.jpg", "{}.jpg-drawn.png"),
        ("{}.jpg", "{}_lesion_mask.png"),
        ("{}.jpg", "{}_json/label.png"),
        ("case_{0}/{0}.jpg", "case_{0}/mask.png"),
    ],
)
def test_masks_are_paired_and_are_not_images(tmp_path, stems, image, mask):
    write_files(tmp_path, {image.format(stem): None for stem in stems})
    write_files(tmp_path, {mask.format(stem): MASK for stem in stems})
    catalog = scan_locations(tmp_path)
    assert get_mask_paths(catalog, tmp_path) == {stem: mask.format(stem) for stem in stems}
    assert len(catalog.entries) == 2
    assert catalog.non_image_urls == {f"{tmp_path}/{mask.format(stem)}" for stem in stems}
    assert catalog.unused == {}


@pytest.mark.parametrize("mask", ["mask_a.png", "a_label.png", "a_json/label.png", "a.json"])
def test_given_mask_location_accepts_affixes_and_polygons(tmp_path, mask):
    write_files(tmp_path, {"images/a.jpg": None, f"drawn/{mask}": POLYGONS if mask == "a.json" else MASK})
    catalog = scan_locations(tmp_path / "images", masks=[tmp_path / "drawn"])
    assert get_mask_paths(catalog, tmp_path) == {"a": f"drawn/{mask}"}
    assert catalog.unused == {}


@pytest.mark.parametrize("other", ["labels/a.png", "a_label.png", "a_closeup.png", "label.png"])
def test_photograph_with_mask_like_name_is_an_image(tmp_path, other):
    catalog = scan_locations(write_files(tmp_path, ["a.jpg", other]))
    assert [entry.mask for entry in catalog.entries] == [None, None]
    assert catalog.non_image_urls == set()


def test_mixed_directory_is_classified_file_by_file(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.png": MASK, "b.jpg": None, "b.png": None, "c.png": None})
    assert scan_locations(tmp_path).non_image_urls == {f"{tmp_path}/a.png"}


def test_ordinary_source_is_not_read(tmp_path, monkeypatch):
    fetch_bytes = Mock()
    monkeypatch.setattr(mask_detection, "fetch_bytes", fetch_bytes)
    files = [
        "p1/IMG_1.jpg",
        "p2/IMG_1.jpg",
        "p1/IMG_2.png",
        "p2/IMG_2.png",
        "x.jpg",
        "x_left.jpg",
        "masks/x.png",
    ]
    assert len(scan_locations(write_files(tmp_path, files)).entries) == 6
    fetch_bytes.assert_not_called()


def test_masks_stored_as_images_do_not_make_pairing_ambiguous(tmp_path):
    write_files(tmp_path, {"images/a.jpg": None, "labels/a.png": MASK})
    stored_files = [
        (f"{tmp_path}/images/a.jpg", "", "images/a"),
        (f"{tmp_path}/labels/a.png", "", "labels/a"),
    ]
    catalog = scan_locations(tmp_path, stored_files=stored_files)
    assert get_mask_paths(catalog, tmp_path) == {"images/a": "labels/a.png"}
    assert catalog.non_image_urls == {f"{tmp_path}/labels/a.png"}


def test_class_map_precedes_instance_map_and_polygons(tmp_path):
    masks = {"SegmentationClass/a.png": MASK, "SegmentationObject/a.png": MASK, "JPEGImages/a.json": POLYGONS}
    images = {"JPEGImages/a.jpg": None, "SegmentationClassVisualization/a.jpg": None}
    catalog = scan_locations(write_files(tmp_path, {**images, **masks}))
    assert get_mask_paths(catalog, tmp_path) == {"a": "SegmentationClass/a.png"}
    assert get_unused(catalog, tmp_path).keys() == {*images, *masks} - {
        "JPEGImages/a.jpg",
        "SegmentationClass/a.png",
    }


def test_labelme_export_is_an_image_only_without_original(tmp_path):
    for stem in ("a", "b", "c"):
        write_files(tmp_path / f"{stem}_json", {"img.png": None, "label.png": MASK, "label_viz.png": None})
    catalog = scan_locations(write_files(tmp_path, ["a.jpg"]))
    assert get_mask_paths(catalog, tmp_path) == {
        "a": "a_json/label.png",
        "b_json/img": "b_json/label.png",
        "c_json/img": "c_json/label.png",
    }


def test_only_labelme_json_is_a_mask(tmp_path):
    files = {"a.jpg": None, "a.json": POLYGONS, "b.jpg": None, "b.json": '{"age": 50}'}
    for source in (write_files(tmp_path / "set", files), write_zip(tmp_path / "set.zip", files)):
        catalog = scan_locations(source)
        assert [entry.mask is not None for entry in catalog.entries] == [True, False]
        assert [url[-6:] for url in catalog.unused] == ["b.json"]


@pytest.mark.parametrize("mask", ["hair/a.png", "a_globules.png", "predictions/a.png"])
def test_mask_of_other_structure_is_reported_and_not_used(tmp_path, mask):
    catalog = scan_locations(write_files(tmp_path, {"a.jpg": None, mask: MASK}))
    assert get_mask_paths(catalog, tmp_path) == {"a": None}
    assert list(get_unused(catalog, tmp_path)) == [mask]


@pytest.mark.parametrize("directory", ["masks", "labels"])
def test_unmatched_masks_are_reported(tmp_path, directory):
    write_files(tmp_path, ["images/a-1.jpg", "images/b-1.jpg"])
    write_files(tmp_path / directory, {"a-1.png": MASK, "b_1.png": MASK})
    for catalog in (
        scan_locations(tmp_path),
        scan_locations(tmp_path / "images", masks=[tmp_path / directory]),
    ):
        assert get_ids(catalog) == ["a-1", "b-1"]
        [(path, reason)] = get_unused(catalog, tmp_path).items()
        assert path == f"{directory}/b_1.png"
        assert "matched no image" in reason


def test_unsupported_files_and_skipped_directories_are_reported(tmp_path):
    unused = ["b.gif", "more.rar", "a.xml", "a.npy", "a_superpixels.png", "coco.json"]
    unreported = ["README.md", "LICENSE.txt", "Thumbs.db", ".DS_Store"]
    write_files(
        tmp_path, {"a.jpg": None, "thumbnails/a.jpg": None, **dict.fromkeys(unused + unreported, "x")}
    )
    assert get_unused(scan_locations(tmp_path), tmp_path).keys() == {*unused, "thumbnails"}
