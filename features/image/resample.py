"""The only resampler, so that a stored image and the same file given directly have identical pixels."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from features.kernels import is_numba_loaded

_MIN_FILTER_SCALE = 1.25


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """An image at the working size, with the properties of its file that a mask is aligned by."""

    rgb: np.ndarray
    """sRGB uint8, shape (height, width, 3)."""
    unenlarged_rgb: np.ndarray
    """The file's own pixels if `rgb` is an enlargement of them, and otherwise `rgb`."""
    original_size: tuple[int, int]
    """(width, height) of the stored pixels, before any EXIF rotation."""
    orientation: int


def compute_working_shape(width: int, height: int, size: int) -> tuple[int, int]:
    """Return (rows, columns) after scaling the longer side to `size`."""
    scale = size / max(width, height)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def resize_to_working_size(rgb: Image.Image | np.ndarray, size: int) -> np.ndarray:
    """Resample an 8-bit RGB image so that its longer side is `size`, keeping the aspect ratio."""
    return resize_image(rgb, compute_working_shape(*_get_size(rgb), size))


def resize_image(rgb: Image.Image | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample an 8-bit RGB image with antialiasing.

    Parameters
    ----------
    rgb : PIL.Image.Image of mode RGB, or ndarray of uint8 with shape (height, width, 3)
    shape : tuple of int
        Starts with the rows and columns of the result.

    Returns
    -------
    ndarray of uint8, shape (rows, columns, 3)
    """
    width, height = _get_size(rgb)
    # Block averaging first halves the time for a large image. It stops short of the target size,
    # where the triangle filter would blur some columns much more than others.
    block_size = 1
    while min(width / shape[1], height / shape[0]) >= 2 * block_size * _MIN_FILTER_SCALE:
        block_size *= 2
    # Pillow filters vertically first if the rows shrink much more than the columns, which rounds differently.
    is_tall = -(-height // block_size) - shape[0] > 2 * max(-(-width // block_size) - shape[1], 0)
    if isinstance(rgb, np.ndarray) and is_numba_loaded() and not is_tall:
        from features.image.bilinear import resample_bilinear

        return resample_bilinear(rgb, block_size, shape)
    image = rgb if isinstance(rgb, Image.Image) else Image.fromarray(rgb)
    reduced = image.reduce(block_size) if block_size > 1 else image
    extent = (0, 0, width / block_size, height / block_size)
    return np.asarray(reduced.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, extent))


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample a boolean mask to the rows and columns at the start of `shape`."""
    if mask.shape == shape[:2]:
        return np.asarray(mask, bool).view(np.uint8) != 0
    levels = np.ascontiguousarray(mask, bool).view(np.uint8)
    if levels.max() > 1:  # Pillow's boolean arrays store True as 255.
        levels = np.minimum(levels, 1)
    # This interpolation is exact and rounds a half up.
    return cv2.resize(levels, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR_EXACT).view(bool)


def _get_size(rgb: Image.Image | np.ndarray) -> tuple[int, int]:
    return rgb.size if isinstance(rgb, Image.Image) else (rgb.shape[1], rgb.shape[0])
