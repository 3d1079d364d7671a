import numpy as np
import pytest
from skimage import color

from features.lesion import Lesion
from tests.features.samples import compute_named_values, make_disk_mask


def test_zones_detect_dark_center():
    shape = (140, 140)
    image = np.where(make_disk_mask(shape, 0.6 * 60), 60, 160).astype(np.uint8)[..., None].repeat(3, -1)
    dark, light = color.rgb2lab(np.array([[[60] * 3, [160] * 3]], np.uint8))[0, :, 0]
    mean_lightness = 0.36 * dark + 0.64 * light
    values = compute_named_values(Lesion(image, make_disk_mask(shape, 60)), "color")
    assert values["zone1_lab_l_shift"] == pytest.approx(dark - mean_lightness, abs=0.4)
    assert values["zone4_lab_l_scaled_shift"] == pytest.approx(0.36 / np.sqrt(0.36 * 0.64), abs=0.01)
    assert values["zone1_lab_l_sd_ratio"] == 0
