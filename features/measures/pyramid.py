"""Haar wavelet sub-bands and the box-counting dimension, both from one pyramid of 2 x 2 blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP
from features.measures.statistics import fit_slopes

_HAAR_LEVEL_COUNT = 3
_BOX_LEVEL_COUNT = 4
_HORIZONTAL, _VERTICAL, _DIAGONAL, _APPROXIMATION = range(4)
_LANE_COUNT = 16
_PAIR_LANE_COUNT = 2 * _LANE_COUNT
_TWO_TRUE_BYTES = 0x0101
_BLOCK_SIZES = 2 ** np.arange(1, _BOX_LEVEL_COUNT + 1)
_SQUARES = np.arange(255 * 4**_HAAR_LEVEL_COUNT + 1.0) ** 2
_SQUARE_TABLE = np.column_stack([_SQUARES, _SQUARES * np.log(np.maximum(_SQUARES, 1))])
"""c^2 and c^2 ln c^2 for every possible integer coefficient c."""
_BAND_LEVELS = np.array([0, 0, 0, 1, 1, 1, 2, 2, 2, 2])
"""The level of each reported band: three detail bands per level, then the last approximation."""


@dataclass(frozen=True)
class _PyramidLevel:
    """The blocks that lie entirely in the mask, and a buffer for their values."""

    blocks: Regions
    values: np.ndarray
    """int16 of shape (3, row_count, column_count + padding): each block's sum, minimum and maximum."""


def compute_pyramid_features(planes: Sequence[np.ndarray], mask: np.ndarray) -> np.ndarray:
    """Measure texture on the blocks of 2, 4, 8 and 16 pixels per side that lie entirely in a mask.

    Parameters
    ----------
    planes : sequence of uint8 ndarray of shape (height, width)
    mask : bool ndarray of shape (height, width)

    Returns
    -------
    float64 ndarray of shape (plane_count, 21)
        In the order of `PYRAMID_NAMES`. Not finite where too few blocks fit or the plane is constant.
    """
    levels = _build_levels(mask)
    block_counts = np.array([level.blocks.areas[0] for level in levels])
    band_sums = np.zeros((len(planes), _HAAR_LEVEL_COUNT, 4, 2))
    range_sums = np.zeros((len(planes), _BOX_LEVEL_COUNT))
    for plane_index, plane in enumerate(planes):
        plane_band_sums = band_sums[plane_index]
        values = levels[0].values
        for level_index, level in enumerate(levels):
            range_sums[plane_index, level_index] = _reduce_level(
                plane, values, level.blocks.runs, level_index, _SQUARE_TABLE, level.values, plane_band_sums
            )
            values = level.values
    box_dimensions = 3 - fit_slopes(np.log(_BLOCK_SIZES - 1), np.log(range_sums / block_counts))
    return np.column_stack([box_dimensions, _summarize_bands(band_sums, block_counts)])


