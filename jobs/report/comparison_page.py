"""comparison.html and its overlaid curves."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from jobs.learning.evaluation.comparison import SharedPredictions
from jobs.learning.metrics import compute_point_scores
from jobs.report.curves import encode_svg
from jobs.report.templating import render_template
from jobs.report.text import escape_control_characters
from jobs.report.training_text import SCORE_TITLES
from jobs.schema.results.comparison import ComparisonResult

_MAX_PANELS_PER_ROW = 4
_MAX_PANEL_COUNT = 16
_MAX_LABEL_LENGTH = 36
_LINE_STYLES = ("-", "--", ":", "-.")
_LEGEND_ROW_INCHES = 0.22

_CurveDrawer = Callable[[Axes, np.ndarray, np.ndarray, dict[str, float], dict], None]


def render_comparison(result: ComparisonResult, figures: Sequence[bytes]) -> str:
    """Render the page, with the SVG documents of `draw_overlaid_curves`."""
    return render_template("comparison.html", **result, figures=figures, score_titles=SCORE_TITLES)


def draw_overlaid_curves(shared: SharedPredictions) -> tuple[bytes, bytes]:
    """Return the ROC and the precision-recall figure as SVG. A diagnosis task has one panel per class."""
    with rc_context({"text.parse_math": False}):
        roc = _draw_panels(shared, _draw_roc_curve, "1 - specificity", "Sensitivity")
        precision_recall = _draw_panels(shared, _draw_precision_recall_curve, "Sensitivity", "Precision")
        return encode_svg(roc), encode_svg(precision_recall)


def _draw_panels(shared: SharedPredictions, draw_curve: _CurveDrawer, x_label: str, y_label: str) -> Figure:
    is_binary = shared.probabilities[0].ndim == 1
    class_sizes = np.bincount(shared.y)
    largest_classes = np.argsort(-class_sizes, kind="stable")[: np.count_nonzero(class_sizes)]
    labels = [1] if is_binary else largest_classes[:_MAX_PANEL_COUNT].tolist()
    column_count = min(len(labels), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(labels) / column_count)
    panel_inches = 4.2 if is_binary else 2.8
    height = panel_inches * row_count + _LEGEND_ROW_INCHES * len(shared.names)
    figure = Figure(figsize=(panel_inches * column_count, height), layout="constrained")
    colors = colormaps["tab10"]
    for position, label in enumerate(labels, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        title = f"{_shorten_label(shared.class_names[label])} ({class_sizes[label]:,} images)"
        axes.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
        axes.spines[["top", "right"]].set_visible(False)
        y = shared.y == label
        for index, probabilities in enumerate(shared.probabilities):
            scores = probabilities if is_binary else probabilities[:, label]
            style = {
                "color": colors(index % colors.N),
                "linestyle": _LINE_STYLES[index // colors.N % len(_LINE_STYLES)],
                "label": f"{index + 1}: {_shorten_label(shared.names[index])}",
            }
            point = compute_point_scores(y, scores, shared.predicted_labels[index] == label)
            draw_curve(axes, y, scores, point, style)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
    return figure


def _draw_roc_curve(
    axes: Axes, y: np.ndarray, scores: np.ndarray, point: dict[str, float], style: dict
) -> None:
    false_positive_rates, true_positive_rates, _ = roc_curve(y, scores)
    axes.plot(false_positive_rates, true_positive_rates, **style)
    axes.plot(1 - point["specificity"], point["sensitivity"], "o", color=style["color"], clip_on=False)


def _draw_precision_recall_curve(
    axes: Axes, y: np.ndarray, scores: np.ndarray, point: dict[str, float], style: dict
) -> None:
    precisions, recalls, _ = precision_recall_curve(y, scores, drop_intermediate=True)
    axes.plot(recalls, precisions, drawstyle="steps-post", **style)
    axes.plot(point["sensitivity"], point["precision"], "o", color=style["color"], clip_on=False)


def _shorten_label(text: str) -> str:
    text = escape_control_characters(text)
    return text if len(text) <= _MAX_LABEL_LENGTH else "\N{HORIZONTAL ELLIPSIS}" + text[-_MAX_LABEL_LENGTH:]
