import cv2
import numpy as np
import pytest

from features.perturbations import COMBINED, PERTURBATION_NAMES, perturb_image
from tests.features.samples import make_blob_mask, make_image

MASK = make_blob_mask(0)
RGB = make_image(MASK)


def perturb_sample(name, seed=0, mask=MASK):
    return perturb_image(name, RGB, mask, np.random.default_rng(seed))


def measure_detail(rgb):
    return cv2.Laplacian(rgb, cv2.CV_32F).std()


@pytest.mark.parametrize("name", [*PERTURBATION_NAMES, COMBINED])
def test_result_is_a_changed_repeatable_input_at_the_working_size(name):
    original_rgb = RGB.copy()
    original_mask = MASK.copy()
    rgb, mask = perturb_sample(name)
    assert (rgb.dtype, mask.dtype) == (np.uint8, bool)
    assert rgb.shape == (*mask.shape, 3)
    assert max(mask.shape) == max(MASK.shape)
    assert not (np.array_equal(rgb, RGB) and np.array_equal(mask, MASK))
    np.testing.assert_array_equal(perturb_sample(name)[0], rgb)
    np.testing.assert_array_equal(RGB, original_rgb)
    np.testing.assert_array_equal(MASK, original_mask)


@pytest.mark.parametrize("name", ["magnification", "aspect_ratio"])
@pytest.mark.parametrize("seed", range(4))
def test_mask_follows_a_geometric_change(name, seed):
    rgb, mask = perturb_sample(name, seed)
    is_dark = rgb[..., 0] < 160
    assert (is_dark & mask).sum() / (is_dark | mask).sum() > 0.95


def test_only_the_mask_perturbation_replaces_an_automatic_mask():
    names = [name for name in PERTURBATION_NAMES if perturb_sample(name, mask=None)[1] is not None]
    assert names == ["mask"]


def test_sharpening_adds_detail_and_low_resolution_removes_it():
    assert measure_detail(perturb_sample("resolution")[0]) < 0.7 * measure_detail(RGB)
    large_rgb = cv2.resize(RGB, None, fx=4, fy=4)
    sharpened, _ = perturb_image("sharpening", large_rgb, None, np.random.default_rng(0))
    assert measure_detail(sharpened) > 1.3 * measure_detail(large_rgb)
