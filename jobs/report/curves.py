"""ROC, precision-recall and calibration curves, and the SVG encoding of all figures."""

import io
import re
import warnings
from collections.abc import Iterator
from typing import Literal

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.typing import ColorType
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, roc_curve

from jobs.learning.evaluation.predictions import Predictions
from jobs.learning.evaluation.reliability import split_into_bins
from jobs.schema.targets import Target

CURVE_COLOR = "#2458a6"
THRESHOLD_COLOR = "#c2410c"
REFERENCE_COLOR = "#98a2b3"
_MAX_LABEL_LENGTH = 36
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ufffe\uffff]")


def draw_roc_curves(predictions: Predictions, target: Target) -> Figure:
    """Draw the ROC curve of the positive class or of each class, with a dot at the decision rule."""
    figure, axes = create_figure("1 - specificity", "Sensitivity", reference_line=(0, 1))
    for name, problem, color, dot_color in _iter_problems(predictions, target):
        false_positive_rates, true_positive_rates, _ = roc_curve(problem.y, problem.probabilities)
        axes.plot(false_positive_rates, true_positive_rates, color=color, label=name, linewidth=1.3)
        rates = [problem.y_pred[problem.y == label].mean() for label in (0, 1)]
        axes.plot(*rates, "o", color=dot_color, markersize=5, clip_on=False, zorder=3)
    _add_class_legend(axes, "lower right")
    return figure


def draw_precision_recall_curves(predictions: Predictions, target: Target) -> Figure:
    """Draw precision against sensitivity, for the same classes as `draw_roc_curves`."""
    chance = predictions.y.mean() if predictions.is_binary else np.nan
    figure, axes = create_figure("Sensitivity (recall)", "Precision", reference_line=(chance, chance))
    for name, problem, color, dot_color in _iter_problems(predictions, target):
        precisions, recalls, _ = precision_recall_curve(
            problem.y, problem.probabilities, drop_intermediate=True
        )
        axes.plot(recalls, precisions, color=color, label=name, drawstyle="steps-post", linewidth=1.3)
        if problem.y_pred.any():
            point = (problem.y_pred[problem.y == 1].mean(), problem.y[problem.y_pred == 1].mean())
            axes.plot(*point, "o", color=dot_color, markersize=5, clip_on=False, zorder=3)
    _add_class_legend(axes, "lower left")
    return figure


def draw_calibration_curve(predictions: Predictions) -> Figure:
    """Draw observed frequency against predicted probability, with Wilson intervals."""
    labels = ("Predicted probability", "Observed fraction")
    if not predictions.is_binary:
        labels = ("Probability of the predicted class", "Fraction correct")
    figure, axes = create_figure(*labels, reference_line=(0, 1))
    outcomes, probabilities = predictions.get_outcomes()
    bins = split_into_bins(probabilities)
    predicted = [probabilities[rows].mean() for rows in bins]
    observed = [outcomes[rows].mean() for rows in bins]
    intervals = [
        binomtest(int(outcomes[rows].sum()), len(rows)).proportion_ci(method="wilson") for rows in bins
    ]
    axes.vlines(predicted, *np.transpose(intervals), color=CURVE_COLOR, alpha=0.35)
    axes.plot(predicted, observed, "o-", color=CURVE_COLOR, markersize=4)
    return figure


def _add_class_legend(axes: Axes, location: Literal["lower left", "lower right"]) -> None:
    curves = [line for line in axes.lines[1:] if line.get_marker() == "None"]
    if len(curves) > 1:
        labels = [shorten_label(str(curve.get_label())) for curve in curves]
        axes.legend(curves, labels, loc=location, fontsize=8, frameon=False, ncols=1 + len(curves) // 12)


def _iter_problems(
    predictions: Predictions, target: Target
) -> Iterator[tuple[str, Predictions, ColorType, ColorType]]:
    """Yield the class name, the binary predictions, and the colors of the curve and of its dot."""
    if predictions.is_binary:
        yield target.class_names[1], predictions, CURVE_COLOR, THRESHOLD_COLOR
        return
    palette = colormaps["tab10" if target.class_count <= 10 else "tab20"]
    for label in np.unique(predictions.y).tolist():
        color = palette(label % palette.N)
        yield target.class_names[label], predictions.select_class(label), color, color


def create_figure(x_label: str, y_label: str, reference_line: tuple[float, float]) -> tuple[Figure, Axes]:
    """Create unit axes with a dashed line whose heights at x = 0 and x = 1 are `reference_line`."""
    figure = Figure(figsize=(3.6, 3.5))
    axes = figure.add_axes((0.16, 0.14, 0.8, 0.82))
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.spines[["top", "right"]].set_visible(False)
    axes.plot((0, 1), reference_line, "--", color=REFERENCE_COLOR, linewidth=1)
    return figure, axes


def shorten_label(text: str) -> str:
    """Fit a user's text on one short line of a figure."""
    text = _INVALID_XML_CHARACTERS.sub(" ", text)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def encode_svg(figure: Figure) -> bytes:
    """Return `figure` as an SVG document, in which text stays editable and is never read as a formula."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    buffer = io.BytesIO()
    # A fixed salt and no metadata make the output reproducible.
    with rc_context({"svg.hashsalt": "dermascale", "svg.fonttype": "none"}), warnings.catch_warnings():
        # The viewer supplies the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return buffer.getvalue()
