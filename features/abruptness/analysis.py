"""Measures a lesion's border with circles and sectors."""

from dataclasses import dataclass

import numpy as np

from features.abruptness.border import Border
from features.abruptness.circles import Circles, measure_circles
from features.abruptness.sectors import Sectors, measure_sectors
from features.abruptness.settings import Settings
from features.lesion import Lesion


@dataclass(frozen=True)
class BorderAnalysis:
    """The circles of each radius, in ascending order of radius, and the eight sectors."""

    circle_sets: list[Circles]
    sectors: Sectors

    def to_vector(self) -> np.ndarray:
        """Return all values of the family, in column order."""
        circle_vectors = [circles.to_vector() for circles in self.circle_sets]
        return np.concatenate([*circle_vectors, self.sectors.to_vector()])


@np.errstate(divide="ignore", invalid="ignore")
def analyze_border(lesion: Lesion, settings: Settings) -> BorderAnalysis:
    """Measure the texture along the lesion's border, and the brightness step across it."""
    border = Border(lesion, max_depth=max(*settings.radii, settings.step_width), margin=settings.step_width)
    is_level_set = settings.contraction == "level_set"
    circle_sets = []
    for radius in settings.radii:
        centers = border.sample_level_set(radius) if is_level_set else border.sample_scaled_outline(radius)
        circle_sets.append(measure_circles(lesion, centers, radius, settings.levels))
    return BorderAnalysis(circle_sets, measure_sectors(lesion, border, settings))
