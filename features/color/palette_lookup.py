"""The nearest palette color of each pixel, from a table that is filled as new chromas appear."""

from functools import lru_cache

import numpy as np

from features.color.palette import Palette
from features.kernels import kernel
from features.measures.color_spaces import convert_colors_to_lab
from features.measures.nearest import assign_nearest_centers
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

_LEVEL_COUNT = 256


def assign_palette_colors(lab_planes: np.ndarray, region: Regions, palette: Palette) -> np.ndarray:
    """Return a uint8 map with k + 1 where color k is the nearest in CIELAB, and 0 outside `region`."""
    table = _get_table(palette)
    label_map = np.zeros(lab_planes.shape[1:], np.uint8)
    is_missing = np.zeros(_LEVEL_COUNT**2, bool)
    while _look_up_labels(lab_planes, region.runs, table, label_map, is_missing):
        chromas = np.flatnonzero(is_missing)
        table[chromas] = _compute_table_rows(chromas, palette)
    return label_map


@lru_cache(maxsize=8)
def _get_table(palette: Palette) -> np.ndarray:
    """Return labels by 256 a* + b* and L*, with 0 where unknown. Only the rows in use occupy memory."""
    return np.zeros((_LEVEL_COUNT**2, _LEVEL_COUNT), np.uint8)


def _compute_table_rows(chromas: np.ndarray, palette: Palette) -> np.ndarray:
    levels = np.broadcast_arrays(np.arange(_LEVEL_COUNT), *np.divmod(chromas[:, None], _LEVEL_COUNT))
    planes = np.array(levels, np.uint8)
    # Position has no weight in a palette lookup.
    centers = np.pad(convert_colors_to_lab(np.array(palette)), ((0, 0), (0, 2)))
    return assign_nearest_centers(planes, Regions.from_labels(np.ones(planes.shape[1:], bool)), centers)


@kernel
def _look_up_labels(
    lab_planes: np.ndarray, runs: np.ndarray, table: np.ndarray, label_map: np.ndarray, is_missing: np.ndarray
) -> bool:
    """Write the labels and flag the chromas that have none. Return whether any was flagged."""
    has_missing = False
    for run in range(len(runs)):
        y = np.uint32(runs[run, ROW])
        for x in range(np.uint64(runs[run, START]), np.uint64(runs[run, STOP])):
            chroma = np.uint32(lab_planes[1, y, x] * _LEVEL_COUNT + lab_planes[2, y, x])
            label = table[chroma, lab_planes[0, y, x]]
            label_map[y, x] = label
            if not label:
                is_missing[chroma] = has_missing = True
    return has_missing
