"""The sequence of cleanup steps."""

import cv2
import numpy as np

from features.cleanup.color_correction import balance_color, stretch_contrast
from features.cleanup.glare import find_glare
from features.cleanup.hair import find_hair
from features.cleanup.inpaint import inpaint_holes
from features.image.settings import CleanupSettings

_MINKOWSKI_POWERS = {"grey_world": 1, "shades_of_grey": 6}


def clean_image(rgb: np.ndarray, settings: CleanupSettings) -> np.ndarray:
    """Run the enabled cleanup steps.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
        The image at the working size. It is not modified.
    settings : CleanupSettings

    Returns
    -------
    ndarray of shape (height, width, 3), uint8
        The cleaned image, or `rgb` itself if no step is enabled.
    """
    if settings.hair:
        rgb = inpaint_holes(rgb, find_hair(rgb))
    if settings.glare:
        rgb = inpaint_holes(rgb, find_glare(rgb))
    if settings.denoise:
        rgb = cv2.medianBlur(rgb, 3)
    if settings.color != "none":
        rgb = balance_color(rgb, _MINKOWSKI_POWERS[settings.color])
    if settings.contrast:
        rgb = stretch_contrast(rgb)
    return rgb
