"""Computes a lesion's color maps and assembles the color features in column order."""

from dataclasses import dataclass

import numpy as np

from features.color.columns import SEGMENT_COUNT
from features.color.gradients import build_lesion_grid, measure_gradients
from features.color.median_cut import apply_median_cut, compute_luminance, sort_by_luminance
from features.color.mottling import build_skin_grid, measure_mottling
from features.color.palette import DERMOSCOPIC_COLORS, Palette
from features.color.palette_lookup import assign_palette_colors
from features.color.segments import measure_segments
from features.color.settings import Settings
from features.color.skin import measure_skin
from features.color.zones import measure_zones
from features.lesion import Lesion
from features.measures.color_spaces import LEVEL_STEP

_MIN_COLOR_FRACTION = 0.05
"""A dermoscopic color counts as present if it covers this fraction of the lesion."""


@dataclass(frozen=True)
class ColorMap:
    """A partition of the lesion's pixels by color."""

    label_map: np.ndarray
    """Covers the lesion's bounding box, with 0 outside the lesion and k + 1 on color k."""
    colors: np.ndarray
    """RGB from 0 to 255, of shape (color_count, 3)."""
    fractions: np.ndarray
    """The fraction of the lesion that each color covers."""


@dataclass(frozen=True)
class ColorAnalysis:
    """The color maps of a lesion, and each group of its color features."""

    median_split: ColorMap
    """Sorted from dark to light."""
    clusters: ColorMap
    dermoscopic: ColorMap
    """In the order of `DERMOSCOPIC_COLORS`."""
    lesion_measures: np.ndarray
    segment_measures: np.ndarray
    zone_measures: np.ndarray
    gradient_measures: np.ndarray
    skin_measures: np.ndarray
    mottling_measures: np.ndarray

    def to_vector(self) -> np.ndarray:
        """Return all values of the family, in column order."""
        color_count = np.count_nonzero(self.dermoscopic.fractions >= _MIN_COLOR_FRACTION)
        return np.concatenate(
            [
                self.lesion_measures,
                self.segment_measures.ravel(),
                self.clusters.fractions,
                self.dermoscopic.fractions,
                [color_count],
                self.zone_measures,
                self.gradient_measures,
                self.skin_measures,
                self.mottling_measures,
            ]
        )


@np.errstate(divide="ignore", invalid="ignore")
def analyze_colors(lesion: Lesion, settings: Settings) -> ColorAnalysis:
    """Partition the lesion by color, and measure the partitions, the zones, the gradients and the skin."""
    space = settings.space
    bins = apply_median_cut(
        lesion.get_planes(space),
        lesion.cropped_mask,
        lesion.get_histograms(space),
        LEVEL_STEP[space],
        SEGMENT_COUNT,
    )
    segments, mean_colors = sort_by_luminance(bins, lesion.get_planes("rgb"))
    segment_map = segments.to_label_map(lesion.cropped_mask.shape)
    skin_color = lesion.surroundings.skin_colour
    return ColorAnalysis(
        median_split=ColorMap(segment_map, mean_colors, segments.areas / lesion.area),
        clusters=_quantize_colors(lesion, settings.get_palette()),
        dermoscopic=_quantize_colors(lesion, tuple(DERMOSCOPIC_COLORS.values())),
        lesion_measures=np.array([lesion.area, *lesion.centroid, *skin_color, compute_luminance(skin_color)]),
        segment_measures=measure_segments(lesion, segments, segment_map, mean_colors),
        zone_measures=measure_zones(lesion),
        gradient_measures=measure_gradients(build_lesion_grid(lesion)),
        skin_measures=measure_skin(lesion),
        mottling_measures=measure_mottling(build_skin_grid(lesion)),
    )


def _quantize_colors(lesion: Lesion, palette: Palette) -> ColorMap:
    """Assign each lesion pixel to the nearest palette color in CIELAB."""
    label_map = assign_palette_colors(lesion.get_planes("lab"), lesion.region, palette)
    histogram = lesion.region.compute_histograms(label_map[None]).ravel()
    return ColorMap(label_map, np.array(palette), histogram[1 : len(palette) + 1] / lesion.area)
