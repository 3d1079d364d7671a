"""Detection of black, blank and grayscale images. Intensities are 8-bit levels."""

import cv2
import numpy as np

from features.errors import NoLesion
from features.image.vignette import MIN_LIT_FRACTION, find_field_of_view

_MIN_EXPOSED_LEVEL = 20
"""A pixel is black if no channel reaches this level."""
_MIN_BLACK_FRACTION = 0.95
"""Below 1, so that a caption or a timestamp does not make a black image count as exposed."""
_MIN_LEVEL_RANGE = 7
"""An image is blank if the thumbnail cells in the field of view span fewer levels in every channel."""
_THUMBNAIL_SIZE = 32
_SAMPLES_PER_CELL_SIDE = 8
"""Each thumbnail cell is the mean of 8 x 8 samples, which averages out sensor noise."""

_FAST_PATH_THUMBNAIL_SIZE = 8
_FAST_PATH_MARGIN = 3
"""The fast path accepts only images that exceed both thresholds by this factor."""

_GRAYSCALE_SAMPLE_SIZE = 48
_MAX_GRAY_CHANNEL_DIFFERENCE = 2
_MIN_GRAY_FRACTION = 0.99
"""Below 1, so that a colored caption or marker does not make a grayscale image count as color."""


def check_not_blank(rgb: np.ndarray, mask: np.ndarray | None = None) -> None:
    """Reject an image that is black, or uniform within its field of view.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
    mask : ndarray of shape (height, width), bool, optional
        The given mask. A small lesion that is cut out on a black background is accepted only with it.

    Raises
    ------
    NoLesion
        If the image is black or blank.
    """
    if _has_obvious_contrast(rgb):
        return
    thumbnail = _make_thumbnail(rgb, _THUMBNAIL_SIZE)
    is_frame_black = _compute_black_fraction(thumbnail) >= _MIN_BLACK_FRACTION
    if is_frame_black and (mask is None or not mask.any() or _compute_black_fraction(rgb[mask]) >= 0.5):
        raise NoLesion("the image is black")
    field_of_view = find_field_of_view(rgb).view(np.uint8) * np.uint8(255)
    visible_cells = thumbnail[_make_thumbnail(field_of_view, _THUMBNAIL_SIZE) == 255]
    if not visible_cells.size or np.ptp(visible_cells, axis=0).max() < _MIN_LEVEL_RANGE:
        raise NoLesion("the image is blank")


def is_grayscale(rgb: np.ndarray) -> bool:
    """Return whether the three channels are equal, within compression error, almost everywhere."""
    red, green, blue = cv2.split(_sample_pixels(rgb, _GRAYSCALE_SAMPLE_SIZE))
    is_gray = cv2.max(cv2.absdiff(red, green), cv2.absdiff(blue, green)) <= _MAX_GRAY_CHANNEL_DIFFERENCE
    return bool(np.count_nonzero(is_gray) >= _MIN_GRAY_FRACTION * is_gray.size)


def is_blank_or_grayscale(rgb: np.ndarray) -> bool:
    """Return whether `check_not_blank` rejects the image or `is_grayscale` flags it."""
    try:
        check_not_blank(rgb)
    except NoLesion:
        return True
    return is_grayscale(rgb)


def _compute_black_fraction(pixels: np.ndarray) -> float:
    return float(np.mean(pixels.max(axis=-1) < _MIN_EXPOSED_LEVEL))


def _has_obvious_contrast(rgb: np.ndarray) -> bool:
    """Test a few fully lit cells, which accepts most images without computing their field of view."""
    cell_count = _FAST_PATH_THUMBNAIL_SIZE
    samples = _sample_pixels(rgb, cell_count * _SAMPLES_PER_CELL_SIDE)
    red = samples[..., 0].reshape(cell_count, _SAMPLES_PER_CELL_SIDE, cell_count, _SAMPLES_PER_CELL_SIDE)
    is_lit = red.min(axis=(1, 3)) > MIN_LIT_FRACTION * red.max()
    lit_cells = _make_thumbnail(samples, cell_count)[is_lit]
    return bool(
        lit_cells.size
        and lit_cells.max() >= _FAST_PATH_MARGIN * _MIN_EXPOSED_LEVEL
        and np.ptp(lit_cells, axis=0).max() >= _FAST_PATH_MARGIN * _MIN_LEVEL_RANGE
    )


def _sample_pixels(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_NEAREST)


def _make_thumbnail(image: np.ndarray, size: int) -> np.ndarray:
    samples = _sample_pixels(image, size * _SAMPLES_PER_CELL_SIDE)
    return cv2.resize(samples, (size, size), interpolation=cv2.INTER_AREA)
