import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from pydantic import ValidationError

from features.color import Settings
from features.color.derive_palette import derive_palette, print_palette
from features.color.palette import DERMOSCOPIC_COLORS, load_default_palette
from features.families import build_recipe
from features.lesion import Lesion
from features.settings import FeatureSettings
from tests.features.samples import SKIN_RGB, compute_named_values, make_disk_mask, select_by_prefix


@pytest.fixture
def directory_arguments(tmp_path):
    """The IMAGES and MASKS arguments for three lesions of one color each."""
    image_directory = tmp_path / "images"
    mask_directory = tmp_path / "masks"
    image_directory.mkdir()
    mask_directory.mkdir()
    mask = make_disk_mask((40, 40), 12)
    for image_id, rgb in {"a": (150, 90, 60), "b": (40, 30, 30), "unlisted": (0, 0, 255)}.items():
        image = np.where(mask[..., None], rgb, SKIN_RGB).astype(np.uint8)
        Image.fromarray(image).save(image_directory / f"{image_id}.png")
        Image.fromarray(mask).save(mask_directory / f"{image_id}_segmentation.png")
    return [str(image_directory), str(mask_directory)]


def test_fractions_count_pixels_nearest_to_each_color():
    widths = np.array([30, 4, 5, 61, 0, 0])
    colors = np.array(list(DERMOSCOPIC_COLORS.values()), np.uint8) + 3
    lesion = Lesion(np.tile(np.repeat(colors, widths, 0), (20, 1, 1)), np.ones((20, 100), bool))
    values = compute_named_values(lesion, "color", palette=[[255, 255, 255], [150, 90, 70]])
    assert select_by_prefix(values, "share_") == pytest.approx(widths / 100)
    assert values["dermoscopic_colors"] == 3
    assert select_by_prefix(values, "cluster_") == pytest.approx([0.3, 0.7])
    default_fractions = select_by_prefix(compute_named_values(lesion, "color"), "cluster_")
    assert len(default_fractions) == 23
    assert default_fractions.sum() == pytest.approx(1)


def test_settings_store_palette_colors_instead_of_path(tmp_path):
    path = tmp_path / "palette.json"
    path.write_text("[[1, 2, 3], [200, 100, 50]]", encoding="utf-8-sig")
    settings = FeatureSettings(color={"palette": str(path)})
    path.unlink()
    reloaded = FeatureSettings(**settings.model_dump(mode="json"))
    assert reloaded.color.get_palette() == ((1, 2, 3), (200, 100, 50))
    assert build_recipe("color", settings)["identity"] != build_recipe("color", FeatureSettings())["identity"]


def test_settings_reject_missing_or_invalid_palette_file(tmp_path):
    path = tmp_path / "palette.json"
    with pytest.raises(ValidationError, match=r"cannot read the palette file .*palette\.json"):
        Settings(palette=path)
    path.write_text("[[1, 2, 300]]")
    with pytest.raises(ValidationError, match=r"invalid palette file .*palette\.json"):
        Settings(palette=path)


def test_command_prints_colors_of_listed_lesions(tmp_path, directory_arguments):
    ids_path = tmp_path / "ids.csv"
    ids_path.write_text("image_id\na\nb\n")
    result = CliRunner().invoke(print_palette, [*directory_arguments, "--ids", str(ids_path)])
    assert json.loads(result.stdout) == [[40, 30, 30], [150, 90, 60]]


def test_command_reports_images_without_masks(tmp_path, directory_arguments):
    result = CliRunner().invoke(print_palette, [directory_arguments[0], str(tmp_path)])
    assert result.exit_code == 2
    assert "has a mask in" in result.output


def test_command_reports_empty_masks(tmp_path, directory_arguments):
    for path in (tmp_path / "masks").iterdir():
        Image.new("L", (40, 40)).save(path)
    result = CliRunner().invoke(print_palette, directory_arguments)
    assert result.exit_code == 1
    assert "every mask is empty" in result.output


@pytest.mark.slow
@pytest.mark.real_data
def test_default_palette_is_derived_from_training_lesions(real_data):
    directory = real_data / "isic2017-small"
    training_table = (directory / "ISIC-2017_Training_Part3_GroundTruth.csv").read_text()
    image_paths = sorted((directory / "images").iterdir())
    mask_paths = sorted((directory / "masks").iterdir())
    pairs = [
        (image, mask)
        for image, mask in zip(image_paths, mask_paths, strict=True)
        if image.stem in training_table
    ]
    assert derive_palette(pairs) == [list(rgb) for rgb in load_default_palette()]
