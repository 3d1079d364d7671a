import numpy as np
import pytest
from PIL import ExifTags, Image

from jobs.errors import UserError
from jobs.io.output_directory import make_output_directory
from jobs.io.overwrite import OutputGuard
from jobs.segment import segment
from jobs.workflows.segmentation import get_mask_filename, write_mask
from tests.features.drawn_lesions import compute_jaccard, draw_lesion


def save_lesion(path, shape=(120, 160), center=(0.4, 0.6), **options):
    rgb, mask = draw_lesion(shape, center, radius=0.22)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, **options)
    return mask


def assert_mask_matches(path, expected_mask):
    with Image.open(path) as mask:
        values = np.asarray(mask)
    assert set(np.unique(values)) == {0, 255}
    assert compute_jaccard(values > 0, expected_mask) > 0.85


@pytest.mark.parametrize("segmenter", ["unet", "dbscan"])
def test_mask_has_image_resolution(tmp_path, segmenter):
    shapes = {"small": (120, 160), "tall": (1100, 801)}
    masks = {name: save_lesion(tmp_path / "in" / f"{name}.jpg", shape) for name, shape in shapes.items()}
    result = segment(tmp_path / "in", out=tmp_path / "out", overrides={"segmenter": segmenter})
    assert result["segmented"] == 2
    assert result["failed"] == []
    for name, mask in masks.items():
        assert_mask_matches(tmp_path / "out" / f"{name}_segmentation.png", mask)


def test_mask_keeps_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    expected_mask = save_lesion(tmp_path / "a.jpg", exif=exif)
    segment(tmp_path / "a.jpg", out=tmp_path / "out")
    assert_mask_matches(tmp_path / "out" / "a_segmentation.png", expected_mask)
    with Image.open(tmp_path / "out" / "a_segmentation.png") as mask:
        assert mask.getexif()[ExifTags.Base.Orientation] == 6


def test_equal_filenames_keep_directories_across_reruns(tmp_path):
    first_mask = save_lesion(tmp_path / "one" / "a.png")
    second_mask = save_lesion(tmp_path / "two" / "a.png", center=(0.6, 0.35))
    for _ in range(2):
        result = segment(tmp_path, out=tmp_path / "out")
        assert result["images"] == result["segmented"] == 2
    assert_mask_matches(tmp_path / "out" / "one" / "a_segmentation.png", first_mask)
    assert_mask_matches(tmp_path / "out" / "two" / "a_segmentation.png", second_mask)


def test_user_mask_requires_overwrite(tmp_path):
    mask_path = tmp_path / "a_segmentation.png"
    Image.fromarray(save_lesion(tmp_path / "a.jpg")).save(mask_path)
    original = mask_path.read_bytes()
    with pytest.raises(UserError, match="--overwrite") as raised:
        segment(tmp_path, out=tmp_path)
    assert [failure["id"] for failure in raised.value.result["failed"]] == ["a"]
    assert mask_path.read_bytes() == original
    assert segment(tmp_path, out=tmp_path, overwrite=True)["segmented"] == 1
    assert mask_path.read_bytes() != original


def test_mask_paths_are_distinct_and_inside_output_directory(tmp_path):
    image_ids = ["a", "b/a", "../a", "/a", "b/../../a", "b//a", "..\\a", "C:a", "file:///a", "..", "./a"]
    directory = make_output_directory(tmp_path / "nested" / "out")
    for image_id in image_ids:
        assert write_mask(OutputGuard("segment"), directory, image_id, b"mask") is None
    assert set(tmp_path.rglob("*.png")) == {directory / get_mask_filename(image_id) for image_id in image_ids}
    assert len(list(directory.rglob("*.png"))) == len(image_ids)


@pytest.mark.parametrize(("image_id", "reason"), [("link/a", "symbolic link"), ("x" * 250, "255 bytes")])
def test_unusable_mask_path_fails_one_image(tmp_path, image_id, reason):
    directory = make_output_directory(tmp_path / "out")
    (directory / "link").symlink_to(tmp_path)
    assert reason in write_mask(OutputGuard("segment"), directory, image_id, b"mask")
    assert not list(tmp_path.glob("*.png"))


def test_invalid_images_fail_only_strict_run(tmp_path):
    save_lesion(tmp_path / "in" / "good.jpg")
    Image.new("RGB", (90, 60)).save(tmp_path / "in" / "black.png")
    (tmp_path / "in" / "broken.jpg").write_bytes(b"not an image")
    result = segment(tmp_path / "in", out=tmp_path / "out")
    assert [failure["id"] for failure in result["failed"]] == ["black", "broken"]
    assert [path.name for path in (tmp_path / "out").glob("*.png")] == ["good_segmentation.png"]
    with pytest.raises(UserError, match="--strict"):
        segment(tmp_path / "in", out=tmp_path / "out", strict=True)


def test_workers_write_identical_masks(tmp_path, scheduler):
    for index in range(3):
        save_lesion(tmp_path / "in" / f"{index}.jpg", center=(0.4 + index / 10, 0.5))
    segment(tmp_path / "in", out=tmp_path / "local")
    assert segment(tmp_path / "in", out=tmp_path / "remote", cluster=scheduler)["segmented"] == 3
    for path in (tmp_path / "local").glob("*.png"):
        assert path.read_bytes() == (tmp_path / "remote" / path.name).read_bytes()
