"""Mottling of the skin around a lesion, which increases with age and sun damage."""

import numpy as np

from features.color.columns import MOTTLING_NAMES, MOTTLING_PERCENTILES, MOTTLING_SIGMAS
from features.lesion import Lesion
from features.measures.coarse_grid import CoarseGrid
from features.measures.regions import Regions

_GRID_SIZE = 64
"""Cells along the frame's long side."""
_LOG_OFFSET = 8
"""Added to each level, so that the logarithm does not amplify the noise of dark pixels."""
_LOG_RGB_TO_CHANNELS = np.array([[40.0, 200, 0], [40, -200, 200], [40, 0, -200]])
"""The rows are R, G and B; the columns are light, red and yellow."""
_MIN_CELL_COUNT = 10


def build_skin_grid(lesion: Lesion) -> CoarseGrid:
    """Downsample the RGB levels of the wide ring of skin."""
    ring_region = Regions.from_labels(lesion.surroundings.wide_ring)
    return CoarseGrid.from_planes(
        lesion.surroundings.planes, ring_region, _GRID_SIZE / max(lesion.mask.shape)
    )


def measure_mottling(grid: CoarseGrid) -> np.ndarray:
    """Compute percentiles of band-pass filtered skin color.

    Each band is the difference between the logarithms of two successive Gaussian blurs, so a multiplicative
    color cast cancels.

    Returns
    -------
    ndarray of shape (63,)
        In the order of `MOTTLING_NAMES`. All NaN if fewer than 10 cells are skin.
    """
    mask = grid.mask
    cell_count = np.count_nonzero(mask)
    if cell_count < _MIN_CELL_COUNT:
        return np.full(len(MOTTLING_NAMES), np.nan)
    log_colors = np.log(grid.blur_colors((0, *MOTTLING_SIGMAS), mask) + _LOG_OFFSET)
    bands = log_colors[:-1] - log_colors[1:]
    sorted_values = np.sort(_LOG_RGB_TO_CHANNELS.T @ bands.swapaxes(1, 2))
    percentile_indices = np.array(MOTTLING_PERCENTILES) * (cell_count - 1) // 100
    return np.arcsinh(sorted_values[..., percentile_indices]).ravel()
