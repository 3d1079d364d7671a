"""Lays out the panels of the explanation figure."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from features.abruptness.analysis import analyze_border
from features.color.analysis import analyze_colors
from features.fractal.higuchi import fit_higuchi_curves
from features.graph.analysis import build_lesion_graph
from features.lesion import Lesion
from features.settings import FeatureSettings
from jobs.report.explain.border import draw_border
from jobs.report.explain.canvas import HIGHLIGHT_COLOR, draw_frame, draw_outlines
from jobs.report.explain.colors import draw_clusters, draw_median_split
from jobs.report.explain.curves import draw_higuchi_curves, draw_spectra
from jobs.report.explain.score import draw_score
from jobs.report.explain.superpixels import draw_superpixel_graph
from jobs.schema.results.prediction import ScoreExplanation

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # An image ID may contain dollar signs.
    "text.parse_math": False,
}
_GRID_SPEC = {"left": 0.01, "right": 0.99, "top": 0.91, "bottom": 0.09, "wspace": 0.04, "hspace": 0.34}
_FEATURE_HEIGHT_INCHES = 8.4
_SCORE_HEIGHT_INCHES = 5.0
_WIDTH_RATIOS = (1, 1, 1, 0.17, 0.95)
"""The narrow, empty column leaves space for the axis labels of the plots."""


def draw_explanation(
    image_id: str,
    original_rgb: np.ndarray,
    lesion: Lesion,
    settings: FeatureSettings,
    score: ScoreExplanation | None = None,
    case_images: Sequence[np.ndarray] = (),
) -> Figure:
    """Draw the intermediate results of the graph, abruptness, color and fractal families.

    Parameters
    ----------
    image_id : str
        Shown in the title.
    original_rgb : uint8 ndarray of shape (height, width, 3)
        The image at the working size, before cleanup.
    lesion : Lesion
    settings : FeatureSettings
    score : ScoreExplanation, optional
        A model's result, for a further row of panels.
    case_images : sequence of ndarray
        The RGB image of each of its similar cases.

    Returns
    -------
    matplotlib.figure.Figure
        Panels (a) to (h), 2400 x 1260 pixels at the figure's resolution, and with `score` also (i) and (j).
    """
    lesion_graph = build_lesion_graph(lesion, settings.graph)
    color_analysis = analyze_colors(lesion, settings.color)
    with style.context(["default", _STYLE]):
        heights = [_FEATURE_HEIGHT_INCHES, _SCORE_HEIGHT_INCHES] if score else [_FEATURE_HEIGHT_INCHES]
        figure = Figure(figsize=(16, sum(heights)), dpi=150)
        grid = figure.add_gridspec(len(heights), height_ratios=heights)
        if score:
            draw_score(figure.add_subfigure(grid[1]), score, case_images)
        feature_figure = figure.add_subfigure(grid[0])
        panels = feature_figure.subplot_mosaic(
            "abc.d;efg.h", width_ratios=_WIDTH_RATIOS, gridspec_kw=_GRID_SPEC
        )
        feature_figure.suptitle(_format_title(image_id, lesion), fontsize=12)
        draw_frame(panels["a"], original_rgb, "Original")
        draw_frame(panels["b"], lesion.image, "Cleaned, with its border")
        draw_outlines(panels["b"], lesion.mask, color=HIGHLIGHT_COLOR, linewidth=1.2)
        draw_superpixel_graph(panels["c"], lesion, lesion_graph, settings.graph.nodes)
        draw_spectra(panels["d"], lesion_graph)
        draw_border(panels["e"], lesion, analyze_border(lesion, settings.abruptness))
        draw_median_split(panels["f"], lesion, color_analysis.median_split)
        draw_clusters(panels["g"], lesion, color_analysis.clusters)
        draw_higuchi_curves(panels["h"], fit_higuchi_curves(lesion, settings.fractal))
        for letter, panel in panels.items():
            panel.set_anchor("N")
            panel.set_title(f"({letter}) {panel.get_title()}")
    return figure


def _format_title(image_id: str, lesion: Lesion) -> str:
    quality = lesion.quality
    mask_description = "given mask"
    if quality.confidence is not None:
        mask_description = f"{quality.mask_source} mask, confidence {quality.confidence:.2f}"
    flags = [name.replace("_", " ") for name, value in asdict(quality).items() if value is True]
    printable_id = "".join(character if character.isprintable() else "?" for character in image_id)
    return f"{printable_id}: " + ", ".join([mask_description, f"{quality.area:.1%} of the frame", *flags])
