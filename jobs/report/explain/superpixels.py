"""The panel of the graph family: the nodes, the color-weighted edges and the color signal."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from features.graph.analysis import LesionGraph
from features.lesion import Lesion
from jobs.report.explain.canvas import (
    HIGHLIGHT_COLOR,
    draw_colorbar,
    draw_outlines,
    draw_undefined_notice,
    draw_zoomed_lesion,
    pad_to_frame,
)


def draw_superpixel_graph(
    axes: Axes, lesion: Lesion, lesion_graph: LesionGraph | None, node_count: int
) -> None:
    """Draw the graph over the lesion, or a notice if the lesion is too small for `node_count` nodes."""
    draw_zoomed_lesion(axes, lesion, "Superpixels and their graph")
    if lesion_graph is None:
        draw_undefined_notice(axes, f"too small for {node_count} nodes")
        return
    draw_outlines(axes, pad_to_frame(lesion, lesion_graph.node_map), color="white", linewidth=0.5)
    graph = lesion_graph.graph
    rows, columns = lesion.box
    points = lesion_graph.centroids[:, ::-1] + (columns.start, rows.start)
    edges = np.argwhere(np.triu(graph.adjacency))
    weights = graph.weights["color"][*edges.T]
    linewidths = 0.4 + 2.2 * weights / weights.max()
    lines = LineCollection(list(points[edges]), color=HIGHLIGHT_COLOR, linewidths=linewidths, zorder=2)
    axes.add_collection(lines, autolim=False)
    x, y = points.T
    markers = axes.scatter(x, y, s=60, c=graph.signals["color"], cmap="viridis", edgecolors="white", zorder=3)
    draw_colorbar(axes, markers, "color signal; edge width shows the weight")
