"""Statistics of 8-bit planes, computed from their histograms."""

import math

import numpy as np

from features.kernels import kernel
from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP
from features.measures.column_names import ColorSpace, Statistic


def compute_statistics(histograms: np.ndarray, *spaces: ColorSpace) -> np.ndarray:
    """Compute first-order statistics in each channel's units.

    Parameters
    ----------
    histograms : int32 ndarray of shape (..., 3 * len(spaces), 256)
    *spaces : ColorSpace
        The color spaces of the channels, in order.

    Returns
    -------
    float64 ndarray of shape (..., 3 * len(spaces), 8)
        Indexed by `Statistic`. NaN for an empty histogram, and for the skewness of a constant channel.
    """
    steps = np.concatenate([LEVEL_STEP[space] for space in spaces])
    origins = np.concatenate([LEVEL_ORIGIN[space] for space in spaces])
    statistics = np.full((*histograms.shape[:-1], len(Statistic)), np.nan)
    _summarize_histograms(histograms.reshape(-1, 256), steps, origins, statistics.reshape(-1, len(Statistic)))
    return statistics


def compute_quantile(histograms: np.ndarray, fraction: float) -> np.ndarray:
    """Return the lowest level (last axis) with at least `fraction` of the pixels at or below it."""
    cumulative = histograms.cumsum(-1)
    return (cumulative >= fraction * cumulative[..., -1:]).argmax(-1)


def fit_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the least-squares slope of each row's finite `y` values on `x`. NaN with fewer than two."""
    is_finite = np.isfinite(y)
    mean_x = (x * is_finite).sum(-1, keepdims=True) / is_finite.sum(-1, keepdims=True)
    centered_x = np.where(is_finite, x - mean_x, 0)
    return (centered_x * np.where(is_finite, y, 0)).sum(-1) / (centered_x * centered_x).sum(-1)


@kernel
def summarize_distribution(probabilities: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, variance and entropy in bits of a distribution over 0, 1, 2 and so on."""
    mean = variance = entropy = 0.0
    for k in range(len(probabilities)):
        mean += k * probabilities[k]
    for k in range(len(probabilities)):
        if probabilities[k] > 0:
            variance += (k - mean) * (k - mean) * probabilities[k]
            entropy -= probabilities[k] * math.log2(probabilities[k])
    return mean, variance, entropy


@kernel
def _summarize_histograms(
    histograms: np.ndarray, steps: np.ndarray, origins: np.ndarray, statistics: np.ndarray
) -> None:
    probabilities = np.empty(256, np.float64)
    for index in range(len(histograms)):
        counts = histograms[index]
        total = 0
        for level in range(256):
            total += counts[level]
        if total == 0:
            continue
        cumulative = min_level = max_level = twice_median = 0
        for level in range(256):
            probabilities[level] = counts[level] / total
            cumulative += counts[level]
            min_level += cumulative == 0
            max_level += cumulative < total
            twice_median += (2 * cumulative < total) + (2 * cumulative <= total)
        mean, variance, entropy = summarize_distribution(probabilities)
        third_moment = 0.0
        for level in range(min_level, max_level + 1):
            third_moment += (level - mean) * (level - mean) * (level - mean) * probabilities[level]
        step = steps[index % len(steps)]
        origin = origins[index % len(steps)]
        sd = math.sqrt(variance)

        row = statistics[index]
        row[Statistic.MIN.value] = min_level * step + origin
        row[Statistic.MAX.value] = max_level * step + origin
        row[Statistic.MEAN.value] = mean * step + origin
        row[Statistic.MEDIAN.value] = twice_median / 2 * step + origin
        row[Statistic.SD.value] = sd * step
        row[Statistic.VARIANCE.value] = variance * step * step
        row[Statistic.ENTROPY.value] = entropy
        row[Statistic.SKEWNESS.value] = third_moment / (variance * sd)
