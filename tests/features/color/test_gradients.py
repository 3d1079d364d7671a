import numpy as np
import pytest
from scipy import ndimage

from features.color.gradients import GRADIENT_FLOOR, build_lesion_grid
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_STEP
from tests.features.samples import compute_named_values, make_disk_mask, make_lesion, select_by_prefix

SHAPE = (181, 181)
Y, X = np.indices(SHAPE) - 90


def measure_gray_disk(levels):
    image = np.uint8(levels)[..., None].repeat(3, -1)
    return compute_named_values(Lesion(image, make_disk_mask(SHAPE, 80)), "color")


def blur_planes(planes, sigma):
    return ndimage.gaussian_filter(planes, sigma, axes=(0, 1), mode="constant", truncate=3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sigma", [1, 2, 4])
def test_gradients_match_numpy_and_scipy(seed, sigma):
    lesion = make_lesion(seed)
    values = compute_named_values(lesion, "color")
    grid = build_lesion_grid(lesion)
    assert grid.mask.sum() == pytest.approx(np.pi * 20**2, rel=0.05)

    sums = blur_planes(grid.sums, sigma)
    dy, dx = np.gradient(sums[..., :3] / np.maximum(sums[..., 3:], 1e-30) * LEVEL_STEP["lab"], axis=(0, 1))
    mask_dy, mask_dx = np.gradient(blur_planes(grid.coverage, 6))
    # After this rotation the real part is radial and the imaginary part is tangential.
    gradients = (dx + 1j * dy) * np.exp(-1j * np.arctan2(mask_dy, mask_dx))[..., None]
    depth = ndimage.distance_transform_edt(grid.mask)
    core = depth > 0.3501 * depth.max()
    for zone, cells in {"core": core, "rim": grid.mask & ~core}.items():
        prefix = f"gradient{sigma}_{zone}"
        radial = gradients[cells].real
        tangential = gradients[cells].imag
        magnitude = abs(radial).mean(0) + GRADIENT_FLOOR
        ratio = np.log(magnitude / (abs(tangential).mean(0) + GRADIENT_FLOOR))
        trend = radial.mean(0) / magnitude
        variation = np.log((radial.std(0) + GRADIENT_FLOOR) / magnitude)
        expected_radial = np.column_stack([ratio, trend, variation]).ravel()
        assert select_by_prefix(values, f"{prefix}_radial") == pytest.approx(expected_radial, abs=1e-3)
        moments = tangential.T @ tangential / len(tangential) + GRADIENT_FLOOR**2 * np.eye(3)
        spreads = np.log(np.linalg.svd(moments)[1]) / 2
        assert select_by_prefix(values, f"{prefix}_tangential_spread") == pytest.approx(spreads, abs=1e-3)
        slope = moments[0, 2] / moments[0, 0]
        assert values[f"{prefix}_tangential_slope_b"] == pytest.approx(slope, abs=1e-3)


def test_radial_ratio_separates_rings_from_spokes():
    rings = measure_gray_disk(50 + 1.2 * np.hypot(Y, X))
    spokes = measure_gray_disk(120 + 50 * np.sin(6 * np.arctan2(Y, X)))
    for zone in ("core", "rim"):
        assert rings[f"gradient1_{zone}_radial_l_ratio"] > 2.5
        assert rings[f"gradient1_{zone}_radial_l_trend"] == pytest.approx(-1, abs=0.03)
        assert spokes[f"gradient1_{zone}_radial_l_ratio"] < -1.5


def test_linear_ramp_has_zero_ratio_and_trend():
    values = measure_gray_disk(120 + X // 2)
    assert values["gradient0_core_radial_l_ratio"] == pytest.approx(0, abs=0.05)
    assert values["gradient0_core_radial_l_trend"] == pytest.approx(0, abs=0.05)


def test_constant_channel_has_zero_radial_measures():
    values = measure_gray_disk(120 + X // 2)
    assert select_by_prefix(values, "gradient2_rim_radial_a") == pytest.approx(0, abs=1e-5)


def test_gradients_are_approximately_scale_invariant():
    small = make_lesion()
    large = Lesion(small.image.repeat(3, 0).repeat(3, 1), small.mask.repeat(3, 0).repeat(3, 1))
    small_values = select_by_prefix(compute_named_values(small, "color"), "gradient2")
    large_values = select_by_prefix(compute_named_values(large, "color"), "gradient2")
    assert small_values == pytest.approx(large_values, abs=0.1)
