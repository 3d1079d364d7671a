"""Structuring elements and binary mask operations shared by cleanup and segmentation."""

import cv2
import numpy as np
from numpy.typing import NDArray

REFERENCE_SIZE = 750
"""The working size at which the lengths in cleanup and segmentation are specified."""

_CENTRALITY_SCALE = 0.25
"""The distance from the frame center, as a fraction of the frame, at which a score falls to 1/e."""
_UPSCALE_BLUR_SIGMA = 1.2


def scale_length(length: float, image: np.ndarray, minimum: int = 1) -> int:
    """Convert a length in pixels at `REFERENCE_SIZE` to pixels of `image`."""
    return max(round(length * max(image.shape[:2]) / REFERENCE_SIZE), minimum)


def make_square(radius: int) -> NDArray[np.uint8]:
    """Return a square structuring element with side ``2 * radius + 1``."""
    return np.ones((2 * radius + 1,) * 2, np.uint8)


def make_disk(radius: int) -> NDArray[np.uint8]:
    """Return a disk-shaped structuring element."""
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (rows**2 + columns**2 <= radius**2).astype(np.uint8)


def keep_main_components(mask: NDArray[np.bool_], min_score_fraction: float) -> NDArray[np.bool_]:
    """Keep the largest and most central connected components, and fill their holes.

    Parameters
    ----------
    mask : ndarray of shape (height, width), bool
    min_score_fraction : float
        A component is kept if its score is at least this fraction of the best. The score is its area,
        weighted by a Gaussian of its distance from the frame center.

    Returns
    -------
    ndarray of shape (height, width), bool
    """
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    frame_size = np.array(mask.shape[::-1])
    scores = []
    for contour in contours:
        corner, extent = np.reshape(cv2.boundingRect(contour), (2, 2))
        center_distance = np.hypot(*((corner + extent / 2) / frame_size - 0.5))
        scores.append(cv2.contourArea(contour) * np.exp(-((center_distance / _CENTRALITY_SCALE) ** 2)))
    filtered_mask = np.zeros(mask.shape, np.uint8)
    min_score = min_score_fraction * max(scores, default=0)
    for contour, score in zip(contours, scores, strict=True):
        if score >= min_score and score > 0:
            cv2.fillPoly(filtered_mask, [contour], (1,))
    return filtered_mask.view(bool)


def upscale_mask(mask: NDArray[np.bool_], width: int, height: int) -> np.ndarray:
    """Resize a mask to uint8 values of 0 and 255, smoothing the border so that it is not pixelated."""
    levels: np.ndarray = mask.view(np.uint8) * np.uint8(255)
    if width > mask.shape[1]:
        levels = cv2.GaussianBlur(levels, (0, 0), _UPSCALE_BLUR_SIGMA)
    levels = cv2.resize(levels, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.threshold(levels, 127, 255, cv2.THRESH_BINARY, dst=levels)[1]
