"""Gray-level co-occurrence matrices (GLCM) at distance 1 in four directions, and their Haralick features."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.column_names import Haralick
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP
from features.measures.statistics import compute_quantile, summarize_distribution

GRAY_LEVEL_COUNT = 32
_BACKGROUND_LEVEL = GRAY_LEVEL_COUNT
_TABLE_SIZE = GRAY_LEVEL_COUNT + 1
_LANE_COUNT = 32
_CLIPPED_FRACTION = 0.005
_RIGHT, _DOWN_RIGHT, _DOWN, _DOWN_LEFT = range(4)


def compute_gray_ranges(histograms: np.ndarray) -> np.ndarray:
    """Return each histogram's (low, high) levels. The extremes are clipped so that glare sets no scale."""
    low = compute_quantile(histograms, _CLIPPED_FRACTION)
    high = compute_quantile(histograms, 1 - _CLIPPED_FRACTION)
    return np.stack([low, high], -1)


def compute_cooccurrence(planes: Sequence[np.ndarray], regions: Regions, ranges: np.ndarray) -> np.ndarray:
    """Count the pairs of adjacent pixels that lie in the same region.

    Parameters
    ----------
    planes : sequence of uint8 ndarray of shape (height, width)
    regions : Regions
    ranges : int ndarray of shape (plane_count, 2)
        Each plane's (low, high) range, which is quantized to 32 equal bins. Values beyond it are clipped.

    Returns
    -------
    int32 ndarray of shape (region_count, plane_count, 4, 32, 32)
        Asymmetric matrices for the directions right, down-right, down and down-left.
    """
    height, width = planes[0].shape
    matrices = np.zeros((regions.count, len(planes), 4, GRAY_LEVEL_COUNT, GRAY_LEVEL_COUNT), np.int32)
    quantized = np.full((height + 1, width + 2 + _LANE_COUNT), _BACKGROUND_LEVEL, np.uint8)
    triple_counts = np.zeros((_TABLE_SIZE + 1, _TABLE_SIZE, _TABLE_SIZE), np.int32)
    sorted_runs = regions.runs.take(np.argsort(regions.run_labels, kind="stable"), axis=0)
    region_stops = np.bincount(regions.run_labels, minlength=regions.count).cumsum().tolist()
    for label, (start, stop) in enumerate(pairwise([0, *region_stops])):
        runs = sorted_runs[start:stop]
        for plane, (low, high), pair_counts in zip(planes, ranges.tolist(), matrices[label], strict=True):
            _quantize_runs(plane, runs, low, high, quantized)
            _count_pairs(quantized, runs, triple_counts, pair_counts)
        _clear_runs(runs, quantized)
    return matrices


def compute_haralick_features(matrices: np.ndarray) -> np.ndarray:
    """Compute the features of each symmetrized matrix, and average the directions that contain a pair.

    Parameters
    ----------
    matrices : int32 ndarray of shape (..., 4, 32, 32)
        The result of `compute_cooccurrence`.

    Returns
    -------
    float64 ndarray of shape (..., 14)
        Indexed by `Haralick`. NaN if no direction contains a pair.
    """
    stacked = matrices.reshape(-1, GRAY_LEVEL_COUNT, GRAY_LEVEL_COUNT)
    features = np.zeros((len(stacked), len(Haralick)))
    _compute_haralick(stacked, np.zeros((len(stacked), 3, 2 * GRAY_LEVEL_COUNT)), features)
    by_direction = features.reshape(*matrices.shape[:-2], -1)
    return by_direction.sum(-2) / (by_direction[..., Haralick.ENERGY, None] > 0).sum(-2)


