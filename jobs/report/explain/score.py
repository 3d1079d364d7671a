"""The panels that explain a model's score: contributions and similar training cases."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from scipy.special import expit

from jobs.report.prediction_text import format_score
from jobs.report.text import escape_control_characters
from jobs.schema.results.prediction import ScoreExplanation

_MAX_BAR_COUNT = 10
_MAX_LABEL_LENGTH = 32
_RAISING_COLOR = "#c62828"
_LOWERING_COLOR = "#1565c0"
_CASE_GRID_SHAPE = (2, 3)


def draw_score(figure: SubFigure, explanation: ScoreExplanation, case_images: Sequence[np.ndarray]) -> None:
    """Draw panels (i) and (j). `case_images` has one RGB image for each similar case."""
    figure.suptitle(f"{format_score(explanation)} {explanation['notice']}", fontsize=12, y=0.97, wrap=True)
    bar_grid = figure.add_gridspec(left=0.14, right=0.47, top=0.78, bottom=0.14)
    _draw_contributions(figure.add_subplot(bar_grid[0]), explanation)
    figure.text(0.755, 0.83, "(j) Most similar training cases", ha="center", fontsize=11)
    if not case_images:
        figure.text(0.755, 0.45, "Give the training store with --store to see them.", ha="center")
    case_grid = figure.add_gridspec(
        *_CASE_GRID_SHAPE, left=0.52, right=0.99, top=0.77, bottom=0.02, wspace=0.04, hspace=0.2
    )
    for index, (case, rgb) in enumerate(zip(explanation["similar_cases"], case_images, strict=True)):
        axes = figure.add_subplot(case_grid[index])
        axes.imshow(rgb)
        axes.set_axis_off()
        name = _shorten_label(case["diagnosis"] or case["label"])
        axes.set_title(
            f"{_shorten_label(case['id'], 20)}: {name}, distance {case['distance']:.2f}", fontsize=8
        )


def _draw_contributions(axes: Axes, explanation: ScoreExplanation) -> None:
    bars = list(explanation["contributions"].items())
    if len(others := bars[_MAX_BAR_COUNT:]) > 1:
        bars[_MAX_BAR_COUNT:] = [(f"{len(others)} other groups", sum(value for _, value in others))]
    names, values = zip(*bars, strict=True)
    colors = [_RAISING_COLOR if value > 0 else _LOWERING_COLOR for value in values]
    container = axes.barh(range(len(bars)), values, color=colors, tick_label=list(map(_shorten_label, names)))
    axes.bar_label(container, fmt="{:+.2f}", padding=3)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.margins(x=0.15, y=0.02)
    baseline = expit(explanation["baseline_log_odds"])
    axes.set_title(
        f"(i) What moved the probability from {baseline:.2f}, that of median inputs, "
        f"to {explanation['probability']:.2f}",
        pad=14,
    )
    axes.set_xlabel(f"contribution to the log-odds of {_shorten_label(explanation['explained_class'])}")


def _shorten_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    text = escape_control_characters(text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"
