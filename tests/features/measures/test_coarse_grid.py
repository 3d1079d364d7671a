import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import block_reduce

from features.measures.coarse_grid import CoarseGrid
from features.measures.regions import Regions
from tests.features.samples import make_label_map

PLANES = np.random.default_rng(0).integers(0, 256, (3, 48, 72), np.uint8)
MASK = make_label_map(0, (48, 72), scale=4) > 1
REGION = Regions.from_labels(MASK)


def compute_block_means(block_size):
    planes = np.dstack([*(PLANES * MASK), MASK])
    return np.pad(block_reduce(planes, (block_size, block_size, 1), np.mean), ((2, 2), (2, 2), (0, 0)))


@pytest.mark.parametrize("block_size", [1, 2, 3, 4, 6, 12])
def test_cells_equal_block_means(block_size):
    grid = CoarseGrid.from_planes(PLANES, REGION, 1 / block_size)
    expected = compute_block_means(block_size)
    assert grid.sums == pytest.approx(expected, rel=1e-6)
    assert np.array_equal(grid.mask, expected[..., 3] > 0.5)


@pytest.mark.parametrize("sigma", [0, 1, 4])
def test_blur_ignores_pixels_outside_region(sigma):
    grid = CoarseGrid.from_planes(PLANES, REGION, 1 / 4)
    sums = ndimage.gaussian_filter(compute_block_means(4), sigma, axes=(0, 1), mode="constant", truncate=3)
    expected = sums[grid.mask][:, :3] / sums[grid.mask][:, 3:]
    assert grid.blur_colors((sigma,), grid.mask)[0] == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0.07, 0.23, 0.9, 2.5])
def test_resampling_preserves_constant_color(scale):
    grid = CoarseGrid.from_planes(np.full_like(PLANES, 90), REGION, scale)
    assert grid.mask.any()
    assert grid.blur_colors((0, 2), grid.mask) == pytest.approx(90)
