"""SLIC superpixels within a region (Achanta et al. 2012)."""

import numpy as np

from features.kernels import kernel
from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP
from features.measures.nearest import CENTER_X, CENTER_Y, assign_nearest_centers
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

_SPATIAL_ITERATION_COUNT = 3
"""Iterations on a constant image, which spread the seeds evenly over the region."""
_COLOR_ITERATION_COUNT = 10
_MIN_SAMPLES_PER_CENTER = 200
_SEARCH_RADIUS = 1.5
"""In superpixel widths."""
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_PIXEL_COUNT = 5
"""Index of the pixel count in a row of sums, after the five columns of a center."""


def compute_slic_superpixels(
    lab_planes: np.ndarray, region: Regions, seed_count: int, compactness: float
) -> Regions:
    """Iterate the centers on a regular subsample of the pixels, then assign every pixel.

    Parameters
    ----------
    lab_planes : uint8 ndarray of shape (3, height, width)
    region : Regions
        One region.
    seed_count : int
    compactness : float
        The CIELAB distance that is equivalent to a distance of one superpixel width.

    Returns
    -------
    Regions
        The 4-connected components of the clusters: about `seed_count` large ones, and small fragments.
    """
    area = int(region.areas[0])
    stride = max(int((area / seed_count / _MIN_SAMPLES_PER_CENTER) ** 0.5), 1)
    sample = Regions.from_labels(region.to_label_map(lab_planes.shape[1:])[::stride, ::stride])
    if sample.areas[0] < seed_count:
        stride = 1
        sample = region
    sample_planes = np.ascontiguousarray(lab_planes[:, ::stride, ::stride])
    constant_planes = np.full_like(sample_planes, 128)
    superpixel_width = (area / seed_count) ** 0.5
    spatial_weight = (compactness / superpixel_width) ** 2
    radius = _SEARCH_RADIUS * superpixel_width

    centers = _initialize_centers(sample, seed_count)
    for planes in [constant_planes] * _SPATIAL_ITERATION_COUNT + [sample_planes] * _COLOR_ITERATION_COUNT:
        labels = assign_nearest_centers(planes, sample, centers, spatial_weight * stride**2, radius / stride)
        _update_centers(planes, sample.runs, labels, LEVEL_STEP["lab"], LEVEL_ORIGIN["lab"], centers)
    centers[:, CENTER_Y:] *= stride
    labels = assign_nearest_centers(lab_planes, region, centers, spatial_weight, radius)
    # The extra label is that of the pixels with no center within the search radius.
    return Regions.from_labels(labels, seed_count + 1).find_components(diagonal=False)


def _initialize_centers(region: Regions, seed_count: int) -> np.ndarray:
    """Map a Fibonacci lattice onto the region: equal areas down the rows, golden-ratio steps along them."""
    runs = region.runs
    positions = np.arange(seed_count) + 0.5
    lengths = runs[:, STOP] - runs[:, START]
    run_indices = np.searchsorted(lengths.cumsum(), positions / seed_count * lengths.sum())
    offsets = np.floor(positions * _GOLDEN_RATIO_CONJUGATE % 1 * lengths[run_indices])
    centers = np.zeros((seed_count, 5), np.float32)
    centers[:, CENTER_Y] = runs[run_indices, ROW]
    centers[:, CENTER_X] = runs[run_indices, START] + offsets
    return centers


@kernel
def _update_centers(
    lab_planes: np.ndarray,
    runs: np.ndarray,
    label_map: np.ndarray,
    steps: np.ndarray,
    origins: np.ndarray,
    centers: np.ndarray,
) -> None:
    """Move each center to the mean color and position of its pixels."""
    sums = np.zeros((len(centers) + 2, 6), np.int64)
    for run in range(len(runs)):
        y = np.uint32(runs[run, ROW])
        for x in range(np.uint64(runs[run, START]), np.uint64(runs[run, STOP])):
            label = label_map[y, x]
            for channel in range(3):
                sums[label, channel] += lab_planes[channel, y, x]
            sums[label, CENTER_Y] += y
            sums[label, CENTER_X] += np.int64(x)
            sums[label, _PIXEL_COUNT] += 1
    for k in range(len(centers)):
        pixel_count = sums[k + 1, _PIXEL_COUNT]
        if pixel_count > 0:
            for channel in range(3):
                centers[k, channel] = sums[k + 1, channel] / pixel_count * steps[channel] + origins[channel]
            centers[k, CENTER_Y] = sums[k + 1, CENTER_Y] / pixel_count
            centers[k, CENTER_X] = sums[k + 1, CENTER_X] / pixel_count
