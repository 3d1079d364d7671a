"""Nearest-center assignment in CIELAB and position, for SLIC iterations and palette lookup."""

import math

import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

CENTER_L, CENTER_A, CENTER_B, CENTER_Y, CENTER_X = range(5)
"""Columns of a center."""

_VECTOR_WIDTH = 16
"""Search windows are padded to a multiple of this, so that vectorized loops have no scalar remainder."""
_MAX_DISTANCE = 8e6
_LIGHTNESS_STEP = 100 / 255


def assign_nearest_centers(
    lab_planes: np.ndarray,
    region: Regions,
    centers: np.ndarray,
    spatial_weight: float = 0.0,
    search_radius: float = 1e6,
) -> np.ndarray:
    """Label each pixel of a region with its nearest center.

    Parameters
    ----------
    lab_planes : uint8 ndarray of shape (3, height, width)
    region : Regions
    centers : ndarray of shape (center_count, 5)
        At most 254 rows of (L*, a*, b*, y, x).
    spatial_weight : float
        Weight of the squared distance in pixels, relative to the squared CIELAB distance.
    search_radius : float
        A pixel is compared with the centers within about this many rows and columns.

    Returns
    -------
    uint8 ndarray of shape (height, width)
        k + 1 for center k, center_count + 1 if no center is within `search_radius`, and 0 outside the region.
    """
    label_map = np.zeros(lab_planes.shape[1:], np.uint8)
    centers = np.ascontiguousarray(centers, np.float32)
    _assign_centers(lab_planes, region.runs, centers, spatial_weight, search_radius, label_map)
    return label_map


@kernel
def _assign_centers(
    lab_planes: np.ndarray,
    runs: np.ndarray,
    centers: np.ndarray,
    spatial_weight: float,
    search_radius: float,
    label_map: np.ndarray,
) -> None:
    _, height, width = lab_planes.shape
    stride = width + 2 * _VECTOR_WIDTH
    # Rows: the scaled L*, a*, b* and x of the current run's pixels.
    pixels = np.zeros((4, stride), np.float32)
    # The distance occupies the high bits and the label the low byte, so one minimum selects both.
    best_keys = np.zeros(stride, np.int32)
    # Scaling by 4 gives the integer squared distances a resolution of 1/16.
    color_scale = np.float32(4)
    spatial_scale = np.float32(4 * math.sqrt(spatial_weight))
    for x in range(stride):
        pixels[3, x] = spatial_scale * np.float32(x)
    for run in range(len(runs)):
        y = np.uint32(runs[run, ROW])
        start = runs[run, START]
        stop = runs[run, STOP]
        for x in range(start, stop, _VECTOR_WIDTH):
            for channel in range(3):
                levels = simd.load_padded(lab_planes, (channel * height + y) * width + x, _VECTOR_WIDTH)
                values = simd.convert(levels, np.float32)
                values = (values - 128) * color_scale if channel else values * (4 * _LIGHTNESS_STEP)
                simd.store(pixels, channel * stride + x, values)
            simd.store(best_keys, x, simd.fill(np.int32(0x7FFFFF00 + len(centers) + 1), _VECTOR_WIDTH))
        for k in range(len(centers)):
            dy = np.float32(y) - centers[k, CENTER_Y]
            if abs(dy) > search_radius:
                continue
            first = max(start, int(centers[k, CENTER_X] - search_radius))
            last = min(stop, int(centers[k, CENTER_X] + search_radius) + 1)
            center_l = color_scale * centers[k, CENTER_L]
            center_a = color_scale * centers[k, CENTER_A]
            center_b = color_scale * centers[k, CENTER_B]
            center_x = spatial_scale * centers[k, CENTER_X]
            dy_squared = spatial_scale * dy * spatial_scale * dy
            for x in range(first, last, _VECTOR_WIDTH):
                dl = simd.load(pixels, x, _VECTOR_WIDTH) - center_l
                da = simd.load(pixels, stride + x, _VECTOR_WIDTH) - center_a
                db = simd.load(pixels, 2 * stride + x, _VECTOR_WIDTH) - center_b
                dx = simd.load(pixels, 3 * stride + x, _VECTOR_WIDTH) - center_x
                distances = simd.minimum(dl * dl + da * da + (db * db + dx * dx) + dy_squared, _MAX_DISTANCE)
                keys = simd.convert(distances, np.int32) << 8 | k + 1
                simd.store(best_keys, x, simd.minimum(simd.load(best_keys, x, _VECTOR_WIDTH), keys))
        for x in range(np.uint64(start), np.uint64(stop)):
            label_map[y, x] = best_keys[x] & 255
