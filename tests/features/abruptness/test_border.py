import numpy as np
import pytest
from pydantic import ValidationError
from scipy import ndimage
from skimage import feature

from features.abruptness import Settings
from features.abruptness.analysis import analyze_border
from features.abruptness.circles import measure_circles
from features.lesion import Lesion
from tests.features.samples import (
    compute_named_values,
    make_blob_mask,
    make_disk_mask,
    make_image,
    make_lesion,
    select_by_prefix,
)


def compute_expected_homogeneity(plane, mask, level_count):
    levels = np.where(mask, plane.astype(np.uint16) * level_count // 256, level_count)
    matrices = feature.graycomatrix(levels, [1], np.arange(4) * np.pi / 4, level_count + 1)
    pair_counts = matrices[:-1, :-1].sum((2, 3))
    weights = 1 / (1 + abs(np.subtract.outer(np.arange(level_count), np.arange(level_count))))
    return (pair_counts * weights).sum() / pair_counts.sum()


def compute_scaled_center_depths(mask):
    settings = Settings(contraction="dynamic_scaling", radii=(10,))
    (circles,) = analyze_border(Lesion(make_image(mask), mask), settings).circle_sets
    return ndimage.distance_transform_edt(mask)[*circles.centers.T]


@pytest.mark.parametrize(("radius", "level_count"), [(1, 32), (5, 32), (7, 256), (15, 8)])
def test_circle_measures_match_scikit_image(radius, level_count):
    lesion = make_lesion()
    border_points = np.argwhere(lesion.mask & ~ndimage.binary_erosion(lesion.mask, iterations=2))
    circles = measure_circles(lesion, np.vstack([border_points[::150], [[60, 80]]]), radius, level_count)
    assert len(circles.centers) > 3
    for index, center in enumerate(circles.centers):
        mask = make_disk_mask(lesion.mask.shape, radius, tuple(center)) & lesion.mask
        for channel, plane in enumerate(np.moveaxis(lesion.image, -1, 0)):
            homogeneity = compute_expected_homogeneity(plane, mask, level_count)
            expected = (homogeneity, plane[mask].mean(), plane[mask].std())
            assert circles.measures[index, channel] == pytest.approx(expected, rel=1e-5)
        mean_value = lesion.image[mask].max(1).mean() / 2.55
        assert circles.get_measure("hsv_v", "mean")[index] == pytest.approx(mean_value)


@pytest.mark.parametrize("seed", range(3))
def test_circles_lie_on_level_set_and_cover_band(seed):
    lesion = make_lesion(seed)
    depth = ndimage.distance_transform_edt(lesion.mask)
    for circles in analyze_border(lesion, Settings()).circle_sets:
        radius = circles.radius
        center_depths = depth[*circles.centers.T]
        assert ((center_depths > radius) & (center_depths <= radius + 1)).all()
        covered = np.any([make_disk_mask(depth.shape, radius, tuple(point)) for point in circles.centers], 0)
        assert lesion.mask[covered].all()
        assert covered[(depth > radius / 2) & (depth < 1.5 * radius)].mean() > 0.99


def test_columns_are_mean_and_minimum_over_circles():
    lesion = make_lesion()
    values = compute_named_values(lesion, "abruptness")
    (circles,) = analyze_border(lesion, Settings(radii=(7,))).circle_sets
    assert len(select_by_prefix(values, "r7_")) == 36
    assert values["r7_hsv_s_homogeneity_min"] == pytest.approx(circles.measures[:, 4, 0].min())
    assert values["r7_rgb_g_sd_mean"] == pytest.approx(circles.measures[:, 1, 2].mean())


def test_dynamic_scaling_gives_constant_depth_only_on_disk():
    assert compute_scaled_center_depths(make_disk_mask((120, 160), 45)) == pytest.approx(10.5, abs=1.1)
    assert np.ptp(compute_scaled_center_depths(np.pad(np.ones((36, 130), bool), 20))) > 5


@pytest.mark.parametrize("seed", range(4))
def test_abruptness_increases_with_border_sharpness(seed):
    mask = make_blob_mask(seed)
    images = [make_image(mask, seed, blur, mottling=0) for blur in (24, 8, 4, 0.5)]
    rows = [compute_named_values(Lesion(image, mask), "abruptness") for image in images]
    assert (np.diff([select_by_prefix(row, "sector_step") for row in rows], axis=0) > 0).all()
    assert rows[0]["abrupt_sectors"] == 0
    assert rows[-1]["abrupt_sectors"] == 8
    # A blurred transition lies inside the circles and makes them less homogeneous.
    assert rows[-1]["r5_rgb_r_homogeneity_mean"] > rows[2]["r5_rgb_r_homogeneity_mean"]


def test_steps_are_computed_per_sector():
    y, x = np.indices((120, 200)) - np.array([60, 100])[:, None, None]
    mask = np.hypot(y / 40, x / 70) <= 1
    image = np.where(mask, np.where(y < 0, 100, 195), 200).astype(np.uint8)[..., None].repeat(3, -1)
    lesion = Lesion(image, mask)
    values = compute_named_values(lesion, "abruptness")
    assert select_by_prefix(values, "sector_step") == pytest.approx([5] * 4 + [100] * 4, abs=2.5)
    assert values["abrupt_sectors"] == 4
    assert compute_named_values(lesion, "abruptness", abrupt_step=2)["abrupt_sectors"] == 8


@pytest.mark.parametrize("edge_gap", [0, 1])
def test_border_excludes_frame_edge(edge_gap):
    mask = make_disk_mask((160, 200), 70, (80, 10))
    mask[:, :edge_gap] = False
    analysis = analyze_border(Lesion(make_image(mask), mask), Settings())
    for circles in analysis.circle_sets:
        assert np.hypot(*(circles.centers - (80, 10)).T) == pytest.approx(70 - circles.radius, abs=1.5)
    assert np.isnan(analysis.sectors.steps).sum() == 2


def test_values_are_nan_when_lesion_fills_frame():
    mask = np.ones((80, 90), bool)
    values = compute_named_values(Lesion(make_image(mask), mask), "abruptness")
    assert np.isnan(list(values.values())).all()


def test_values_are_nan_only_for_oversized_radii():
    mask = make_disk_mask((80, 80), 8)
    values = compute_named_values(Lesion(make_image(mask), mask), "abruptness")
    assert {name.split("_")[0] for name, value in values.items() if np.isnan(value)} == {"r10", "r15"}
    assert np.isnan(select_by_prefix(values, "r10_")).all()


@pytest.mark.parametrize(("radii", "expected"), [("7, 5,7", (5, 7)), ([7, 5], (5, 7)), (9, (9,))])
def test_radii_setting_is_parsed_and_sorted(radii, expected):
    assert Settings(radii=radii).radii == expected


@pytest.mark.parametrize("radii", ["", "5,0", "5,wide", 101])
def test_radii_setting_rejects_invalid_values(radii):
    with pytest.raises(ValidationError, match="radii"):
        Settings(radii=radii)
