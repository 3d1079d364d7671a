"""Shape measures of regions."""

from dataclasses import dataclass

import numpy as np

from features.kernels import kernel
from features.measures.column_names import GEOMETRY_NAMES
from features.measures.regions import Regions
from features.measures.run_length import LABEL, ROW, START, STOP, SUM_Y

_NO_EXTENT = -(1 << 30)
_LEFT = 0


@dataclass(frozen=True)
class MomentEllipse:
    """The ellipse that has the same second central moments as a region."""

    major_axis: float
    """Full length in pixels."""
    minor_axis: float
    """Full length in pixels."""
    angle: float
    """Direction of the major axis in radians, from the x axis towards the y axis."""


def fit_moment_ellipse(region: Regions) -> MomentEllipse:
    """Return the moment ellipse of the region with label 0."""
    major_axes, minor_axes, angles = _compute_ellipse_parameters(region)
    return MomentEllipse(major_axes[0], minor_axes[0], angles[0])


def measure_geometry(regions: Regions) -> np.ndarray:
    """Measure the size and shape of each region.

    Returns
    -------
    float64 ndarray of shape (region_count, 10)
        In the order of `GEOMETRY_NAMES`. Lengths and areas are in pixels.
    """
    area = regions.areas
    major_axis, minor_axis, _ = _compute_ellipse_parameters(regions)
    extents = _compute_extents(regions)
    diameter = np.sqrt(4 / np.pi * area)
    aspect_ratio = minor_axis / major_axis
    measures = {
        "area": area,
        "equivalent_diameter": diameter,
        "compactness": diameter / major_axis,
        "circularity": 4 * np.pi * area / regions.perimeters**2,
        "solidity": area / _compute_hull_areas(extents),
        "rectangularity": area / _compute_box_areas(extents),
        "aspect_ratio": aspect_ratio,
        "eccentricity": np.sqrt(1 - aspect_ratio**2),
        "major_axis": major_axis,
        "minor_axis": minor_axis,
    }
    return np.column_stack([measures[name] for name in GEOMETRY_NAMES])


def _compute_ellipse_parameters(regions: Regions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the major axis, minor axis and angle of each region's moment ellipse."""
    mean_y, mean_x, mean_yy, mean_xy, mean_xx = (regions.moments[:, SUM_Y:] / regions.areas[:, None]).T
    variance_y = mean_yy - mean_y * mean_y
    variance_x = mean_xx - mean_x * mean_x
    covariance = mean_xy - mean_x * mean_y
    mean_eigenvalue = (variance_x + variance_y) / 2
    half_eigengap = np.hypot((variance_x - variance_y) / 2, covariance)
    major_axes = 4 * np.sqrt(mean_eigenvalue + half_eigengap)
    minor_axes = 4 * np.sqrt(np.maximum(mean_eigenvalue - half_eigengap, 0))
    angles = np.arctan2(2 * covariance, variance_x - variance_y) / 2
    return major_axes, minor_axes, angles


def _compute_extents(regions: Regions) -> np.ndarray:
    """Return the negated left and the right extent, in half pixels: (region_count, 2, half_row_count).

    The extents are those of the midpoints of the pixels' sides, as in scikit-image's convex hull.
    """
    half_row_count = 2 * int(regions.runs[-1, ROW]) + 3
    extents = np.full((regions.count, 2, half_row_count), _NO_EXTENT, np.int32)
    _update_extents(regions.runs, extents)
    return extents


def _compute_hull_areas(extents: np.ndarray) -> np.ndarray:
    region_count, _, half_row_count = extents.shape
    areas = np.zeros(region_count, np.int64)
    _count_hull_pixels(extents, np.empty(half_row_count, np.int64), areas)
    return areas


def _compute_box_areas(extents: np.ndarray) -> np.ndarray:
    is_occupied = extents[:, _LEFT, 1::2] > _NO_EXTENT
    heights = is_occupied.shape[1] - is_occupied.argmax(1) - is_occupied[:, ::-1].argmax(1)
    widths = extents.max(2).sum(1) // 2
    return heights * widths


@kernel
def _update_extents(runs: np.ndarray, extents: np.ndarray) -> None:
    for run in range(len(runs)):
        y = 2 * runs[run, ROW] + 1
        label = runs[run, LABEL]
        for side in range(2):
            x = -2 * runs[run, START] if side == _LEFT else 2 * (runs[run, STOP] - 1)
            extents[label, side, y - 1] = max(extents[label, side, y - 1], x)
            extents[label, side, y] = max(extents[label, side, y], x + 1)
            extents[label, side, y + 1] = max(extents[label, side, y + 1], x)


@kernel
def _count_hull_pixels(extents: np.ndarray, vertices: np.ndarray, areas: np.ndarray) -> None:
    """Build Andrew's monotone chain on each side, and count the pixel centers between the two chains."""
    for label in range(len(extents)):
        for side in range(2):
            x = extents[label, side]
            vertex_count = 0
            for y in range(len(x)):
                if x[y] == _NO_EXTENT:
                    continue
                while vertex_count > 1:
                    upper = vertices[vertex_count - 2]
                    lower = vertices[vertex_count - 1]
                    if (x[lower] - x[upper]) * (y - upper) > (x[y] - x[upper]) * (lower - upper):
                        break
                    vertex_count -= 1
                vertices[vertex_count] = y
                vertex_count += 1
            for vertex in range(vertex_count - 1):
                upper = vertices[vertex]
                lower = vertices[vertex + 1]
                for y in range(upper | 1, lower, 2):
                    weighted_x = x[upper] * (lower - y) + x[lower] * (y - upper)
                    areas[label] += weighted_x // (2 * (lower - upper)) + side
