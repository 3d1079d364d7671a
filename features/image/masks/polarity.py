"""Decide which side of a two-class mask is the lesion, and whether it is only an outline.

The nominal lesion is the nonzero or brighter class. It is overruled only on evidence from the shape of
the two regions and from the image, in which a lesion is normally darker than the skin around it.
"""

import cv2
import numpy as np

from features.image.errors import build_ambiguity_error
from features.image.masks.regions import (
    compute_brightness,
    compute_center_distance,
    compute_solidity,
    erode_region,
    fill_holes,
    get_border_pixels,
    get_outer_boundary,
    subsample,
)

_MARGIN_FRACTION = 0.015
"""Annotation tools often leave a margin this wide between a large lesion and the frame."""
_MIN_BORDER_FRACTION = 0.02
_MIN_LESION_FRACTION = 0.001
_MAX_HOLE_FRACTION = 0.03
_MIN_SOLIDITY = 0.6
_WEAK_CONTRAST = 4
_STRONG_CONTRAST = 20
_MAX_VIGNETTE_BRIGHTNESS = 40
_MAX_STROKE_FRACTION = 0.05
"""A stroke with less of the filled area than this leaves no doubt about where the border is."""
_MAX_OUTLINE_FRACTION = 0.3
_MAX_STROKE_WIDTH = 0.025
"""Relative to the longer side of the frame."""
_MAX_RING_FRACTION = 0.95


def is_inverted(mask: np.ndarray, rgb: np.ndarray, values: str) -> bool:
    """Return whether the False pixels of `mask` are the lesion.

    Parameters
    ----------
    mask : ndarray of bool, shape (height, width)
        The nominal lesion.
    rgb : ndarray of uint8, shape (height, width, 3)
    values : str
        Description of the mask's values, for the error message.

    Raises
    ------
    InvalidImageError
        If the shape and the image contradict each other.
    """
    margin = int(_MARGIN_FRACTION * min(mask.shape))
    window = slice(margin, -margin or None)
    mask = mask[window, window]
    border_fraction = get_border_pixels(mask).mean()
    if border_fraction < _MIN_BORDER_FRACTION or 1 - mask.mean() < _MIN_LESION_FRACTION:
        return False
    mask = np.ascontiguousarray(mask)
    rgb = rgb[window, window]
    complement = ~mask
    is_enclosed = border_fraction > 1 - _MIN_BORDER_FRACTION and not _touches_corner(complement)
    if not is_enclosed and compute_solidity(complement) < _MIN_SOLIDITY:
        return False  # Only scattered corners and edges remain: the lesion fills the frame.
    complement_brightness = compute_brightness(rgb, complement)
    surroundings = get_outer_boundary(complement, max(mask.shape) // 12 + 1)
    contrast = compute_brightness(rgb, surroundings) - complement_brightness
    is_small = complement.mean() < _MAX_HOLE_FRACTION
    if is_enclosed and is_small and contrast < _WEAK_CONTRAST:
        if contrast < -_STRONG_CONTRAST:
            return False  # A hole in a lesion that fills the frame.
        raise build_ambiguity_error(values, "it is inverted around a faint lesion, or has a small hole")
    if is_enclosed or compute_center_distance(complement) < compute_center_distance(mask):
        is_surrounding = border_fraction > 0.5 or compute_solidity(mask) < _MIN_SOLIDITY
        if border_fraction > 0.5 and contrast <= -_STRONG_CONTRAST:
            raise build_ambiguity_error(values, "it is inverted around a light lesion, or has a large hole")
        return contrast > (-_STRONG_CONTRAST if is_surrounding else _STRONG_CONTRAST)
    is_vignette = complement_brightness < _MAX_VIGNETTE_BRIGHTNESS and _touches_corner(complement)
    return border_fraction > 0.5 and contrast > 2 * _WEAK_CONTRAST and not is_vignette


def invert_mask(mask: np.ndarray) -> np.ndarray:
    """Return the complement of `mask`, without any blank margin that runs around the whole frame."""
    if get_border_pixels(mask).any():
        return ~mask
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    window = (slice(top, top + height), slice(left, left + width))
    inverted = np.zeros_like(mask)
    inverted[window] = ~mask[window]
    return inverted


def is_outline(mask: np.ndarray, rgb: np.ndarray, values: str) -> bool:
    """Return whether `mask` is a thin closed line around the lesion.

    Parameters are as in `is_inverted`, except that `mask` has full resolution and `rgb` is its thumbnail.
    """
    thumbnail = subsample(mask)
    if not thumbnail.any():
        return False
    is_thin = not erode_region(thumbnail, int(_MAX_STROKE_WIDTH * max(thumbnail.shape)) + 1).any()
    # Subsampling leaves gaps in a thin line, so that is filled at full resolution.
    filled = subsample(fill_holes(mask)) if is_thin else fill_holes(thumbnail)
    stroke_fraction = np.count_nonzero(thumbnail) / np.count_nonzero(filled)
    if is_thin and compute_solidity(filled) < _MIN_SOLIDITY:
        raise build_ambiguity_error(values, "it is an open outline, or scattered pixels")
    if stroke_fraction < _MAX_STROKE_FRACTION:
        return True
    if stroke_fraction < _MAX_OUTLINE_FRACTION * (2 if is_thin else 1):
        raise build_ambiguity_error(
            values, "it is an unfilled outline or a ring, too thick to locate a border"
        )
    if stroke_fraction < _MAX_RING_FRACTION and not filled.all():
        ring_brightness = compute_brightness(rgb, thumbnail)
        hole_contrast = ring_brightness - compute_brightness(rgb, filled & ~thumbnail)
        ring_contrast = compute_brightness(rgb, ~filled) - ring_brightness
        if hole_contrast > max(2 * _WEAK_CONTRAST, ring_contrast):
            raise build_ambiguity_error(values, "it is a ring around an area that is darker in the image")
    return False


def _touches_corner(region: np.ndarray) -> bool:
    return bool(region[[0, 0, -1, -1], [0, -1, 0, -1]].any())
