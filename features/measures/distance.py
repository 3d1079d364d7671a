"""A truncated Euclidean distance transform. Truncation makes it several times faster than OpenCV's."""

import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.regions import view_as_uint8

_LANE_COUNT = 32


def compute_squared_distances(targets: np.ndarray, max_distance: int) -> np.ndarray:
    """Compute each pixel's exact squared distance to the nearest target pixel.

    Parameters
    ----------
    targets : bool or uint8 ndarray of shape (height, width)
    max_distance : int
        Larger distances are clipped to this many pixels. At most 180, so that uint16 does not overflow.

    Returns
    -------
    uint16 ndarray of shape (height, width)
    """
    squared_distances = np.empty(targets.shape, np.uint16)
    _transform_distances(view_as_uint8(targets), max_distance, squared_distances)
    return squared_distances


@kernel
def _transform_distances(targets: np.ndarray, max_distance: int, squared_distances: np.ndarray) -> None:
    """Two passes find the distances within each column; the second also minimizes them along the row."""
    height, width = targets.shape
    stride = -(-width // _LANE_COUNT) * _LANE_COUNT
    # Rows 0 and height + 1 lie outside the image.
    column_distances = np.empty((height + 2, stride), np.uint8)
    padded_squares = np.empty(stride + 2 * max_distance, np.uint16)
    row_minima = np.empty(_LANE_COUNT, np.uint16)
    lanes = simd.enumerate_lanes(np.uint8, _LANE_COUNT)
    for x in range(len(padded_squares)):
        padded_squares[x] = max_distance * max_distance
    for x in range(stride):
        column_distances[0, x] = column_distances[height + 1, x] = max_distance
    for y in range(height):
        for x in range(0, width, _LANE_COUNT):
            is_other = simd.load_padded(targets, y * width + x, _LANE_COUNT) == 0
            is_other = is_other | (lanes >= min(width - x, _LANE_COUNT))
            distances = simd.minimum(
                simd.load(column_distances, y * stride + x, _LANE_COUNT) + 1, max_distance
            )
            simd.store(column_distances, (y + 1) * stride + x, simd.select(is_other, distances, 0))
    for y in range(height - 1, -1, -1):
        for x in range(0, width, _LANE_COUNT):
            index = (y + 1) * stride + x
            distances = simd.load(column_distances, index + stride, _LANE_COUNT) + 1
            distances = simd.minimum(distances, simd.load(column_distances, index, _LANE_COUNT))
            simd.store(column_distances, index, distances)
            wide_distances = simd.convert(distances, np.uint16)
            simd.store(padded_squares, max_distance + x, wide_distances * wide_distances)
        for x in range(0, width, _LANE_COUNT):
            center = max_distance + x
            minima = simd.load(padded_squares, center, _LANE_COUNT)
            for shift in range(1, max_distance if simd.pack_bits(minima != 0) else 0):
                left = simd.load(padded_squares, center - shift, _LANE_COUNT)
                right = simd.load(padded_squares, center + shift, _LANE_COUNT)
                minima = simd.minimum(minima, simd.minimum(left, right) + shift * shift)
            if x + _LANE_COUNT <= width:
                simd.store(squared_distances, y * width + x, minima)
                continue
            simd.store(row_minima, 0, minima)
            for lane in range(width - x):
                squared_distances[y, x + lane] = row_minima[lane]
