"""Pillow's block averaging and bilinear filter for RGB arrays, vectorized. The results are identical."""

from functools import lru_cache

import numpy as np

from features import simd
from features.kernels import kernel

_WEIGHT_BITS = 22
"""Pillow's fixed-point precision for 8-bit images."""
_HALF = 1 << (_WEIGHT_BITS - 1)
_LANE_COUNT = 32
_PIXEL_LANES = 4
"""A pixel is loaded with the following byte, whose result the next pixel overwrites."""


def resample_bilinear(rgb: np.ndarray, block_size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Average blocks of `block_size` pixels per side, and then filter to the rows and columns of `shape`.

    `rgb` is uint8 of shape (height, width, 3), and `block_size` is a power of two.
    """
    height, width = rgb.shape[:2]
    # The padding lets the last vector of a row extend beyond it.
    result = np.empty(shape[0] * shape[1] * 3 + _LANE_COUNT, np.uint8)
    source = np.ascontiguousarray(rgb).view()
    source.flags.writeable = False
    row_filter = _compute_filter(height, block_size, shape[0])
    column_filter = _compute_filter(width, block_size, shape[1])
    _resample_rows(source, block_size, *row_filter, *column_filter, result)
    return result[:-_LANE_COUNT].reshape(shape[0], shape[1], 3)


@lru_cache(maxsize=32)
def _compute_filter(length: int, block_size: int, new_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each output's first block, and its fixed-point weights of shape (new_length, tap_count)."""
    # Pillow passes the extent as a float32, and the order of these operations decides its rounding.
    scale = float(np.float32(length / block_size)) / new_length
    support = max(scale, 1.0)
    centers = (np.arange(new_length) + 0.5) * scale
    starts = np.maximum((centers - support + 0.5).astype(np.int64), 0)
    stops = np.minimum((centers + support + 0.5).astype(np.int64), -(-length // block_size))
    blocks = starts[:, None] + np.arange((stops - starts).max())
    weights = np.maximum(1 - np.abs((blocks - centers[:, None] + 0.5) * (1 / support)), 0)
    weights[blocks >= stops[:, None]] = 0
    weights /= weights.cumsum(axis=1)[:, -1:]
    return starts, (0.5 + weights * (1 << _WEIGHT_BITS)).astype(np.int32)


@kernel
def _average_blocks(rgb: np.ndarray, top: int, block_size: int, sums: np.ndarray, row: np.ndarray) -> None:
    """Write the means of one row of blocks. The blocks at the right and bottom edges may be partial."""
    height, width, _ = rgb.shape
    row_count = min(block_size, height - top)
    for x in range(0, 3 * width, _LANE_COUNT):
        total = simd.fill(np.uint32(0), _LANE_COUNT)
        for y in range(top, top + row_count):
            total = total + simd.convert(simd.load_padded(rgb, 3 * width * y + x, _LANE_COUNT), np.uint32)
        simd.store(sums, x, total)
    full_width = width // block_size * block_size
    for first, last, column_count in ((0, full_width, block_size), (full_width, width, width - full_width)):
        pixel_count = max(row_count * column_count, 1)
        reciprocal = np.uint32(np.float32(1 << 24) / np.float32(pixel_count))
        output = first // block_size * 3
        for x in range(3 * first, 3 * last, 3 * block_size):
            block_sum = simd.load(sums, x, _PIXEL_LANES) + pixel_count // 2
            if column_count == 2:
                block_sum = block_sum + simd.load(sums, x + 3, _PIXEL_LANES)
            else:
                for column in range(1, column_count):
                    block_sum = block_sum + simd.load(sums, x + 3 * column, _PIXEL_LANES)
            simd.store(row, output, simd.convert(block_sum * reciprocal >> 24, np.uint8))
            output += 3


@kernel
def _resample_rows(
    rgb: np.ndarray,
    block_size: int,
    row_starts: np.ndarray,
    row_weights: np.ndarray,
    column_starts: np.ndarray,
    column_weights: np.ndarray,
    result: np.ndarray,
) -> None:
    """Filter four rows at a time horizontally, and then filter vertically. Both passes round to 8 bits."""
    height, width, _ = rgb.shape
    new_width, column_tap_count = column_weights.shape
    block_row_count = -(-height // block_size)
    stride = 3 * new_width + _LANE_COUNT
    narrow = np.empty((block_row_count + row_weights.shape[1] + 4) * stride, np.uint8)
    sums = np.empty(3 * width + _LANE_COUNT, np.uint32)
    row_length = 3 * (width + column_tap_count) + _LANE_COUNT
    rows = np.zeros((4, row_length), np.uint8)
    for top in range(0, block_row_count, 4):
        for index in range(min(4, block_row_count - top)):
            if block_size > 1:
                _average_blocks(rgb, (top + index) * block_size, block_size, sums, rows[index])
                continue
            for x in range(0, 3 * width, _LANE_COUNT):
                pixels = simd.load_padded(rgb, 3 * width * (top + index) + x, _LANE_COUNT)
                simd.store(rows, index * row_length + x, pixels)
        for x in range(new_width):
            first = second = third = fourth = simd.fill(np.int32(_HALF), _PIXEL_LANES)
            for tap in range(column_tap_count):
                weight = column_weights[x, tap]
                source = 3 * (column_starts[x] + tap)
                first = first + simd.convert(simd.load(rows, source, _PIXEL_LANES), np.int32) * weight
                source += row_length
                second = second + simd.convert(simd.load(rows, source, _PIXEL_LANES), np.int32) * weight
                source += row_length
                third = third + simd.convert(simd.load(rows, source, _PIXEL_LANES), np.int32) * weight
                source += row_length
                fourth = fourth + simd.convert(simd.load(rows, source, _PIXEL_LANES), np.int32) * weight
            target = top * stride + 3 * x
            simd.store(narrow, target, simd.convert(first >> _WEIGHT_BITS, np.uint8))
            simd.store(narrow, target + stride, simd.convert(second >> _WEIGHT_BITS, np.uint8))
            simd.store(narrow, target + 2 * stride, simd.convert(third >> _WEIGHT_BITS, np.uint8))
            simd.store(narrow, target + 3 * stride, simd.convert(fourth >> _WEIGHT_BITS, np.uint8))
    for y in range(len(row_starts)):
        for x in range(0, 3 * new_width, _LANE_COUNT):
            total = simd.fill(np.int32(_HALF), _LANE_COUNT)
            for tap in range(row_weights.shape[1]):
                levels = simd.load(narrow, (row_starts[y] + tap) * stride + x, _LANE_COUNT)
                total = total + simd.convert(levels, np.int32) * row_weights[y, tap]
            simd.store(result, 3 * new_width * y + x, simd.convert(total >> _WEIGHT_BITS, np.uint8))
