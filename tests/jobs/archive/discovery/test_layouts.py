import os
import zipfile

import numpy as np
import pytest

from jobs.io.output_directory import make_output_directory
from jobs.io.urls import sanitize_location
from jobs.settings.archive import ArchiveSettings
from tests.jobs.archive.source_files import (
    WIDTH,
    A,
    B,
    C,
    D,
    E,
    get_ids,
    get_mask_paths,
    get_melanoma_labels,
    load_catalog_images,
    make_lesion_mask,
    scan_locations,
    write_files,
    write_zip,
)

MASK = make_lesion_mask()


@pytest.fixture(params=["directory", "zip"])
def create_source(request, tmp_path):
    """Return a function that writes files as a directory or a zip, and returns its location."""
    if request.param == "zip":
        return lambda name, files: write_zip(tmp_path / f"{name}.zip", files)
    return lambda name, files: write_files(tmp_path / name, files)


def test_isic_download_layout(create_source):
    table = (
        "isic_id,attribution,copyright_license,diagnosis_1,image_type,image_manipulation\n"
        f"{A},Vienna,CC-0,Benign,dermoscopic,\n"
        f"{C},Vienna,CC-0,Benign,clinical: close-up,\n"
        f"{D},Vienna,CC-0,Benign,dermoscopic,synthetic\n"
        f"{E},Vienna,CC-0,Benign,dermoscopic,\n"
    )
    images = dict.fromkeys([f"{A}.jpg", f"{B}.png", f"{C}.jpg", f"{D}.tif", ".isic-partial.x.jpg"])
    source = create_source(
        "isic", {**images, "metadata.csv": table, "attribution.txt": "V", "licenses/CC-0.txt": "L"}
    )
    catalog = scan_locations(source)
    assert get_ids(catalog) == [A, B]
    assert get_melanoma_labels(catalog)[A] is False
    assert B not in catalog.annotations
    assert catalog.left_out == {C: "not dermoscopic (clinical: close-up)", D: "synthetic"}
    assert catalog.unmatched_rows == 1
    assert catalog.annotations[A].centre == "Vienna"
    assert catalog.annotations[A].metadata["copyright_license"] == "CC-0"
    assert get_ids(
        scan_locations(source, archive_settings=ArchiveSettings(dermoscopic_only=False, keep_synthetic=True))
    ) == [
        A,
        B,
        C,
        D,
    ]


@pytest.mark.parametrize("suffix", ["_Segmentation", "_segmentation", "", "_mask"])
def test_challenge_masks_match_images(create_source, suffix):
    images = create_source("data", [f"Data/{A}.jpg", f"Data/{A}_superpixels.png", f"Data/{B}.jpg"])
    masks = create_source("truth", {f"T/{A}{suffix}.png": MASK, f"T/{B}_attribute_globules.png": MASK})
    images = load_catalog_images(scan_locations(images, masks=[masks]))
    assert list(images) == [A, B]
    assert np.array_equal(images[A].mask, MASK)
    assert images[B].mask is None


def test_directory_of_challenge_zips_is_one_source(tmp_path):
    write_zip(tmp_path / "ISIC2018_Task3_Training_Input.zip", [f"Input/{A}.jpg"])
    write_zip(tmp_path / "ISIC2018_Task1_Training_GroundTruth.zip", {f"G/{A}_segmentation.png": MASK})
    write_zip(tmp_path / "ISIC2018_Task3_Training_GroundTruth.zip", {"G/G.csv": f"image,MEL,NV\n{A},1.0,0.0"})
    for catalog in (
        scan_locations(tmp_path),
        scan_locations(*tmp_path.iterdir()),
        scan_locations(tmp_path / "*.zip"),
    ):
        assert get_melanoma_labels(catalog) == {A: True}
        assert np.array_equal(load_catalog_images(catalog)[A].mask, MASK)
        assert not catalog.unreachable


