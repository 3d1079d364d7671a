"""Detection of specular reflections: small, nearly white spots that are brighter than their neighborhood."""

import cv2
import numpy as np

from features.image.morphology import make_disk, make_square, scale_length

_MAX_SPOT_RADIUS = 7
"""In pixels at working size 750."""
_MIN_TOP_HAT_LEVEL = 40
_MIN_WHITENESS = 170
_SKIN_WHITENESS_PERCENTILE = 90


def find_glare(rgb: np.ndarray) -> np.ndarray:
    """Return a uint8 mask that is non-zero on reflections and on the bright rims of gel bubbles."""
    red, green, blue = cv2.split(rgb)
    whiteness = cv2.min(cv2.min(red, green), blue)
    top_hat = cv2.morphologyEx(whiteness, cv2.MORPH_TOPHAT, make_square(scale_length(_MAX_SPOT_RADIUS, rgb)))
    # The pale holes of a pigment network are brighter than its lines, but not brighter than the skin.
    threshold = max(_MIN_WHITENESS, np.percentile(whiteness[::8, ::8], _SKIN_WHITENESS_PERCENTILE))
    glare_mask = (top_hat >= _MIN_TOP_HAT_LEVEL) & (whiteness > int(threshold))
    return cv2.dilate(glare_mask.view(np.uint8), make_disk(scale_length(2, rgb)))
