import shutil

import pytest

from tests.jobs.archive.source_files import (
    A,
    B,
    build_content,
    get_ids,
    get_mask_paths,
    get_melanoma_labels,
    get_stored_state,
    load_catalog_images,
    make_lesion_image,
    make_lesion_mask,
    scan_locations,
    write_files,
    write_zip,
)

MASK = make_lesion_mask()


def get_ids_by_path(catalog, root):
    return {entry.image.url.removeprefix(f"{root}/"): entry.id for entry in catalog.entries}


def test_reused_names_get_path_ids(tmp_path):
    same_size = dict.fromkeys(["p1/IMG_1.bmp", "p2/visit/IMG_1.bmp", "p2/IMG_2.bmp"], make_lesion_image())
    assert get_ids(scan_locations(write_files(tmp_path, same_size))) == [
        "IMG_2",
        "p1/IMG_1",
        "p2/visit/IMG_1",
    ]


def test_reused_names_in_separate_sources_get_path_ids(tmp_path):
    write_files(tmp_path, ["a/images/IMG_1.jpg", "b/images/IMG_1.jpg", "c/IMG_2.jpg", "d/IMG_2.jpg"])
    sources = [tmp_path / name for name in ("a/images", "b/images", "c", "d")]
    assert get_ids(scan_locations(*sources)) == ["a/images/IMG_1", "b/images/IMG_1", "c/IMG_2", "d/IMG_2"]


def test_different_images_of_equal_name_and_size_get_separate_ids(tmp_path):
    write_files(tmp_path, {"a/IMG_1.bmp": make_lesion_image(1), "b/IMG_1.bmp": make_lesion_image(2)})
    assert get_ids(scan_locations(tmp_path / "a", tmp_path / "b")) == ["a/IMG_1", "b/IMG_1"]
    assert get_ids(scan_locations(tmp_path / "b", **get_stored_state(scan_locations(tmp_path / "a")))) == [
        "b/IMG_1"
    ]


def test_stored_id_is_stable_when_name_is_reused(tmp_path):
    first = scan_locations(write_files(tmp_path, ["monday/IMG_1.jpg"]))
    second = scan_locations(write_files(tmp_path, ["friday/IMG_1.jpg"]), **get_stored_state(first))
    assert get_ids_by_path(second, tmp_path) == {
        "monday/IMG_1.jpg": "IMG_1",
        "friday/IMG_1.jpg": "friday/IMG_1",
    }
    shutil.rmtree(tmp_path / "monday")
    assert get_ids(scan_locations(tmp_path, **get_stored_state(second))) == ["friday/IMG_1"]


def test_new_file_does_not_inherit_id_of_deleted_file(tmp_path):
    first = scan_locations(write_files(tmp_path, ["monday/IMG_1.jpg"]))
    shutil.rmtree(tmp_path / "monday")
    assert get_ids(
        scan_locations(write_files(tmp_path, ["friday/IMG_1.jpg"]), **get_stored_state(first))
    ) == ["friday/IMG_1"]


def test_moved_directory_keeps_ids(tmp_path):
    files = dict.fromkeys(["p1/IMG_1.bmp", "p2/IMG_1.bmp", "x.bmp"], make_lesion_image())
    first = scan_locations(write_files(tmp_path / "old", files))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert get_ids_by_path(scan_locations(moved, **get_stored_state(first)), moved) == get_ids_by_path(
        first, tmp_path / "old"
    )


def test_directory_and_zip_have_equal_ids(tmp_path):
    files = {
        name: build_content(name, None) for name in ("p1/IMG_1.jpg", "p2/IMG_1.jpg", "x.jpg", f"{A}.jpg")
    }
    directory = write_files(tmp_path / "set", files)
    archive = write_zip(tmp_path / "set.zip", {f"set/{name}": data for name, data in files.items()})
    assert get_ids(scan_locations(directory, archive)) == sorted(2 * [A, "p1/IMG_1", "p2/IMG_1", "x"])
    assert len(set(get_ids(scan_locations(tmp_path)))) == 4
    assert get_ids(scan_locations(archive, **get_stored_state(scan_locations(directory)))) == get_ids(
        scan_locations(directory)
    )


def test_isic_id_is_independent_of_directory(tmp_path):
    assert get_ids(scan_locations(write_files(tmp_path, [f"2017/{A}.jpg", f"2018/{A}.png"]))) == [A, A]


