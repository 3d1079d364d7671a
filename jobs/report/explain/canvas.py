"""Drawing primitives for image panels, in the frame's pixel coordinates."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from skimage.measure import find_contours

from features.lesion import Lesion

HIGHLIGHT_COLOR = "#00e5ff"
_VIEW_ASPECT_RATIO = 1.27
_VIEW_SCALE = 1.25
"""Size of a zoomed view relative to the lesion's bounding box."""


def draw_frame(axes: Axes, rgb: np.ndarray, title: str) -> None:
    """Show a whole image without axes."""
    axes.imshow(rgb)
    axes.set_title(title)
    axes.set_axis_off()


def draw_zoomed_lesion(axes: Axes, lesion: Lesion, title: str, rgb: np.ndarray | None = None) -> None:
    """Show the cleaned image, or `rgb` of the same size, zoomed to the lesion."""
    draw_frame(axes, lesion.image if rgb is None else rgb, title)
    rows, columns = lesion.box
    center_y = (rows.start + rows.stop - 1) / 2
    center_x = (columns.start + columns.stop - 1) / 2
    box_height, box_width = lesion.cropped_mask.shape
    half_height = _VIEW_SCALE * max(box_height, box_width / _VIEW_ASPECT_RATIO) / 2
    half_width = half_height * _VIEW_ASPECT_RATIO
    axes.set_xlim(center_x - half_width, center_x + half_width)
    axes.set_ylim(center_y + half_height, center_y - half_height)


def pad_to_frame(lesion: Lesion, label_map: np.ndarray) -> np.ndarray:
    """Pad a label map of the lesion's bounding box with zeros to the size of the frame."""
    frame = np.zeros(lesion.mask.shape, label_map.dtype)
    frame[lesion.box] = label_map
    return frame


def draw_outlines(axes: Axes, label_map: np.ndarray, *, color: str, linewidth: float) -> None:
    """Draw the boundary of every region whose label is not 0."""
    # Padding closes the contours of regions that touch the frame's edge.
    padded = np.pad(label_map, 1)
    lines = []
    for label in np.unique(label_map[label_map > 0]):
        lines += [contour[:, ::-1] - 1 for contour in find_contours(padded == label, 0.5)]
    axes.add_collection(LineCollection(lines, color=color, linewidth=linewidth), autolim=False)


def add_legend_axes(axes: Axes) -> Axes:
    """Add a thin horizontal strip below a panel."""
    return axes.inset_axes((0.05, -0.07, 0.9, 0.045))


def draw_colorbar(axes: Axes, mappable: ScalarMappable, label: str) -> None:
    """Draw a horizontal color bar below a panel."""
    legend_axes = add_legend_axes(axes)
    axes.figure.colorbar(mappable, legend_axes, orientation="horizontal", label=label, ticks=MaxNLocator(5))


def draw_undefined_notice(axes: Axes, reason: str) -> None:
    """State in the middle of a panel why its values are undefined."""
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    axes.text(0.5, 0.5, f"Undefined: {reason}", ha="center", va="center", transform=axes.transAxes, bbox=box)
