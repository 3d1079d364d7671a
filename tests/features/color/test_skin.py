"""The color and mottling of the skin around a lesion."""

import numpy as np
import pytest
from scipy import ndimage

from features.color.mottling import build_skin_grid
from features.lesion import Lesion
from tests.features.samples import (
    PIGMENT_RGB,
    SKIN_RGB,
    compute_named_values,
    make_disk_mask,
    make_image,
    make_smooth_noise,
    select_by_prefix,
)


def make_lesion_on_mottled_skin(amplitude, color_cast=(1, 1, 1)):
    mask = make_disk_mask((192, 256), 40)
    skin = SKIN_RGB * np.exp(amplitude * make_smooth_noise(0, mask.shape, 4)[..., None] * (0.5, 1, 1.5))
    return Lesion(np.uint8(np.where(mask[..., None], PIGMENT_RGB, skin) * color_cast + 0.5), mask)


def compute_mottling(lesion, sigma=""):
    return select_by_prefix(compute_named_values(lesion, "color"), f"skin_mottling{sigma}")


def test_skin_excludes_vignette():
    mask = make_disk_mask((200, 200), 84)
    image = make_image(mask)
    image[~make_disk_mask((200, 200), 93)] = 3
    values = compute_named_values(Lesion(image, mask), "color")
    assert [values[f"skin_{channel}"] for channel in "rgb"] == pytest.approx(SKIN_RGB, abs=2)
    assert values["skin_lab_l_min"] > 60


def test_only_skin_columns_are_nan_without_skin():
    mask = np.ones((80, 90), bool)
    values = compute_named_values(Lesion(make_image(mask), mask), "color")
    nan_names = {name for name, value in values.items() if np.isnan(value)}
    assert nan_names == {name for name in values if "skin" in name or "relative" in name}


def test_mottling_of_uniform_skin_is_zero():
    assert compute_mottling(make_lesion_on_mottled_skin(0)) == pytest.approx(0, abs=1e-5)


def test_mottling_matches_scipy():
    lesion = make_lesion_on_mottled_skin(0.04)
    grid = build_skin_grid(lesion)
    assert grid.mask.sum() == pytest.approx(np.pi * (78**2 - 43**2) / 16, rel=0.05)

    def compute_log_rgb(sigma):
        sums = ndimage.gaussian_filter(grid.sums, sigma, axes=(0, 1), mode="constant", truncate=3)
        return np.log(sums[grid.mask][:, :3] / sums[grid.mask][:, 3:] + 8).T

    for previous_sigma, sigma in ((0, 1), (1, 2), (2, 4)):
        r, g, b = compute_log_rgb(previous_sigma) - compute_log_rgb(sigma)
        channels = [40 * (r + g + b), 200 * (r - g), 200 * (g - b)]
        percentiles = np.percentile(channels, [2, 10, 30, 50, 70, 90, 98], axis=1, method="lower").T
        assert compute_mottling(lesion, sigma) == pytest.approx(np.arcsinh(percentiles).ravel(), abs=1e-4)


def test_mottling_increases_with_amplitude_and_ignores_color_cast():
    weak = compute_mottling(make_lesion_on_mottled_skin(0.02))
    strong = compute_mottling(make_lesion_on_mottled_skin(0.06))
    tinted = compute_mottling(make_lesion_on_mottled_skin(0.06, color_cast=(0.95, 0.8, 0.9)))
    assert abs(strong).mean() > 1.5 * abs(weak).mean()
    assert tinted == pytest.approx(strong, abs=0.1)
