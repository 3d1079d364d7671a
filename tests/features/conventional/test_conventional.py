import numpy as np
import pytest
from scipy import stats
from skimage import color, feature, measure

from features.lesion import Lesion
from tests.features.samples import (
    compute_named_values,
    make_disk_mask,
    make_image,
    make_lesion,
    select_by_prefix,
)


def test_columns_match_reference_implementations():
    lesion = make_lesion()
    mask = lesion.mask
    values = compute_named_values(lesion, "conventional")

    green = lesion.image[..., 1]
    low, high = np.quantile(green[mask], [0.005, 0.995], method="inverted_cdf").astype(int)
    levels = np.where(mask, (green.clip(low, high).astype(int) - low) * 32 // (high - low + 1), 32)
    matrices = feature.graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 33, symmetric=True)[:32, :32]
    expected = {
        "area": mask.sum(),
        "solidity": measure.regionprops(mask.astype(int))[0].solidity,
        "rgb_g_median": np.median(green[mask]),
        "rgb_g_skewness": stats.skew(green[mask]),
        "rgb_g_glcm_contrast": feature.graycoprops(matrices, "contrast").mean(),
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=1e-5)

    # These color spaces are quantized to 8 bits, so they agree less closely.
    lab = color.rgb2lab(lesion.image)[mask]
    regression = stats.linregress(lab[:, 0], lab[:, 2])
    expected = {
        "lab_a_sd": lab[:, 1].std(),
        "luv_v_mean": color.rgb2luv(lesion.image)[mask, 2].mean(),
        "hsv_s_mean": color.rgb2hsv(lesion.image)[mask, 1].mean() * 100,
        "lab_correlation_lb": regression.rvalue,
        "lab_slope_b": regression.slope,
        "lab_residual_b": np.log((lab[:, 2] - regression.slope * lab[:, 0]).std()),
        "lab_spread_1": np.log(np.linalg.eigvalsh(np.cov(lab.T))[-1]) / 2,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert select_by_prefix(values, "lbp_").sum() == pytest.approx(1)


@pytest.mark.parametrize(("spaces", "space_count"), [("luv", 1), (["lab", "hsv"], 2), ("rgb,lab", 2)])
def test_subset_of_spaces_gives_same_values(spaces, space_count):
    all_values = compute_named_values(make_lesion(), "conventional")
    subset = compute_named_values(make_lesion(), "conventional", spaces=spaces)
    assert len(all_values) - len(subset) == 3 * 43 * (4 - space_count)
    assert subset == {name: all_values[name] for name in subset}


def test_hue_statistics_are_continuous_at_red():
    mask = make_disk_mask((80, 80), 30)
    hue_noise = np.random.default_rng(0).uniform(-8, 8, mask.shape)
    rows = []
    for hue in (0, 30):
        hsv = np.dstack([(hue + hue_noise) % 360 / 360, np.full((*mask.shape, 2), 0.7)])
        lesion = Lesion(np.rint(color.hsv2rgb(hsv) * 255).astype(np.uint8), mask)
        values = compute_named_values(lesion, "conventional") | compute_named_values(lesion, "abruptness")
        assert values["hsv_h_mean"] == pytest.approx(hue, abs=0.5)
        rows.append(values)
    for name in ("hsv_h_sd", "hsv_h_haar_d1_energy", "r5_hsv_h_sd_mean"):
        assert rows[0][name] == pytest.approx(rows[1][name], rel=0.05)


@pytest.mark.parametrize("angle", [0, 0.5, 2.0])
def test_two_tone_ellipse_is_asymmetric_about_minor_axis_only(angle):
    y, x = np.indices((200, 200)) - 100
    along = x * np.cos(angle) + y * np.sin(angle)
    across = y * np.cos(angle) - x * np.sin(angle)
    mask = np.hypot(along / 90, across / 50) <= 1
    image = np.where(along > 0, 60, 160).astype(np.uint8)[..., None].repeat(3, -1)
    values = compute_named_values(Lesion(image, mask), "conventional")
    lightness_difference = np.ptp(color.rgb2lab(image)[..., 0])
    assert select_by_prefix(values, "asymmetry_shape") == pytest.approx(0, abs=0.01)
    assert values["asymmetry_l_major"] == pytest.approx(0, abs=0.4)
    assert values["asymmetry_l_minor"] == pytest.approx(lightness_difference, abs=0.6)
    assert values["border_ellipse_ratio"] == pytest.approx(1, abs=0.02)


def test_triangle_shape_asymmetry_is_one_third():
    # The centroid is 2/3 of the way from the apex. The overlap is twice the part between 1/3 and 2/3.
    y, x = np.indices((140, 320))
    mask = (abs(y - 70) <= (x - 10) / 5) & (x < 310)
    values = compute_named_values(Lesion(make_image(mask), mask), "conventional")
    assert values["asymmetry_shape_major"] == 0
    assert values["asymmetry_shape_minor"] == pytest.approx(1 / 3, abs=0.01)


def test_irregularity_increases_with_border_amplitude():
    y, x = np.indices((200, 200)) - 100
    masks = [np.hypot(y, x) <= 70 + amplitude * np.sin(9 * np.arctan2(y, x)) for amplitude in (0, 4, 14)]
    rows = [compute_named_values(Lesion(make_image(mask), mask), "conventional") for mask in masks]
    assert (np.diff([select_by_prefix(row, "border_") for row in rows], axis=0) > 0).all()
    assert rows[2]["border_radial_variation"] == pytest.approx(14 / 70 / np.sqrt(2), rel=0.1)
