"""Radial and tangential color gradients. In a regular lesion the radial component dominates."""

import math

import cv2
import numpy as np

from features.color.columns import GRADIENT_SIGMAS, GRADIENT_ZONE_NAMES, RADIAL_MEASURE_NAMES
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.coarse_grid import CoarseGrid, apply_gaussian_blur
from features.measures.color_spaces import LEVEL_STEP
from features.measures.covariance import compute_covariance_features

GRADIENT_FLOOR = 0.01
"""Added to mean magnitudes and SDs, so that a constant channel does not give a ratio of rounding errors."""
_EQUIVALENT_RADIUS = 20
"""The lesion is resampled to the area of a disk with a radius of this many cells."""
_MAX_GRID_SIZE = 128
_MAX_CELLS_PER_PIXEL = 4
_MASK_SIGMA = 6
_RIM_DEPTH_FRACTION = 0.3501
"""Of the maximum depth. Slightly above 0.35, which a cell can equal, so that rounding cannot move it."""
_RADIAL, _RADIAL_MAGNITUDE, _RADIAL_SQUARE, _TANGENTIAL_MAGNITUDE, _TANGENTIAL_PRODUCTS = range(5)
"""Indices of a channel's sums. `_TANGENTIAL_PRODUCTS` is the first of three, one for each channel."""


def build_lesion_grid(lesion: Lesion) -> CoarseGrid:
    """Resample the lesion's CIELAB levels. Only tiny, elongated or scattered masks reach the size limits."""
    scale = _EQUIVALENT_RADIUS / math.sqrt(lesion.area / math.pi)
    scale = min(scale, _MAX_GRID_SIZE / max(lesion.cropped_mask.shape), _MAX_CELLS_PER_PIXEL)
    return CoarseGrid.from_planes(lesion.get_planes("lab"), lesion.region, scale)


def measure_gradients(grid: CoarseGrid) -> np.ndarray:
    """Summarize the radial and tangential gradient components of L*, a* and b*.

    Parameters
    ----------
    grid : CoarseGrid
        The result of `build_lesion_grid`.

    Returns
    -------
    ndarray of shape (152,)
        Ordered by sigma, zone and `GRADIENT_MEASURE_NAMES`. NaN for a zone that has no cells.
    """
    mask = grid.mask.view(np.uint8)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # 0 outside, 1 in the core and 2 in the rim.
    zone_map = mask + (mask & (depth <= _RIM_DEPTH_FRACTION * depth.max()))
    colors = grid.blur_colors(GRADIENT_SIGMAS) * LEVEL_STEP["lab"]
    # Without blurring, an empty cell next to the lesion has no color. It takes that of the smallest blur.
    np.copyto(colors[0], colors[1], where=np.isnan(colors[0]))

    sums = np.zeros((len(GRADIENT_SIGMAS), len(GRADIENT_ZONE_NAMES), 3, _TANGENTIAL_PRODUCTS + 3))
    _accumulate_gradients(colors, apply_gaussian_blur(grid.coverage, _MASK_SIGMA), zone_map, sums)
    cell_counts = np.bincount(zone_map.ravel(), minlength=len(GRADIENT_ZONE_NAMES) + 1)[1:]
    means = sums / np.maximum(cell_counts, 1)[:, None, None]
    second_moments = means[..., _TANGENTIAL_PRODUCTS:] + GRADIENT_FLOOR**2 * np.eye(3)
    tangential_measures = compute_covariance_features(second_moments, variance_floor=0)
    values = np.concatenate([_summarize_radial_gradients(means), tangential_measures], -1)
    values[:, cell_counts == 0] = np.nan
    return values.ravel()


def _summarize_radial_gradients(means: np.ndarray) -> np.ndarray:
    """Return `RADIAL_MEASURE_NAMES` for each channel, of shape (sigma_count, zone_count, 9)."""
    radial_mean = means[..., _RADIAL]
    radial_magnitude = means[..., _RADIAL_MAGNITUDE] + GRADIENT_FLOOR
    radial_sd = np.sqrt(np.maximum(means[..., _RADIAL_SQUARE] - radial_mean**2, 0)) + GRADIENT_FLOOR
    tangential_magnitude = means[..., _TANGENTIAL_MAGNITUDE] + GRADIENT_FLOOR
    measures = {
        "ratio": np.log(radial_magnitude / tangential_magnitude),
        "trend": radial_mean / radial_magnitude,
        "variation": np.log(radial_sd / radial_magnitude),
    }
    return np.stack([measures[name] for name in RADIAL_MEASURE_NAMES], -1).reshape(*means.shape[:2], -1)


@kernel
def _accumulate_gradients(
    colors: np.ndarray, blurred_mask: np.ndarray, zone_map: np.ndarray, sums: np.ndarray
) -> None:
    """Project each color gradient onto the gradient of `blurred_mask` (radial) and across it (tangential)."""
    tangential = np.empty(3)
    for y in range(1, zone_map.shape[0] - 1):
        for x in range(1, zone_map.shape[1] - 1):
            if not zone_map[y, x]:
                continue
            mask_dy = blurred_mask[y + 1, x] - blurred_mask[y - 1, x]
            mask_dx = blurred_mask[y, x + 1] - blurred_mask[y, x - 1]
            # Doubled, because a central difference spans two cells. A cell without a direction contributes 0.
            norm = 2 * math.hypot(mask_dy, mask_dx) + 1e-6
            inward_y = mask_dy / norm
            inward_x = mask_dx / norm
            for sigma_index in range(len(colors)):
                grid = colors[sigma_index]
                zone_sums = sums[sigma_index, zone_map[y, x] - 1]
                for channel in range(3):
                    dy = grid[y + 1, x, channel] - grid[y - 1, x, channel]
                    dx = grid[y, x + 1, channel] - grid[y, x - 1, channel]
                    radial = dy * inward_y + dx * inward_x
                    tangential[channel] = dy * inward_x - dx * inward_y
                    zone_sums[channel, _RADIAL] += radial
                    zone_sums[channel, _RADIAL_MAGNITUDE] += abs(radial)
                    zone_sums[channel, _RADIAL_SQUARE] += radial * radial
                    zone_sums[channel, _TANGENTIAL_MAGNITUDE] += abs(tangential[channel])
                for channel in range(3):
                    for other in range(3):
                        product = tangential[channel] * tangential[other]
                        zone_sums[channel, _TANGENTIAL_PRODUCTS + other] += product
