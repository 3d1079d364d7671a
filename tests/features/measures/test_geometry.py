import numpy as np
import pytest
from skimage import measure

from features.measures.column_names import GEOMETRY_NAMES
from features.measures.geometry import fit_moment_ellipse, measure_geometry
from features.measures.regions import Regions
from tests.features.samples import make_disk_mask


def compute_expected_geometry(region):
    major_axis = region.axis_major_length or np.nan
    is_single_pixel = region.area == 1
    return {
        "area": region.area,
        "equivalent_diameter": region.equivalent_diameter_area,
        "compactness": np.inf if is_single_pixel else region.equivalent_diameter_area / major_axis,
        "circularity": 4 * np.pi * region.area / region.perimeter_crofton**2,
        "solidity": region.solidity,
        "rectangularity": region.extent,
        "aspect_ratio": region.axis_minor_length / major_axis,
        "eccentricity": np.nan if is_single_pixel else region.eccentricity,
        "major_axis": region.axis_major_length,
        "minor_axis": region.axis_minor_length,
    }


def measure_mask(mask):
    return dict(zip(GEOMETRY_NAMES, measure_geometry(Regions.from_labels(mask))[0], strict=True))


@pytest.mark.parametrize("split_components", [False, True])
def test_geometry_matches_regionprops(label_map, split_components):
    regions = Regions.from_labels(label_map, 3)
    if split_components:
        regions = regions.find_components(diagonal=True)
        label_map = measure.label(label_map)
    with np.errstate(divide="ignore", invalid="ignore"):
        rows = measure_geometry(regions)
    for row, region in list(zip(rows, measure.regionprops(label_map), strict=True))[:40]:
        expected = compute_expected_geometry(region)
        np.testing.assert_allclose(row, [expected[name] for name in GEOMETRY_NAMES], rtol=1e-7, atol=1e-5)


def test_disk_geometry_matches_closed_form():
    actual = measure_mask(make_disk_mask((210, 210), 100))
    expected = {"equivalent_diameter": 200, "circularity": 1, "rectangularity": np.pi / 4, "major_axis": 200}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=0.015)


def test_rectangle_geometry_matches_closed_form():
    actual = measure_mask(np.ones((50, 100), bool))
    expected = {"area": 5000, "solidity": 1, "aspect_ratio": 0.5, "major_axis": 200 / np.sqrt(3)}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_moment_ellipse_recovers_drawn_ellipse():
    angle = 0.5
    y, x = np.indices((200, 200)) - 100
    along = x * np.cos(angle) + y * np.sin(angle)
    across = y * np.cos(angle) - x * np.sin(angle)
    ellipse = fit_moment_ellipse(Regions.from_labels(np.hypot(along / 90, across / 50) <= 1))
    assert (ellipse.major_axis, ellipse.minor_axis, ellipse.angle) == pytest.approx(
        (180, 100, angle), rel=0.01
    )
