"""The density-based segmenter of Erol et al. (2017): a threshold, then DBSCAN on the dark pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.morphology import keep_main_components, make_disk, scale_length
from features.image.vignette import find_field_of_view

_EPS = 5
"""DBSCAN's neighborhood radius, in pixels at working size 750."""
_MIN_CORE_DENSITY = 60 / 81
"""A core pixel has at least 60 dark pixels among the 81 within that radius."""


def find_lesion(rgb: np.ndarray) -> tuple[NDArray[np.bool_], float]:
    """Return the lesion mask, and as confidence the fraction of the blue variance that the mask explains."""
    field_of_view = find_field_of_view(rgb)
    blue = cv2.extractChannel(rgb, 2)
    histogram = np.bincount(blue[field_of_view], minlength=256)
    dark_mask = (blue <= compute_intermeans_threshold(histogram)) & field_of_view
    clustered_mask = remove_noise_points(dark_mask, scale_length(_EPS, rgb, minimum=2))
    mask = keep_main_components(clustered_mask, min_score_fraction=1)
    lesion_levels = blue[mask & field_of_view]
    skin_levels = blue[field_of_view & ~mask]
    if not (lesion_levels.size and skin_levels.size):
        return np.zeros_like(mask), 0.0
    fraction = lesion_levels.size / histogram.sum()
    between_class_variance = fraction * (1 - fraction) * (lesion_levels.mean() - skin_levels.mean()) ** 2
    return mask, float(between_class_variance / blue[field_of_view].var())


def compute_intermeans_threshold(histogram: np.ndarray) -> int:
    """Return the level midway between the class means below and above it (Ridler and Calvard 1978)."""
    counts = histogram.cumsum()
    sums = (histogram * np.arange(histogram.size)).cumsum()
    threshold = int(sums[-1] / counts[-1])
    previous_threshold = None
    while threshold != previous_threshold and counts[threshold] < counts[-1]:
        lower_mean = sums[threshold] / counts[threshold]
        upper_mean = (sums[-1] - sums[threshold]) / (counts[-1] - counts[threshold])
        previous_threshold = threshold
        threshold = int((lower_mean + upper_mean) / 2)
    return threshold


def remove_noise_points(point_mask: NDArray[np.bool_], eps: int) -> NDArray[np.bool_]:
    """Return the points that DBSCAN assigns to a cluster. On a grid, counting neighbors is a convolution."""
    neighborhood = make_disk(eps)
    neighbor_counts = cv2.filter2D(
        point_mask.view(np.uint8), cv2.CV_32F, neighborhood, borderType=cv2.BORDER_CONSTANT
    )
    core_mask = point_mask & (neighbor_counts > round(_MIN_CORE_DENSITY * neighborhood.sum()) - 0.5)
    return point_mask & cv2.dilate(core_mask.view(np.uint8), neighborhood).view(bool)
