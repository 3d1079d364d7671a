"""Measurements of one image's focus, exposure and resemblance to dermoscopy."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.content import is_grayscale
from features.image.morphology import make_square
from features.image.vignette import find_field_of_view

_ANALYSIS_SIZE = 256
_RIM_WIDTH = 6
"""Pixels this close to a vignette are ignored, because its edge is sharp in a blurred image too."""
_BRIGHT_SKIN_PERCENTILE = 85
_CLIPPED_LEVEL = 245

_REFERENCE_BRIGHTNESS = 200
_FINE_SIGMA = 0.8
_COARSE_SIGMAS = (1.6, 3.2)
_TILE_SIZE = 15
_NOISE_LEVEL = 0.5
"""Added to the coarse contrast, so that compression noise on featureless skin does not count as detail."""
_SHARPEST_TILE_PERCENTILE = 99

_MIN_EDGE_CONTRAST = 0.15
_MAX_GREEN_A = -8
"""CIELAB a* below which a pixel is green or cyan. Skin is not, even under a wrong white balance."""
# Fractions of the field of view that dermoscopy images rarely exceed.
_TYPICAL_MAX_EDGE_FRACTION = 0.1
_TYPICAL_MAX_GREEN_FRACTION = 0.3
_TYPICAL_MAX_FLAT_FRACTION = 0.3


@dataclass(frozen=True)
class Appearance:
    """What `measure_appearance` returns. All values refer to the field of view, without the vignette.

    Attributes
    ----------
    sharpness : float
        Ratio of fine to coarse contrast in the sharpest part of the image.
    brightness : float
        Level of bright skin, from 0 to 255.
    clipped_fraction : float
        Fraction of pixels that are nearly white.
    atypicality : float
        Amount of strong edges, green or perfectly flat color, where 1 is about the most that dermoscopy has.
    grayscale : bool
    """

    sharpness: float
    brightness: float
    clipped_fraction: float
    atypicality: float
    grayscale: bool


def measure_appearance(rgb: NDArray[np.uint8], original_size: int) -> Appearance:
    """Measure an image at 256 pixels on its long side, or at its original size if that is smaller.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
        The image at the working size.
    original_size : int
        Long side of the source file. Enlarging an image to the working size must not count as blur.

    Returns
    -------
    Appearance
    """
    scale = min(_ANALYSIS_SIZE, original_size, max(rgb.shape)) / max(rgb.shape)
    image = _shrink_image(rgb, scale)
    field_of_view = find_field_of_view(image).view(np.uint8)
    is_visible = cv2.erode(field_of_view, np.ones((2 * _RIM_WIDTH + 1,) * 2, np.uint8), borderValue=(0,)) > 0
    if not is_visible[::2, ::2].any():
        is_visible[:] = True
    pixels = image[::2, ::2][is_visible[::2, ::2]]
    brightness = float(np.percentile(pixels.max(axis=1), _BRIGHT_SKIN_PERCENTILE))
    return Appearance(
        sharpness=_measure_sharpness(image, is_visible),
        brightness=brightness,
        clipped_fraction=float(np.mean(pixels.min(axis=1) >= _CLIPPED_LEVEL)),
        atypicality=_measure_atypicality(image, is_visible, brightness),
        grayscale=is_grayscale(rgb),
    )


def _shrink_image(image: np.ndarray, scale: float) -> np.ndarray:
    height, width = image.shape[:2]
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _measure_sharpness(image: np.ndarray, is_visible: np.ndarray) -> float:
    """Use the sharpest tiles, because most of an image that is in focus is smooth skin."""
    gray = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)
    samples = is_visible[::2, ::2]
    gray = gray * np.float32(
        _REFERENCE_BRIGHTNESS / max(np.percentile(gray[::2, ::2][samples], _BRIGHT_SKIN_PERCENTILE), 1)
    )
    fine, medium, coarse = (cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in (_FINE_SIGMA, *_COARSE_SIGMAS))

    def compute_tile_contrast(band: np.ndarray) -> np.ndarray:
        return np.sqrt(np.abs(cv2.blur(band**2, (_TILE_SIZE, _TILE_SIZE))[::2, ::2][samples]))

    ratios = compute_tile_contrast(gray - fine) / (compute_tile_contrast(medium - coarse) + _NOISE_LEVEL)
    return float(np.percentile(ratios, _SHARPEST_TILE_PERCENTILE))


def _measure_atypicality(image: np.ndarray, is_visible: np.ndarray, brightness: float) -> float:
    kernel = make_square(1)
    samples = is_visible[::2, ::2]
    half_size = samples.shape[::-1]
    red = cv2.resize(cv2.extractChannel(image, 0), half_size, interpolation=cv2.INTER_AREA)
    # Closing removes hair and ruler marks, and the median removes bubbles and glare.
    smoothed = cv2.medianBlur(cv2.morphologyEx(red, cv2.MORPH_CLOSE, kernel), 5)
    is_edge = cv2.morphologyEx(smoothed, cv2.MORPH_GRADIENT, kernel) > _MIN_EDGE_CONTRAST * brightness
    is_green = cv2.cvtColor(image[::2, ::2], cv2.COLOR_RGB2LAB)[..., 1] < 128 + _MAX_GREEN_A
    is_flat = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, kernel)[::2, ::2].max(axis=2) == 0
    return float(
        max(
            is_edge[samples].mean() / _TYPICAL_MAX_EDGE_FRACTION,
            is_green[samples].mean() / _TYPICAL_MAX_GREEN_FRACTION,
            is_flat[samples].mean() / _TYPICAL_MAX_FLAT_FRACTION,
        )
    )
