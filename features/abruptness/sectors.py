"""The clinical border score: the brightness step across the border in each of eight sectors."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from features.abruptness.border import Border
from features.abruptness.columns import SECTOR_COUNT
from features.abruptness.settings import Settings
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.distance import compute_squared_distances
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP


@dataclass(frozen=True)
class Sectors:
    """Eight equal sectors around the lesion's centroid."""

    center: np.ndarray
    """(y, x) in the frame."""
    start_angle: float
    """The direction of the major axis, from x towards y. Sector k starts at start_angle + k * pi / 4."""
    steps: np.ndarray
    """Mean gray level outside the border minus that inside. NaN for a sector that faces no skin."""
    is_abrupt: np.ndarray

    def to_vector(self) -> np.ndarray:
        """Return the sorted steps and then the number of abrupt sectors."""
        abrupt_count = np.nan if np.isnan(self.steps).all() else self.is_abrupt.sum()
        return np.append(np.sort(self.steps), abrupt_count)


def measure_sectors(lesion: Lesion, border: Border, settings: Settings) -> Sectors:
    """Compare the bands of `settings.step_width` pixels on the two sides of the border in each sector."""
    band_width = settings.step_width
    gray = cv2.cvtColor(lesion.image[border.box], cv2.COLOR_RGB2GRAY)
    center_y, center_x = lesion.centroid - border.origin
    start_angle = lesion.ellipse.angle

    def average_by_sector(band: np.ndarray) -> np.ndarray:
        sums, counts = np.zeros((2, SECTOR_COUNT), np.int64)
        _accumulate_sectors(
            gray, Regions.from_labels(band).runs, center_y, center_x, start_angle, sums, counts
        )
        return sums / counts

    squared_distances = compute_squared_distances(border.lesion_mask, band_width + 1)
    outer_band = border.skin_mask & (squared_distances <= band_width**2)
    inner_band = border.lesion_mask & (border.squared_depth <= band_width**2)
    steps = average_by_sector(outer_band) - average_by_sector(inner_band)
    return Sectors(lesion.centroid, start_angle, steps, np.abs(steps) >= settings.abrupt_step)


@kernel
def _find_sector(dy: float, dx: float, start_angle: float) -> int:
    return math.floor((math.atan2(dy, dx) - start_angle) / (2 * math.pi) * SECTOR_COUNT) % SECTOR_COUNT


@kernel
def _accumulate_sectors(
    gray: np.ndarray,
    runs: np.ndarray,
    center_y: float,
    center_x: float,
    start_angle: float,
    sums: np.ndarray,
    counts: np.ndarray,
) -> None:
    for run in range(len(runs)):
        y = runs[run, ROW]
        sector = _find_sector(y - center_y, runs[run, START] - center_x, start_angle)
        # A sector is convex, so it contains a whole run if it contains both ends.
        is_split = sector != _find_sector(y - center_y, runs[run, STOP] - 1 - center_x, start_angle)
        for x in range(runs[run, START], runs[run, STOP]):
            if is_split:
                sector = _find_sector(y - center_y, x - center_x, start_angle)
            sums[sector] += gray[y, x]
            counts[sector] += 1
