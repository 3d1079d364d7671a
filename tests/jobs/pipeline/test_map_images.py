import shutil

import pytest

from features.errors import Unavailable
from jobs.errors import UserError
from jobs.pipeline.map_images import map_images
from jobs.settings.loading import load_settings
from tests.support import get_image_id, get_image_path, get_mask_path


@pytest.mark.parametrize("uses_workers", [False, True])
def test_function_error_fails_one_image(lesions, scheduler, uses_workers):
    def get_width(image):
        return image.width // (not image.id.endswith("3"))

    results = dict(map_images(get_width, lesions, None, load_settings(), uses_workers and scheduler))
    assert results.pop(get_image_id(3)).reason.startswith("ZeroDivisionError")
    assert list(results.values()) == [128] * 11


def test_missing_dependency_raises(lesions):
    def raise_unavailable(image):
        raise Unavailable("install it")

    with pytest.raises(UserError, match="install it"):
        list(map_images(raise_unavailable, lesions, None, load_settings()))


def test_unused_inputs_are_returned(lesions):
    stray_mask = shutil.copy(get_mask_path(lesions, 0), lesions / "masks" / "other_segmentation.png")
    unused = map_images(id, lesions, None, load_settings()).unused
    assert [item["location"] for item in unused] == [str(stray_mask)]


@pytest.mark.parametrize(("second_index", "is_conflict"), [(0, False), (1, True)])
def test_files_with_one_id_must_hold_one_image(lesions, tmp_path, second_index, is_conflict):
    for name, index in (("a", 0), ("b", second_index)):
        (tmp_path / name).mkdir()
        shutil.copy(get_image_path(lesions, index), tmp_path / name / "ISIC_0000001.jpg")
    ((_, result),) = map_images(
        lambda image: image.width, [tmp_path / "a", tmp_path / "b"], None, load_settings()
    )
    assert "different images" in result.reason if is_conflict else result == 128
