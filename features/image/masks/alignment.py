"""Align a mask with its image, whatever their EXIF orientations are.

Images are measured in stored pixel order. A mask may have been drawn on the stored pixels, as those of
the ISIC challenges were, or on the upright image that a viewer shows.
"""

import numpy as np
from PIL import Image

from features.errors import InvalidImageError
from features.image.raster import TRANSPOSE_TO_STORED, TRANSPOSE_TO_UPRIGHT
from features.image.resample import WorkingImage, resize_mask

_MAX_ASPECT_ERROR = 0.01
_MIN_CONTRAST_RATIO = 1.02


def align_mask(
    indices: np.ndarray, mask_orientation: int, image: WorkingImage, *, prefer_upright: bool = False
) -> np.ndarray:
    """Rotate or mirror a mask into the stored pixel order of `image`, at the mask's own resolution.

    Parameters
    ----------
    indices : ndarray of uint8, shape (height, width)
        Class of each pixel.
    mask_orientation : int
        The mask file's own EXIF orientation.
    image : WorkingImage
    prefer_upright : bool
        Whether the mask was probably drawn on the upright image, if neither size nor contrast decides.

    Raises
    ------
    InvalidImageError
        If the aspect ratios differ in both orientations.
    """
    candidates = [indices]
    if mask_orientation != image.orientation:
        transposed = Image.fromarray(indices)
        if mask_orientation != 1:
            transposed = transposed.transpose(TRANSPOSE_TO_UPRIGHT[mask_orientation])
        if image.orientation != 1:
            transposed = transposed.transpose(TRANSPOSE_TO_STORED[image.orientation])
        candidates.insert(0 if prefer_upright else 1, np.asarray(transposed))
    candidates = [candidate for candidate in candidates if _has_aspect_ratio(candidate, image.original_size)]
    if not candidates:
        width, height = image.original_size
        raise InvalidImageError(
            f"the mask is {indices.shape[1]} x {indices.shape[0]} but the image is {width} x {height}; "
            "give a mask with the image's aspect ratio"
        )
    if len(candidates) == 1:
        return candidates[0]
    # A 180-degree rotation, a mirror or a square frame keeps the size, so the image content decides.
    default_contrast, other_contrast = (_compute_contrast(image.rgb, other > 0) for other in candidates)
    return candidates[1] if other_contrast > _MIN_CONTRAST_RATIO * default_contrast else candidates[0]


def _has_aspect_ratio(mask: np.ndarray, image_size: tuple[int, int]) -> bool:
    width, height = image_size
    mask_height, mask_width = mask.shape
    rounding_error = max(width, height, mask_width, mask_height)
    error = abs(width * mask_height - height * mask_width)
    return error <= max(rounding_error, _MAX_ASPECT_ERROR * width * mask_height)


def _compute_contrast(rgb: np.ndarray, mask: np.ndarray) -> float:
    """Return the distance between the mean colors inside and outside `mask`."""
    mask = resize_mask(mask, rgb.shape)
    if mask.all() or not mask.any():
        return 0.0
    return float(np.linalg.norm(rgb[mask].mean(axis=0) - rgb[~mask].mean(axis=0)))