def _build_levels(mask: np.ndarray) -> list[_PyramidLevel]:
    levels = []
    for _ in range(_BOX_LEVEL_COUNT):
        even_width_mask = mask[:, : mask.shape[1] // 2 * 2]
        mask = (even_width_mask[:-1:2] & even_width_mask[1::2]).view(np.uint16) == _TWO_TRUE_BYTES
        values = np.empty((3, mask.shape[0], mask.shape[1] + _LANE_COUNT), np.int16)
        levels.append(_PyramidLevel(Regions.from_labels(mask), values))
    return levels


def _summarize_bands(band_sums: np.ndarray, block_counts: np.ndarray) -> np.ndarray:
    """Return the energy and the normalized entropy of each band, interleaved: (plane_count, 20)."""
    plane_count = len(band_sums)
    details = band_sums[:, :, :_APPROXIMATION].reshape(plane_count, -1, 2)
    last_approximation = band_sums[:, -1, _APPROXIMATION:]
    square_sums, square_log_sums = np.concatenate([details, last_approximation], 1).transpose(2, 0, 1)
    coefficient_counts = block_counts[_BAND_LEVELS]
    energy = np.log1p(square_sums / coefficient_counts / _BLOCK_SIZES[_BAND_LEVELS] ** 2)
    max_entropy = np.log(np.where(coefficient_counts > 1, coefficient_counts, np.nan))
    entropy = (np.log(square_sums) - square_log_sums / square_sums) / max_entropy
    return np.stack([energy, entropy], -1).reshape(plane_count, -1)


@kernel
def _reduce_level(
    plane: np.ndarray,
    values: np.ndarray,
    runs: np.ndarray,
    level_index: int,
    square_table: np.ndarray,
    new_values: np.ndarray,
    band_sums: np.ndarray,
) -> int:
    """Merge 2 x 2 blocks of `plane` at level 0, or else of `values`, and return the sum of their ranges.

    This is also an unnormalized Haar step in integers. Each band's c^2 and c^2 ln c^2 go to `band_sums`.
    """
    stride = new_values.shape[2]
    magnitudes = np.empty((4, stride), np.int16)
    indices = magnitudes.view(np.uint16)
    lanes = simd.enumerate_lanes(np.int16, _LANE_COUNT)
    range_sum = 0
    for run in range(len(runs)):
        y = runs[run, ROW]
        start = runs[run, START]
        length = runs[run, STOP] - start
        range_sums = simd.fill(np.int32(0), _LANE_COUNT)
        for x in range(0, length, _LANE_COUNT):
            if level_index == 0:
                source = 2 * (y * plane.shape[1] + start + x)
                a, b = simd.split_pairs(simd.load_padded(plane, source, _PAIR_LANE_COUNT), np.int16)
                source += plane.shape[1]
                c, d = simd.split_pairs(simd.load_padded(plane, source, _PAIR_LANE_COUNT), np.int16)
                low = simd.minimum(simd.minimum(a, b), simd.minimum(c, d))
                high = simd.maximum(simd.maximum(a, b), simd.maximum(c, d))
            else:
                _, row_count, width = values.shape
                source = 2 * (y * width + start + x)
                a, b = simd.split_pairs(simd.load(values, source, _PAIR_LANE_COUNT), np.int16)
                c, d = simd.split_pairs(simd.load(values, source + width, _PAIR_LANE_COUNT), np.int16)
                source += row_count * width
                top = simd.load(values, source, _PAIR_LANE_COUNT)
                bottom = simd.load(values, source + width, _PAIR_LANE_COUNT)
                left, right = simd.split_pairs(simd.minimum(top, bottom), np.int16)
                low = simd.minimum(left, right)
                source += row_count * width
                top = simd.load_padded(values, source, _PAIR_LANE_COUNT)
                bottom = simd.load_padded(values, source + width, _PAIR_LANE_COUNT)
                left, right = simd.split_pairs(simd.maximum(top, bottom), np.int16)
                high = simd.maximum(left, right)
            ranges = simd.select(lanes < min(length - x, _LANE_COUNT), high - low, 0)
            range_sums = range_sums + simd.convert(ranges, np.int32)
            target = y * stride + start + x
            simd.store(new_values, target, a + b + c + d)
            simd.store(new_values, target + new_values.shape[1] * stride, low)
            simd.store(new_values, target + 2 * new_values.shape[1] * stride, high)
            simd.store(magnitudes, _HORIZONTAL * stride + x, simd.subtract_absolute(a + b, c + d))
            simd.store(magnitudes, _VERTICAL * stride + x, simd.subtract_absolute(a + c, b + d))
            simd.store(magnitudes, _DIAGONAL * stride + x, simd.subtract_absolute(a + d, b + c))
            simd.store(magnitudes, _APPROXIMATION * stride + x, a + b + c + d)
        range_sum += simd.sum_lanes(range_sums)
        if level_index >= _HAAR_LEVEL_COUNT:
            continue
        horizontal = vertical = diagonal = approximation = simd.fill(0.0, 2)
        for x in range(length):
            horizontal = horizontal + simd.load(square_table, 2 * indices[_HORIZONTAL, x], 2)
            vertical = vertical + simd.load(square_table, 2 * indices[_VERTICAL, x], 2)
            diagonal = diagonal + simd.load(square_table, 2 * indices[_DIAGONAL, x], 2)
        for x in range(length * (level_index == _HAAR_LEVEL_COUNT - 1)):
            approximation = approximation + simd.load(square_table, 2 * indices[_APPROXIMATION, x], 2)
        target = 8 * level_index
        for run_sums in (horizontal, vertical, diagonal, approximation):
            simd.store(band_sums, target, simd.load(band_sums, target, 2) + run_sums)
            target += 2
    return range_sum
