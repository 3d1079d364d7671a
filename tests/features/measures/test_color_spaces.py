import numpy as np
import pytest
from skimage import color

from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP

LEVELS = np.arange(0, 256, 5)
RGB_CUBE = np.stack(np.meshgrid(LEVELS, LEVELS, LEVELS), -1).reshape(len(LEVELS), -1, 3).astype(np.uint8)


def convert_image(rgb, space):
    """Return the image in the units of `space`, with the channels last."""
    planes = Lesion(rgb, np.ones(rgb.shape[:2], bool)).get_planes(space)
    return np.moveaxis(planes, 0, -1) * LEVEL_STEP[space] + LEVEL_ORIGIN[space]


@pytest.mark.parametrize(("space", "oracle"), [("lab", color.rgb2lab), ("luv", color.rgb2luv)])
def test_cie_planes_match_rounded_scikit_image(space, oracle):
    expected = oracle(RGB_CUBE)
    # Only fully saturated greens are below the 8-bit range of u*.
    is_in_range = expected[..., 1] > LEVEL_ORIGIN[space][1]
    level_errors = np.abs(convert_image(RGB_CUBE, space) - expected) / LEVEL_STEP[space]
    assert is_in_range.mean() > 0.99
    assert level_errors[is_in_range].max() < 0.65


def test_hsv_planes_match_scikit_image():
    errors = convert_image(RGB_CUBE, "hsv") - color.rgb2hsv(RGB_CUBE) * (360, 100, 100)
    assert np.abs((errors[..., 0] + 180) % 360 - 180).max() < 1.5
    assert np.abs(errors[..., 1:]).max() < 0.4


def test_hue_is_continuous_at_red():
    reds = np.array([[[200, 100, 105], [200, 105, 100]]], np.uint8)
    assert convert_image(reds, "hsv")[0, :, 0] == pytest.approx([-3, 3], abs=0.8)
