"""The panels of the color family: the median split and the color clusters."""

import numpy as np
from matplotlib.axes import Axes

from features.color.analysis import ColorMap
from features.color.median_cut import compute_luminance
from features.lesion import Lesion
from jobs.report.explain.canvas import add_legend_axes, draw_outlines, draw_zoomed_lesion, pad_to_frame

_MIN_LABELED_FRACTION = 0.08
"""A narrower bar has no space for its percentage."""
_BACKGROUND_RGB = (255, 255, 255)


def draw_median_split(axes: Axes, lesion: Lesion, median_split: ColorMap) -> None:
    """Draw each segment in its mean color."""
    _draw_color_map(axes, lesion, median_split, "Median split")


def draw_clusters(axes: Axes, lesion: Lesion, clusters: ColorMap) -> None:
    """Draw each pixel in its nearest palette color."""
    present_count = np.count_nonzero(clusters.fractions)
    title = f"Color clusters ({present_count} of {len(clusters.fractions)} present)"
    _draw_color_map(axes, lesion, clusters, title)


def _draw_color_map(axes: Axes, lesion: Lesion, color_map: ColorMap, title: str) -> None:
    lookup_table = np.vstack([_BACKGROUND_RGB, color_map.colors]) / 255
    draw_zoomed_lesion(axes, lesion, title, lookup_table[pad_to_frame(lesion, color_map.label_map)])
    draw_outlines(axes, lesion.mask, color="gray", linewidth=0.4)
    _draw_fraction_bar(add_legend_axes(axes), color_map.fractions, color_map.colors / 255)


def _draw_fraction_bar(axes: Axes, fractions: np.ndarray, colors: np.ndarray) -> None:
    axes.set(xlim=(0, 1), ylim=(-0.5, 0.5), xticks=[], yticks=[], xlabel="fraction of the lesion")
    axes.spines[:].set_visible(False)
    starts = fractions.cumsum() - fractions
    axes.barh(0, fractions, height=1, left=starts, color=colors, edgecolor="white", linewidth=0.4)
    for start, fraction, color in zip(starts, fractions, colors, strict=True):
        if fraction >= _MIN_LABELED_FRACTION:
            text_color = "black" if compute_luminance(color) > 0.5 else "white"
            x = start + fraction / 2
            axes.text(x, 0, f"{fraction:.0%}", color=text_color, size=7, ha="center", va="center_baseline")
