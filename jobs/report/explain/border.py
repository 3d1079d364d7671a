"""The panel of the abruptness family: circles along the border, and eight sectors."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Circle

from features.abruptness.analysis import BorderAnalysis
from features.abruptness.columns import SECTOR_COUNT
from features.abruptness.sectors import Sectors
from features.lesion import Lesion
from jobs.report.explain.canvas import draw_colorbar, draw_outlines, draw_undefined_notice, draw_zoomed_lesion

_LABEL_OFFSET = 0.07
"""Distance of a sector's label from the border, as a fraction of the bounding box's long side."""
_ABRUPT_COLOR = "#c62828"
_GRADUAL_COLOR = "#37474f"


def draw_border(axes: Axes, lesion: Lesion, analysis: BorderAnalysis) -> None:
    """Draw the sector steps, and the circles of one radius colored by the homogeneity of blue."""
    draw_zoomed_lesion(axes, lesion, "Border band and sector steps (red: abrupt)")
    draw_outlines(axes, lesion.mask, color="white", linewidth=0.8)
    _draw_sectors(axes, lesion, analysis.sectors)
    circle_sets = [circles for circles in analysis.circle_sets if len(circles.centers)]
    if not circle_sets:
        draw_undefined_notice(axes, "no circle fits along a border")
        return
    # Show the largest radius that leaves the center of the lesion visible.
    small_sets = [circles for circles in circle_sets if circles.radius < np.sqrt(lesion.area) / 12]
    circles = small_sets[-1] if small_sets else circle_sets[0]
    patches = [Circle((x, y), circles.radius) for y, x in circles.centers]
    band = PatchCollection(patches, cmap="viridis", edgecolor="white", linewidth=0.25)
    band.set_array(circles.get_measure("rgb_b", "homogeneity"))
    axes.add_collection(band, autolim=False)
    draw_colorbar(axes, band, f"homogeneity of blue in circles of radius {circles.radius}")


def _draw_sectors(axes: Axes, lesion: Lesion, sectors: Sectors) -> None:
    center_y, center_x = sectors.center
    offsets = np.argwhere(lesion.mask) - sectors.center
    pixel_distances = np.hypot(*offsets.T)
    pixel_angles = np.arctan2(*offsets.T)
    label_offset = _LABEL_OFFSET * max(lesion.cropped_mask.shape)

    def locate_outside_border(angle: float) -> tuple[float, float]:
        is_along_ray = np.cos(pixel_angles - angle) > np.cos(0.1)
        distance = pixel_distances[is_along_ray].max(initial=0) + label_offset
        return center_x + distance * np.cos(angle), center_y + distance * np.sin(angle)

    for index, (step, is_abrupt) in enumerate(zip(sectors.steps, sectors.is_abrupt, strict=True)):
        start_angle = sectors.start_angle + 2 * np.pi * index / SECTOR_COUNT
        end_x, end_y = locate_outside_border(start_angle)
        axes.plot([center_x, end_x], [center_y, end_y], color="white", linewidth=0.8, linestyle="--")
        if np.isfinite(step):
            fill_color = _ABRUPT_COLOR if is_abrupt else _GRADUAL_COLOR
            box = {"boxstyle": "round,pad=0.2", "facecolor": fill_color, "linewidth": 0}
            position = locate_outside_border(start_angle + np.pi / SECTOR_COUNT)
            axes.text(*position, f"{step:.1f}", color="white", size=8, ha="center", va="center", bbox=box)