def test_ham10000_layout(create_source):
    table = f"lesion_id,image_id,dx\nHAM_0000001,{A},mel\nHAM_0000001,{B},mel\n"
    files = {f"HAM10000_images_part_1/{A}.jpg": None, f"HAM10000_images_part_2/{B}.jpg": None}
    files[f"HAM10000_segmentations_lesion_tschandl/{A}_segmentation.png"] = MASK
    catalog = scan_locations(
        create_source("ham", {**files, "HAM10000_metadata.csv": table, "hmnist_8_8_L.csv": "p0,label\n7,2"})
    )
    assert [(entry.id, bool(entry.mask)) for entry in catalog.entries] == [(A, True), (B, False)]
    assert catalog.annotations[A].lesions == catalog.annotations[B].lesions == ("HAM_0000001",)


def test_ham10000_table_needs_no_extension(create_source):
    table = f"lesion_id,image_id,dx\nHAM_0000001,{A},mel\n"
    assert get_melanoma_labels(
        scan_locations(create_source("ham", {f"{A}.jpg": None, "HAM10000_metadata": table}))
    ) == {A: True}


@pytest.mark.parametrize("other_name", ["IMD003_lesion.png", "IMD003.jpg", "AlbumArt.bmp"])
def test_ph2_layout_selects_mask_of_matching_size(create_source, other_name):
    case = "PH2 Dataset images/IMD003"
    files = {
        f"{case}/IMD003_Dermoscopic_Image/IMD003.bmp": None,
        f"{case}/IMD003_lesion/IMD003_lesion.bmp": MASK,
        f"{case}/IMD003_lesion/{other_name}": ~make_lesion_mask(32, 24),
        f"{case}/IMD003_roi/IMD003_R1_Label4.bmp": MASK,
    }
    source = create_source("PH2", files)
    for catalog in (scan_locations(source), scan_locations(source, masks=[source])):
        assert get_ids(catalog) == ["IMD003"]
        assert np.array_equal(load_catalog_images(catalog)["IMD003"].mask, MASK)


@pytest.mark.parametrize("directory", ["lesion_segmentation", "images_and_masks", "with masks/images"])
def test_directory_that_only_mentions_masks_holds_images(tmp_path, directory):
    assert get_ids(scan_locations(write_files(tmp_path, [f"{directory}/a.jpg"]))) == ["a"]


def test_nested_zip_is_reported(tmp_path):
    inner = write_zip(tmp_path / "inner.zip", ["b.jpg"]).read_bytes()
    catalog = scan_locations(write_zip(tmp_path / "outer.zip", {"a.jpg": None, "inner.zip": inner}))
    assert "unpack the outer one" in catalog.unreachable[f"{tmp_path}/outer.zip!/inner.zip"]


def test_system_files_and_thumbnails_are_not_images(create_source):
    non_images = [
        "__MACOSX/._a.jpg",
        "._a.jpg",
        ".cache/b.jpg",
        "thumbnails/a.jpg",
        "a_thumbnail.jpg",
        "@eaDir/c.jpg",
    ]
    files = {
        **dict.fromkeys(["a.jpg", "arm_lesion.jpg", *non_images]),
        "d.jpg.part": "x",
        "Thumbs.db": "x",
        "e.NEF": "x",
    }
    catalog = scan_locations(create_source("source", files))
    assert get_ids(catalog) == ["a", "arm_lesion"]
    assert list(catalog.left_out) == ["e"]


def test_file_names_may_use_any_script(create_source):
    names = ["a b.JPG", "родинка.Png", "黑色素瘤.TIFF", "v1.2.webp", "50% [x] #1.jpeg"]
    images = load_catalog_images(scan_locations(create_source("source", names)))
    assert {image_id: image.width for image_id, image in images.items()} == {
        n.rpartition(".")[0]: WIDTH for n in names
    }


def test_undeclared_utf8_zip_names_are_decoded(tmp_path):
    path = write_zip(tmp_path / "mac.zip", ["XXn.jpg"])
    path.write_bytes(path.read_bytes().replace(b"XXn.jpg", "én.jpg".encode()))
    assert load_catalog_images(scan_locations(path))["én"].width == WIDTH


def test_non_utf8_path_is_left_out(tmp_path):
    write_files(tmp_path, {"a.jpg": None, os.fsdecode(b"caf\xe9.jpg"): "x"})
    catalog = scan_locations(tmp_path)
    assert get_ids(catalog) == ["a"]
    assert "rename" in "".join(catalog.left_out.values())