def test_downsampled_copy_matches_labels_and_masks_of_either_name(tmp_path):
    table = f"image,MEL,NV\n{A}_downsampled,1,0\n{B},0,1\n"
    images = dict.fromkeys([f"{A}_downsampled.jpg", f"{B}_downsampled.jpg"])
    catalog = scan_locations(
        write_files(tmp_path, {**images, f"{A}_segmentation.png": MASK, "truth.csv": table})
    )
    assert get_melanoma_labels(catalog) == {f"{A}_downsampled": True, f"{B}_downsampled": False}
    assert get_mask_paths(catalog, tmp_path)[f"{A}_downsampled"] == f"{A}_segmentation.png"


def test_downsampled_copy_and_original_are_one_row(tmp_path):
    small = scan_locations(
        write_files(
            tmp_path, {f"2019/{A}_downsampled.jpg": None, "t.csv": f"image,MEL,NV\n{A}_downsampled,1,0"}
        )
    )
    both = scan_locations(write_files(tmp_path, [f"2017/{A}.jpg"]))
    assert get_ids_by_path(both, tmp_path) == {f"2017/{A}.jpg": A}
    assert list(both.left_out) == [f"{A}_downsampled"]
    assert get_melanoma_labels(both) == {A: True}
    assert get_ids(scan_locations(tmp_path, **get_stored_state(small))) == [f"{A}_downsampled"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/IMG_1.jpg", "masks/{}/IMG_1.png"),
        ("{}/images/IMG_1.jpg", "{}/masks/IMG_1.png"),
        ("{}/IMG_1.jpg", "{}/IMG_1_mask.png"),
        ("{}_images/IMG_1.jpg", "{}_masks/img_1.PNG"),
    ],
)
def test_masks_match_reused_names_by_directory(tmp_path, image, mask):
    write_files(tmp_path, {image.format(patient): None for patient in ("p1", "p2", "p3")})
    write_files(tmp_path, {mask.format(patient): MASK for patient in ("p1", "p2", "p4")})
    mask_paths = list(get_mask_paths(scan_locations(tmp_path), tmp_path).values())
    assert mask_paths == [mask.format("p1"), mask.format("p2"), None]


def test_ambiguous_mask_fails_both_images(tmp_path):
    write_files(tmp_path, {"p1/IMG_1.jpg": None, "p2/IMG_1.jpg": None, "masks/IMG_1.png": MASK})
    for failure in load_catalog_images(scan_locations(tmp_path)).values():
        assert "masks/IMG_1.png matches both p1/IMG_1 and p2/IMG_1" in failure.reason


def test_mask_of_absent_image_does_not_match_same_name_elsewhere(tmp_path):
    write_files(tmp_path, {"p1/IMG_1.jpg": None, "p2/IMG_2.jpg": None, "masks/p2/IMG_1.png": MASK})
    assert get_mask_paths(scan_locations(tmp_path), tmp_path) == {"IMG_1": None, "IMG_2": None}


def test_last_mask_location_takes_precedence(tmp_path):
    write_files(tmp_path, {"arm_lesion.jpg": None, "anna/arm_lesion.png": MASK, "ben/arm_lesion.png": MASK})
    catalog = scan_locations(tmp_path, masks=[tmp_path / "ben", tmp_path / "anna"])
    assert get_mask_paths(catalog, tmp_path) == {"arm_lesion": "anna/arm_lesion.png"}


def test_given_masks_may_be_in_image_directory(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.png": MASK, "b.jpg": None})
    assert get_mask_paths(scan_locations(tmp_path / "*.jpg", masks=[tmp_path]), tmp_path) == {
        "a": "a.png",
        "b": None,
    }


def test_labels_match_stored_images_of_unlisted_source(tmp_path):
    stored = get_stored_state(
        scan_locations(write_files(tmp_path / "source", ["p1/IMG_1.jpg", "p2/IMG_1.jpg", f"{A}.jpg"]))
    )
    write_files(tmp_path, {"late.csv": f"file,label\np2/IMG_1.jpg,1\n{A},0\n"})
    catalog = scan_locations(labels=[tmp_path / "late.csv"], **stored)
    assert catalog.entries == []
    assert get_melanoma_labels(catalog) == {"p2/IMG_1": True, A: False}
