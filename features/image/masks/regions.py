"""Geometry and brightness of boolean regions."""

import cv2
import numpy as np

_THUMBNAIL_SIZE = 384


def subsample(values: np.ndarray) -> np.ndarray:
    """Take every nth row and column, so that no new value appears and the cost is independent of size."""
    step = -(-max(values.shape[:2]) // _THUMBNAIL_SIZE)
    return np.ascontiguousarray(values[::step, ::step])


def get_border_pixels(values: np.ndarray) -> np.ndarray:
    """Concatenate the first and last row and column."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def get_outer_boundary(region: np.ndarray, width: int = 1) -> np.ndarray:
    """Return the pixels outside `region` that are within `width` pixels of it, along a row or a column."""
    kernel = cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * width + 1, 2 * width + 1))
    return cv2.dilate(region.view(np.uint8), kernel).view(bool) & ~region


def fill_holes(region: np.ndarray) -> np.ndarray:
    """Add every area that `region` encloses."""
    contours, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros(region.shape, np.uint8), contours, -1, 1, cv2.FILLED).view(bool) | region


def compute_solidity(region: np.ndarray) -> float:
    """Return the area of a nonempty region divided by the area of its convex hull."""
    contours, _ = cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours))
    hull_area = cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 + 1
    return np.count_nonzero(region) / hull_area


def compute_brightness(rgb: np.ndarray, region: np.ndarray) -> float:
    """Return the median gray level (0-255) of `rgb` in a nonempty region."""
    return float(np.median(rgb[region].mean(axis=1)))


def compute_center_distance(region: np.ndarray) -> float:
    """Return the mean distance of a nonempty region from the center, in units of the frame's sides."""
    rows, columns = np.nonzero(region)
    return float(np.hypot(rows / region.shape[0] - 0.5, columns / region.shape[1] - 0.5).mean())


def compute_inradius(region: np.ndarray) -> float:
    """Return the radius in pixels of the largest disk inside `region`."""
    return float(cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3).max())


def compute_contact(region: np.ndarray, other: np.ndarray) -> float:
    """Return the fraction of the pixels next to `region` that belong to `other`."""
    boundary = get_outer_boundary(region)
    return float(other[boundary].mean()) if boundary.any() else 0.0


def erode_region(region: np.ndarray, kernel_size: int) -> np.ndarray:
    """Erode `region` with a square kernel."""
    return cv2.erode(region.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).view(bool)