def test_files_globs_and_overlapping_sources_list_each_image_once(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, ["x/a.jpg", "x/b.png", "x/deep/c.jpg", "y [1]/d.jpg"]))
    assert get_ids(scan_locations("x/a.jpg")) == ["a"]
    assert get_ids(scan_locations("x/*.jpg")) == ["a"]
    assert get_ids(scan_locations("x/**/*.jpg")) == ["a", "c"]
    assert get_ids(scan_locations("x*")) == ["a", "b", "c"]
    assert get_ids(scan_locations("y [1]")) == get_ids(scan_locations("y [1]/d.jpg")) == ["d"]
    assert get_ids(scan_locations(f"file://{tmp_path}/x/", "x/deep", "x/a.jpg")) == ["a", "b", "c"]
    assert (
        scan_locations("x/a.jpg").entries
        == scan_locations("x/*.jpg").entries
        == scan_locations("x").entries[:1]
    )
    assert sanitize_location("x/") == str(tmp_path / "x")


def test_zip_subdirectory_is_a_source(tmp_path):
    path = write_zip(tmp_path / "all.zip", ["train/a.jpg", "test/b.jpg"], zipfile.ZIP_STORED)
    for location in (
        f"{path}!/test",
        f"{path}!/*/b.*",
        f"zip://test::{path}",
        f"zip://**/b.jpg::file://{path}",
    ):
        assert list(load_catalog_images(scan_locations(location))) == ["b"]


def test_symlinks_are_followed_without_cycles(tmp_path):
    write_files(tmp_path, ["source/a.jpg", "elsewhere/b.jpg"])
    (tmp_path / "source/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "source/loop").symlink_to(tmp_path / "source")
    assert get_ids(scan_locations(tmp_path / "source")) == ["a", "b"]


def test_outputs_inside_source_are_skipped(tmp_path):
    write_files(tmp_path, ["a.jpg"])
    write_files(
        make_output_directory(tmp_path / "out"), {"a_segmentation.png": MASK, "figures/roc.png": None}
    )
    write_files(tmp_path / "store", {"zarr.json": "{}", "b.jpg": None})
    make_output_directory(tmp_path)
    for source in (tmp_path, tmp_path / "**", tmp_path / "**/*.*g"):
        assert get_mask_paths(scan_locations(source), tmp_path) == {"a": None}
    assert get_mask_paths(scan_locations(tmp_path, masks=[tmp_path / "out"]), tmp_path) == {
        "a": "out/a_segmentation.png"
    }


def test_unavailable_locations_are_reported(tmp_path):
    write_files(
        tmp_path, {"source/a.jpg": None, "source/half.zip": b"PK\x03\x04" * 50, "source/none.zip": b""}
    )
    (tmp_path / "source/disk").symlink_to(tmp_path / "unmounted")
    (tmp_path / "empty").mkdir()
    others = [tmp_path / name for name in ("missing", "empty", "*.tif")]
    catalog = scan_locations(
        tmp_path / "source", *others, masks=[tmp_path / "masks"], labels=[tmp_path / "gone.csv"]
    )
    assert get_ids(catalog) == ["a"]
    reasons = {
        url.removeprefix(f"{tmp_path}/"): reason.split(";")[0] for url, reason in catalog.unreachable.items()
    }
    assert reasons == {
        **dict.fromkeys(["missing", "masks", "gone.csv", "source/disk"], "it does not exist"),
        **dict.fromkeys(["source/half.zip", "source/none.zip"], "it is not a complete zip"),
        "empty": "it holds no image in a supported format",
        "*.tif": "nothing matches this pattern",
    }


def test_unreadable_subdirectory_is_reported(tmp_path, monkeypatch):
    write_files(tmp_path, ["a.jpg", "locked/b.jpg"])
    scandir = os.scandir

    def deny_access(path):  # File permissions do not apply to the root user.
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_access)
    catalog = scan_locations(tmp_path)
    assert get_ids(catalog) == ["a"]
    assert "permission denied" in catalog.unreachable[str(tmp_path / "locked")]


@pytest.mark.real_data
def test_real_isic_2017_has_all_masks_and_labels(real_data):
    catalog = scan_locations(real_data / "isic2017-small")
    assert sum(entry.mask is not None for entry in catalog.entries) == len(catalog.annotations) == 2150
    assert sum(get_melanoma_labels(catalog).values()) == 404
