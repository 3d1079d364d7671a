"""Out-of-distribution detection for a whole batch, which notices a shift too small to flag single images."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, betaincinv

from jobs.learning.inference.novelty import FALSE_ALARM_RATE, NoveltyDetector

MAX_SAMPLE_ROWS = 2048
"""This many rows determine the medians of a batch precisely enough."""

_MIN_MEDIAN_ROWS = 5
_CASE_MIX_SQUARED_SHIFT = 0.16
"""A batch of melanomas alone, from the training source, moves the medians by about this much."""
_SAMPLING_SQUARED_SHIFT = 4.0
"""Divided by a row count, this bounds the sampling error of the medians. Its mean is 1.57."""
_CASE_MIX_FLAG_RATE = 4 * FALSE_ALARM_RATE
_SIGNIFICANCE_LEVEL = 0.005


@dataclass(frozen=True)
class BatchShift:
    """How a batch differs from the training images.

    Attributes
    ----------
    median_shift : float
        Root mean square, over the columns, of the batch's median in robust training deviations.
    is_out_of_distribution : bool
        Whether that shift, or the number of flagged images, exceeds what chance and case mix explain.
    """

    median_shift: float
    is_out_of_distribution: bool


def measure_batch_shift(
    detector: NoveltyDetector, sample: np.ndarray, is_flagged: np.ndarray, training_count: int
) -> BatchShift:
    """Compare a batch with the training images.

    Parameters
    ----------
    detector : NoveltyDetector
    sample : ndarray of shape (sample_count, column_count)
        Unscaled features of the batch, or of a random sample of it.
    is_flagged : bool ndarray of shape (image_count,)
        Whether each image of the batch is out of distribution.
    training_count : int
        Number of training images.

    Returns
    -------
    BatchShift
    """
    squared_shift = 0.0
    is_shifted = False
    if len(sample):
        medians = np.median(detector.scaling(sample), axis=0)[detector.scaling.factor > 0]
        squared_shift = float(np.mean(medians**2))
        limit = _CASE_MIX_SQUARED_SHIFT + _SAMPLING_SQUARED_SHIFT * (1 / len(sample) + 1 / training_count)
        is_shifted = len(sample) >= _MIN_MEDIAN_ROWS and squared_shift > limit
    # Limits that were set on few images may flag well over the nominal rate.
    tail_count = max(1, FALSE_ALARM_RATE * training_count)
    max_false_alarm_rate = betaincinv(tail_count, training_count + 1 - tail_count, 1 - _SIGNIFICANCE_LEVEL)
    ordinary_rate = max(_CASE_MIX_FLAG_RATE, max_false_alarm_rate)
    p_value = bdtrc(is_flagged.sum() - 1, len(is_flagged), ordinary_rate)
    return BatchShift(squared_shift**0.5, bool(is_shifted or p_value < _SIGNIFICANCE_LEVEL))
