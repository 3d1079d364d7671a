"""Separation of the dermatoscope's field of view from the black vignette around it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.morphology import make_square

MIN_LIT_FRACTION = 0.35
"""A pixel is lit if its red level exceeds this fraction of the level of bright skin."""

_BRIGHT_SKIN_PERCENTILE = 85
_COARSE_SIZE = 190
_MIN_COMPONENT_FRACTION = 0.01


def find_field_of_view(rgb: np.ndarray) -> NDArray[np.bool_]:
    """Find the part of the frame that is not vignette or black bars.

    The field of view is the convex hull of the lit pixels, so it includes a black lesion even where the
    frame cuts the lesion.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8

    Returns
    -------
    ndarray of shape (height, width), bool
    """
    height, width = rgb.shape[:2]
    step = max(round(max(height, width) / _COARSE_SIZE), 1)
    coarse_size = (max(width // step, 1), max(height // step, 1))
    red = cv2.extractChannel(cv2.resize(rgb, coarse_size, interpolation=cv2.INTER_NEAREST_EXACT), 0)
    lit_mask = (red > MIN_LIT_FRACTION * np.percentile(red[::4, ::4], _BRIGHT_SKIN_PERCENTILE)).view(np.uint8)
    # Opening removes captions and thin bright borders, which would extend the hull over the vignette.
    lit_mask = cv2.morphologyEx(lit_mask, cv2.MORPH_OPEN, make_square(2))
    contours = cv2.findContours(lit_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    min_area = _MIN_COMPONENT_FRACTION * lit_mask.size
    large_contours = [contour for contour in contours if cv2.contourArea(contour) > min_area]
    if not large_contours or lit_mask.all():
        return np.ones((height, width), bool)
    hull = cv2.convexHull(np.concatenate(large_contours))
    field_of_view = cv2.fillConvexPoly(np.zeros_like(lit_mask), hull, (255,))
    # The rim is only partly lit, so it is not a valid sample of skin.
    field_of_view = cv2.erode(field_of_view, make_square(2))
    return cv2.resize(field_of_view, (width, height), interpolation=cv2.INTER_LINEAR) > 127