@kernel
def _quantize_runs(plane: np.ndarray, runs: np.ndarray, low: int, high: int, quantized: np.ndarray) -> None:
    # Rounded up, this fixed-point factor gives the exact quotient for every 8-bit value.
    factor = np.int32((GRAY_LEVEL_COUNT << 16) // (high - low + 1) + 1)
    lanes = simd.enumerate_lanes(np.uint8, _LANE_COUNT)
    for run in range(len(runs)):
        y = runs[run, ROW]
        stop = runs[run, STOP]
        for x in range(runs[run, START], stop, _LANE_COUNT):
            values = simd.load_padded(plane, y * plane.shape[1] + x, _LANE_COUNT)
            offsets = simd.minimum(simd.maximum(values, low), high) - low
            levels = simd.convert(simd.convert(offsets, np.int32) * factor >> 16, np.uint8)
            # The lanes beyond the run are background, or belong to a run that is written later.
            levels = simd.select(lanes < min(stop - x, _LANE_COUNT), levels, _BACKGROUND_LEVEL)
            simd.store(quantized, y * quantized.shape[1] + x + 1, levels)


@kernel
def _clear_runs(runs: np.ndarray, quantized: np.ndarray) -> None:
    for run in range(len(runs)):
        levels = quantized[runs[run, ROW], runs[run, START] + 1 : runs[run, STOP] + 1]
        for x in range(len(levels)):
            levels[x] = _BACKGROUND_LEVEL


@kernel
def _count_pairs(
    quantized: np.ndarray, runs: np.ndarray, triple_counts: np.ndarray, pair_counts: np.ndarray
) -> None:
    """Count pairs through triples, which halves the number of increments.

    A pixel with its right and lower neighbors contains pairs in three directions. The last slice of the
    scratch array `triple_counts` counts the fourth, and the array is zero on entry and on exit.
    Background pixels have a level of their own, so the loops need no branch.
    """
    flat_counts = triple_counts.reshape(-1)
    stride = quantized.shape[1]
    indices = np.empty((2, stride), np.uint16)
    for run in range(len(runs)):
        first = runs[run, ROW] * stride + runs[run, START]
        length = runs[run, STOP] - runs[run, START] + 1
        for x in range(0, length, _LANE_COUNT):
            levels = simd.convert(simd.load(quantized, first + x, _LANE_COUNT), np.uint16) * _TABLE_SIZE
            rights = simd.convert(simd.load(quantized, first + x + 1, _LANE_COUNT), np.uint16)
            belows = simd.convert(simd.load(quantized, first + stride + x, _LANE_COUNT), np.uint16)
            diagonals = simd.convert(simd.load(quantized, first + stride + x + 1, _LANE_COUNT), np.uint16)
            simd.store(indices, x, (levels + rights) * _TABLE_SIZE + belows)
            simd.store(indices, stride + x, levels + diagonals + _TABLE_SIZE**3)
        # Adjacent pixels often increment one counter, which stalls, so two halves of the run alternate.
        half_length = np.uint64(length // 2)
        for i in range(half_length):
            flat_counts[indices[0, i]] += 1
            flat_counts[indices[1, i]] += 1
            flat_counts[indices[0, i + half_length]] += 1
            flat_counts[indices[1, i + half_length]] += 1
        if length % 2:
            flat_counts[indices[0, length - 1]] += 1
            flat_counts[indices[1, length - 1]] += 1
    matrix_size = GRAY_LEVEL_COUNT * GRAY_LEVEL_COUNT
    zeros = simd.fill(np.int32(0), GRAY_LEVEL_COUNT)
    for level in range(_TABLE_SIZE + 1):
        down_counts = zeros
        for right in range(_TABLE_SIZE):
            index = (level * _TABLE_SIZE + right) * _TABLE_SIZE
            counts = simd.load(flat_counts, index, GRAY_LEVEL_COUNT)
            total = triple_counts[level, right, _BACKGROUND_LEVEL]
            triple_counts[level, right, _BACKGROUND_LEVEL] = 0
            if simd.pack_bits(counts != 0):
                simd.store(flat_counts, index, zeros)
                total += simd.sum_lanes(counts)
                down_counts = down_counts + counts
                if right < GRAY_LEVEL_COUNT:
                    direction = _DOWN_RIGHT if level == _TABLE_SIZE else _DOWN_LEFT
                    target = direction * matrix_size + right * GRAY_LEVEL_COUNT
                    simd.store(pair_counts, target, simd.load(pair_counts, target, GRAY_LEVEL_COUNT) + counts)
            if level < GRAY_LEVEL_COUNT and right < GRAY_LEVEL_COUNT:
                pair_counts[_RIGHT, level, right] = total
        if level < GRAY_LEVEL_COUNT:
            simd.store(pair_counts, _DOWN * matrix_size + level * GRAY_LEVEL_COUNT, down_counts)


@kernel
def _compute_haralick(matrices: np.ndarray, distributions: np.ndarray, features: np.ndarray) -> None:
    """`distributions` is zeroed scratch space for the distributions of i, i + j and |i - j|."""
    for index in range(len(matrices)):
        counts = matrices[index]
        marginal = distributions[index, 0]
        sums = distributions[index, 1]
        differences = distributions[index, 2]
        total = 0
        for i in range(GRAY_LEVEL_COUNT):
            for j in range(GRAY_LEVEL_COUNT):
                total += counts[i, j]
        if total == 0:
            continue
        second_moment = joint_entropy = 0.0
        for i in range(GRAY_LEVEL_COUNT):
            for j in range(i + 1):
                count = counts[i, j] + counts[j, i]
                if count:
                    probability = count * (0.5 / total)
                    mass = probability if i == j else 2 * probability
                    second_moment += mass * probability
                    joint_entropy -= mass * math.log2(probability)
                    marginal[i] += mass / 2
                    marginal[j] += mass / 2
                    sums[i + j] += mass
                    differences[i - j] += mass
        _, variance, marginal_entropy = summarize_distribution(marginal)
        sum_average, sum_variance, sum_entropy = summarize_distribution(sums)
        dissimilarity, difference_variance, difference_entropy = summarize_distribution(differences)
        contrast = difference_variance + dissimilarity * dissimilarity
        homogeneity = 0.0
        for k in range(GRAY_LEVEL_COUNT):
            homogeneity += differences[k] / (1 + k * k)
        information = max(2 * marginal_entropy - joint_entropy, 0.0)
        is_constant = variance < 1e-15

        row = features[index]
        row[Haralick.CONTRAST.value] = contrast
        row[Haralick.DISSIMILARITY.value] = dissimilarity
        row[Haralick.HOMOGENEITY.value] = homogeneity
        row[Haralick.ENERGY.value] = math.sqrt(second_moment)
        row[Haralick.CORRELATION.value] = 1.0 if is_constant else 1 - contrast / (2 * variance)
        row[Haralick.ENTROPY.value] = joint_entropy
        row[Haralick.VARIANCE.value] = variance
        row[Haralick.SUM_AVERAGE.value] = sum_average
        row[Haralick.SUM_VARIANCE.value] = sum_variance
        row[Haralick.SUM_ENTROPY.value] = sum_entropy
        row[Haralick.DIFFERENCE_VARIANCE.value] = difference_variance
        row[Haralick.DIFFERENCE_ENTROPY.value] = difference_entropy
        row[Haralick.INFORMATION_1.value] = 0.0 if is_constant else -information / marginal_entropy
        row[Haralick.INFORMATION_2.value] = math.sqrt(1 - math.exp(-2 * math.log(2.0) * information))
