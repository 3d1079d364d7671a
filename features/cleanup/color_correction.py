"""Color constancy and contrast stretching, both estimated inside the field of view."""

import cv2
import numpy as np

from features.image.vignette import find_field_of_view

_LEVELS = np.arange(256.0)
_MAX_GAIN = 3.0
"""Limits the amplification of noise in a dark channel or a flat image."""
_STRETCH_QUANTILES = np.array([0.01, 0.99])


def balance_color(rgb: np.ndarray, power: int) -> np.ndarray:
    """Apply Shades of Gray color constancy (Finlayson and Trezzi 2004), preserving the mean brightness.

    `power` is the order of the Minkowski norm. Power 1 is the gray world algorithm.
    """
    counts = _compute_histograms(rgb)
    illuminant = np.maximum((counts @ _LEVELS**power / counts.sum(axis=1)) ** (1 / power), 1)
    return _apply_lookup_table(rgb, _LEVELS[:, None] * np.minimum(illuminant.mean() / illuminant, _MAX_GAIN))


def stretch_contrast(rgb: np.ndarray) -> np.ndarray:
    """Stretch the 1st to 99th percentile with one linear map for all channels, which preserves hue."""
    cumulative_counts = _compute_histograms(rgb).sum(axis=0).cumsum()
    low, high = np.searchsorted(cumulative_counts, _STRETCH_QUANTILES * cumulative_counts[-1])
    gain = 255 / max(high - low, 255 / _MAX_GAIN)
    levels = (_LEVELS - (low + high) / 2) * gain + 127.5
    return _apply_lookup_table(rgb, np.column_stack([levels] * 3))


def _compute_histograms(rgb: np.ndarray) -> np.ndarray:
    field_of_view = find_field_of_view(rgb).view(np.uint8)
    histograms = [cv2.calcHist([rgb], [channel], field_of_view, [256], [0, 256]) for channel in range(3)]
    return np.array(histograms, float).reshape(3, 256)


def _apply_lookup_table(rgb: np.ndarray, table: np.ndarray) -> np.ndarray:
    return cv2.LUT(rgb, np.ascontiguousarray(table.round().clip(0, 255), np.uint8).reshape(256, 1, 3))
