"""Assembles the conventional features in column order."""

import numpy as np

from features.conventional.covariation import measure_lab_covariation
from features.conventional.outline import measure_asymmetry, measure_irregularity
from features.conventional.settings import Settings
from features.lesion import Lesion
from features.measures.column_names import ColorSpace, list_channel_names
from features.measures.cooccurrence import (
    compute_cooccurrence,
    compute_gray_ranges,
    compute_haralick_features,
)
from features.measures.geometry import measure_geometry
from features.measures.lbp import compute_lbp_fractions
from features.measures.pyramid import compute_pyramid_features
from features.measures.statistics import compute_statistics


def compute_conventional_features(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Return all values of the family, in column order."""
    return np.concatenate(
        [
            measure_geometry(lesion.region).ravel(),
            measure_asymmetry(lesion),
            measure_irregularity(lesion),
            _measure_channels(lesion, settings.spaces).ravel(),
            compute_lbp_fractions(lesion.lbp_codes, lesion.region).ravel(),
            measure_lab_covariation(lesion),
        ]
    )


def _measure_channels(lesion: Lesion, spaces: tuple[ColorSpace, ...]) -> np.ndarray:
    """Return `CHANNEL_MEASURE_NAMES` for each channel, of shape (3 * len(spaces), 43)."""
    channel_names = list_channel_names(*spaces)
    planes = [plane for space in spaces for plane in lesion.get_planes(space)]
    histograms = np.concatenate([lesion.get_histograms(space) for space in spaces])

    # CIELAB and CIELUV have the same L*, so its texture is measured once.
    source_channels = np.arange(len(planes))
    if "lab" in spaces and "luv" in spaces:
        source_channels[channel_names.index("luv_l")] = channel_names.index("lab_l")
    unique_channels, texture_rows = np.unique(source_channels, return_inverse=True)
    unique_planes = [planes[channel] for channel in unique_channels]

    ranges = compute_gray_ranges(histograms[unique_channels])
    (haralick_features,) = compute_haralick_features(
        compute_cooccurrence(unique_planes, lesion.region, ranges)
    )
    texture = np.hstack([compute_pyramid_features(unique_planes, lesion.cropped_mask), haralick_features])
    return np.hstack([compute_statistics(histograms, *spaces), texture[texture_rows]])
