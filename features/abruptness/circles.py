"""Homogeneity, mean and SD of the lesion's pixels within circles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from features import simd
from features.abruptness.columns import CIRCLE_CHANNEL_NAMES, CIRCLE_MEASURE_NAMES
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP

_WEIGHT_UNIT = 1 << 22
"""Pair weights are fixed-point numbers, because an integer sum is independent of order."""
_LANE_COUNT = 32
_STEPS = np.concatenate([LEVEL_STEP["rgb"], LEVEL_STEP["hsv"]])
_ORIGINS = np.concatenate([LEVEL_ORIGIN["rgb"], LEVEL_ORIGIN["hsv"]])
_CHANNEL_COUNT = len(CIRCLE_CHANNEL_NAMES)
_HOMOGENEITY, _MEAN, _SD = map(CIRCLE_MEASURE_NAMES.index, ("homogeneity", "mean", "sd"))


@dataclass(frozen=True)
class Circles:
    """Circles of one radius.

    Attributes
    ----------
    radius : int
    centers : int ndarray of shape (circle_count, 2)
        (y, x) in the frame.
    measures : ndarray of shape (circle_count, 6, 3)
        In the order of `CIRCLE_CHANNEL_NAMES` and `CIRCLE_MEASURE_NAMES`.
    """

    radius: int
    centers: np.ndarray
    measures: np.ndarray

    def get_measure(self, channel: str, measure: str) -> np.ndarray:
        """Return one value per circle, for example for the channel `rgb_b` and the measure `homogeneity`."""
        return self.measures[:, CIRCLE_CHANNEL_NAMES.index(channel), CIRCLE_MEASURE_NAMES.index(measure)]

    def to_vector(self) -> np.ndarray:
        """Return the means over the circles and then the minima. All are NaN if there is no circle."""
        if not len(self.centers):
            return np.full(2 * _CHANNEL_COUNT * len(CIRCLE_MEASURE_NAMES), np.nan)
        return np.concatenate([self.measures.mean(0).ravel(), self.measures.min(0).ravel()])


def measure_circles(lesion: Lesion, centers: np.ndarray, radius: int, level_count: int) -> Circles:
    """Measure the RGB and HSV channels of the lesion pixels within each circle.

    Parameters
    ----------
    lesion : Lesion
    centers : int64 ndarray of shape (circle_count, 2)
        (y, x) in the frame.
    radius : int
        In pixels.
    level_count : int
        Number of gray levels for homogeneity: a power of two up to 256.

    Returns
    -------
    Circles
        Without the circles that contain no pair of adjacent lesion pixels.
    """
    rows, columns = lesion.box
    box_centers = np.ascontiguousarray(centers - (rows.start, columns.start))
    squared_offsets = np.arange(-radius, radius + 2) ** 2
    disk = (squared_offsets[:, None] + squared_offsets <= radius * radius).view(np.uint8)
    quantization_shift = (256 // level_count).bit_length() - 1
    measures = np.empty((len(centers), _CHANNEL_COUNT, len(CIRCLE_MEASURE_NAMES)))
    has_pairs = np.empty(len(centers), bool)
    rgb = lesion.get_planes("rgb")
    hsv = lesion.get_planes("hsv")
    mask = lesion.cropped_mask.view(np.uint8)
    _measure_patches(
        rgb, hsv, mask, box_centers, disk, quantization_shift, _STEPS, _ORIGINS, measures, has_pairs
    )
    return Circles(radius, centers[has_pairs], measures[has_pairs])


@kernel
def _measure_patches(
    rgb: np.ndarray,
    hsv: np.ndarray,
    mask: np.ndarray,
    centers: np.ndarray,
    disk: np.ndarray,
    quantization_shift: int,
    steps: np.ndarray,
    origins: np.ndarray,
    measures: np.ndarray,
    has_pairs: np.ndarray,
) -> None:
    """Each circle is copied to a flat patch with one row and column of padding, so that loops are long."""
    height, width = mask.shape
    side = len(disk)
    radius = (side - 2) // 2
    length = (side - 1) * side
    stride = side * side + 2 * _LANE_COUNT
    patch = np.zeros((_CHANNEL_COUNT, stride), np.uint8)
    is_valid = np.zeros(stride, np.uint8)
    differences = np.empty(4 * stride, np.uint8)
    lanes = simd.enumerate_lanes(np.uint8, _LANE_COUNT)
    for circle in range(len(centers)):
        top = centers[circle, 0] - radius
        left = centers[circle, 1] - radius
        stop = min(width - left, side - 1)
        for i in range(stride):
            is_valid[i] = 0
        for row in range(max(-top, 0), min(height - top, side - 1)):
            for column in range(max(-left, 0), stop, _LANE_COUNT):
                source = (top + row) * width + left + column
                index = row * side + column
                inside = simd.load_padded(mask, source, _LANE_COUNT)
                inside = inside & simd.load_padded(disk, index, _LANE_COUNT)
                simd.store(is_valid, index, simd.select(lanes < stop - column, inside, 0))
                for _ in range(3):
                    simd.store(patch, index, simd.load_padded(rgb, source, _LANE_COUNT))
                    simd.store(patch, index + 3 * stride, simd.load_padded(hsv, source, _LANE_COUNT))
                    source += height * width
                    index += stride
        offsets = (1, side - 1, side, side + 1)
        pixel_count = pair_count = 0
        for i in range(0, length, _LANE_COUNT):
            inside = simd.load(is_valid, i, _LANE_COUNT)
            pixel_count += simd.count_true(inside != 0)
            for offset in offsets:
                pair_count += simd.count_true(inside & simd.load(is_valid, i + offset, _LANE_COUNT) != 0)
        has_pairs[circle] = pair_count > 0
        for channel in range(_CHANNEL_COUNT):
            value_sum = difference_count = remaining_count = 0
            square_sums = simd.fill(np.uint32(0), _LANE_COUNT)
            for i in range(0, length, _LANE_COUNT):
                inside = simd.load(is_valid, i, _LANE_COUNT)
                values = simd.select(inside != 0, simd.load(patch, channel * stride + i, _LANE_COUNT), 0)
                value_sum += simd.sum_lanes(values)
                wide_values = simd.convert(values, np.uint16)
                square_sums = square_sums + simd.convert(wide_values * wide_values, np.uint32)
                values = values >> quantization_shift
                for offset in offsets:
                    others = (
                        simd.load(patch, channel * stride + i + offset, _LANE_COUNT) >> quantization_shift
                    )
                    is_pair = inside & simd.load(is_valid, i + offset, _LANE_COUNT) != 0
                    gaps = simd.select(is_pair, simd.subtract_absolute(values, others), 0)
                    simd.store(differences, difference_count, gaps)
                    difference_count += _LANE_COUNT
                    remaining_count += simd.count_true(gaps != 0)
            # Few distinct differences occur, so counting each is faster than dividing for every pair.
            weight_sum: Any = (pair_count - remaining_count) * _WEIGHT_UNIT
            difference = 0
            while remaining_count:
                difference += 1
                count = 0
                for i in range(0, difference_count, _LANE_COUNT):
                    count += simd.count_true(simd.load(differences, i, _LANE_COUNT) == difference)
                weight_sum += count * np.int32(np.float32(_WEIGHT_UNIT) / np.float32(difference + 1))
                remaining_count -= count
            spread = np.sqrt(pixel_count * simd.sum_lanes(square_sums) - value_sum * value_sum)
            measures[circle, channel, _HOMOGENEITY] = weight_sum / pair_count / _WEIGHT_UNIT
            measures[circle, channel, _MEAN] = value_sum / pixel_count * steps[channel] + origins[channel]
            measures[circle, channel, _SD] = spread / pixel_count * steps[channel]
