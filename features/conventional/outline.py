"""Asymmetry and border irregularity: the A and the B of the ABCD rule."""

import math

import cv2
import numpy as np

from features.conventional.columns import IRREGULARITY_NAMES
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_STEP
from features.measures.run_length import ROW, START, STOP

_MASK_CHANNEL = 3
"""A packed pixel has the bytes L*, a*, b* and mask."""


def measure_asymmetry(lesion: Lesion) -> np.ndarray:
    """Reflect the lesion about each principal axis and compare it with itself.

    Returns
    -------
    ndarray of shape (8,)
        In the order of `ASYMMETRY_NAMES`. For each axis: the fraction of pixels whose mirror image is outside
        the lesion, and the mean absolute difference in L*, a* and b* between the others and their
        mirror images.
    """
    center_y, center_x = lesion.region.centroids[0]
    planes = [*lesion.get_planes("lab"), lesion.cropped_mask.view(np.uint8)]
    packed_pixels = cv2.merge(planes).view(np.uint32)[..., 0]
    values = []
    for angle in (
        lesion.ellipse.angle,
        lesion.ellipse.angle + np.pi / 2,
    ):
        sums = np.zeros(4, np.int64)
        _compare_with_reflection(packed_pixels, lesion.region.runs, center_y, center_x, angle, sums)
        overlap_area = sums[_MASK_CHANNEL]
        values.append(1 - overlap_area / lesion.area)
        values.extend(sums[:_MASK_CHANNEL] * LEVEL_STEP["lab"] / overlap_area)
    return np.array(values)


def measure_irregularity(lesion: Lesion) -> np.ndarray:
    """Compare the outline with an ellipse, its convex hull and a circle, as in `IRREGULARITY_NAMES`."""
    major = lesion.ellipse.major_axis
    minor = lesion.ellipse.minor_axis
    # Ramanujan's approximation.
    ellipse_perimeter = np.pi / 2 * (3 * (major + minor) - np.sqrt((3 * major + minor) * (major + 3 * minor)))
    mask = lesion.cropped_mask.view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(contours, key=cv2.contourArea)
    hull_length = cv2.arcLength(cv2.convexHull(outline), closed=True)
    radii = np.hypot(*(outline[:, 0, ::-1] - lesion.region.centroids[0]).T)
    measures = {
        "border_ellipse_ratio": lesion.region.perimeters[0] / ellipse_perimeter,
        "border_hull_ratio": np.divide(cv2.arcLength(outline, closed=True), hull_length),
        "border_radial_variation": radii.std() / radii.mean(),
    }
    return np.array([measures[name] for name in IRREGULARITY_NAMES])


@kernel
def _compare_with_reflection(
    packed_pixels: np.ndarray,
    runs: np.ndarray,
    center_y: float,
    center_x: float,
    angle: float,
    sums: np.ndarray,
) -> None:
    """Over the pixels whose mirror image is in the mask, sum the absolute differences, and count the pixels.

    The four channels are packed into one uint32, so that one read fetches a mirrored pixel.
    """
    height = np.uint32(packed_pixels.shape[0])
    width = np.uint32(packed_pixels.shape[1])
    flat_pixels = packed_pixels.reshape(-1)
    mirror_indices = np.empty(width, np.uint32)
    mirrored = np.empty(width, np.uint32)
    cos = math.cos(2 * angle)
    sin = math.sin(2 * angle)
    for run in range(len(runs)):
        y = runs[run, ROW]
        start = runs[run, START]
        pixels = packed_pixels[y, start : runs[run, STOP]]
        dy = y - center_y
        dx = start - center_x
        first_x = np.float32(center_x + cos * dx + sin * dy + 0.5)
        first_y = np.float32(center_y + sin * dx - cos * dy + 0.5)
        for x in range(len(pixels)):
            offset = np.float32(np.int32(x))
            row = np.uint32(np.int32(np.floor(first_y + np.float32(sin) * offset)))
            column = np.uint32(np.int32(np.floor(first_x + np.float32(cos) * offset)))
            is_in_bounds = (row < height) & (column < width)
            mirror_indices[x] = np.uint32(row * width + column) if is_in_bounds else np.uint32(0)
            mirrored[x] = 0xFFFFFFFF * is_in_bounds
        for x in range(len(pixels)):
            mirrored[x] &= flat_pixels[mirror_indices[x]]
        for channel in range(4):
            shift = np.uint32(8 * channel)
            run_sum = np.int32(0)
            for x in range(len(pixels)):
                value = np.uint8(pixels[x] >> shift)
                other = np.uint8(mirrored[x] >> shift)
                difference = np.uint8(max(value, other) - min(value, other) + (channel == _MASK_CHANNEL))
                run_sum = np.int32(run_sum + (difference if mirrored[x] >> 24 else np.uint8(0)))
            sums[channel] += run_sum
