"""The figures of a report, each of which is also written to `figures/<name>.svg`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jobs.learning.evaluation.predictions import Predictions
from jobs.report.curves import (
    CURVE_COLOR,
    REFERENCE_COLOR,
    THRESHOLD_COLOR,
    draw_calibration_curve,
    draw_precision_recall_curves,
    draw_roc_curves,
    encode_svg,
    shorten_label,
)
from jobs.report.training_text import PARTITION_TITLES, SCORE_TITLES, describe_exclusion, list_main_scores
from jobs.schema.results.metrics import Metrics
from jobs.schema.targets import Target

FIGURE_NAMES = ("roc", "precision_recall", "calibration", "confusion_matrix", "subgroups", "flow")
_ROW_INCHES = 0.2
_CHARACTER_INCHES = 0.075


def draw_figures(metrics: Metrics, predictions: Predictions, target: Target) -> dict[str, bytes]:
    """Return an SVG document for each of `FIGURE_NAMES`. In `metrics`, an undefined score is None."""
    figures = (
        draw_roc_curves(predictions, target),
        draw_precision_recall_curves(predictions, target),
        draw_calibration_curve(predictions),
        _draw_confusion_matrix(metrics["test"]["confusion_matrix"]),
        _draw_subgroups(metrics, list_main_scores(target.has_positive_class)),
        _draw_flow(metrics),
    )
    return dict(zip(FIGURE_NAMES, map(encode_svg, figures), strict=True))


def _draw_confusion_matrix(matrix: Mapping[str, Mapping[str, int]]) -> Figure:
    """Draw the counts, shaded by their fraction of the true class."""
    names = list(map(shorten_label, matrix))
    counts = np.array([list(row.values()) for row in matrix.values()])
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    margin = 0.55 + _CHARACTER_INCHES * max(map(len, names))
    size = margin + max(2, 0.45 * len(names)) + 0.1
    figure = Figure(figsize=(size, size))
    axes = figure.add_axes(
        (margin / size, margin / size, 1 - (margin + 0.1) / size, 1 - (margin + 0.1) / size)
    )
    axes.pcolor(fractions, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if fractions[row, column] > 0.55 else "black" if count else REFERENCE_COLOR
        axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=color, fontsize=9)
    centers = np.arange(len(names)) + 0.5
    axes.set_xticks(centers, names, rotation=90, fontsize=9)
    axes.set_yticks(centers, names, fontsize=9)
    axes.set(xlabel="Predicted", ylabel="Actual", ylim=(len(names), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure


def _draw_subgroups(metrics: Metrics, score_names: tuple[str, ...]) -> Figure:
    """Draw a forest plot, with a dashed line at the score of all test images."""
    overall: Mapping[str, Any] = metrics["test"]
    rows: list[tuple[str, Mapping[str, Any]]] = [("All test images", overall)]
    headings = {0}
    for column, levels in metrics["subgroups"].items():
        headings.add(len(rows))
        rows += [(column, {}), *levels.items()]
    height = _ROW_INCHES * len(rows) + 0.7
    figure = Figure(figsize=(9.5, height))
    grid = {"left": 0.33, "right": 0.985, "bottom": 0.3 / height, "top": 1 - 0.4 / height, "wspace": 0.14}
    panels = figure.subplots(1, len(score_names), gridspec_kw=grid)
    for axes, name in zip(panels, score_names, strict=True):
        estimates = [[scores.get(name), *scores.get(f"{name}_ci", [None] * 2)] for _, scores in rows]
        values, lower_bounds, upper_bounds = np.array(estimates, float).T
        for index in headings - {0}:
            axes.axhline(index, color="#e8ebf0", linewidth=0.8)
        axes.axvline(overall[name], linestyle="--", color=THRESHOLD_COLOR, linewidth=0.8)
        axes.hlines(np.arange(len(rows)), lower_bounds, upper_bounds, color=CURVE_COLOR, alpha=0.5)
        axes.plot(values, np.arange(len(rows)), "o", color=CURVE_COLOR, markersize=4)
        axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5), xticks=[0, 0.25, 0.5, 0.75, 1], yticks=[])
        axes.set_title(SCORE_TITLES[name], fontsize=10)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.text(0.32, 1 - 0.32 / height, "Images", ha="right", fontsize=10)
    for index, (label, scores) in enumerate(rows):
        y = 1 - (0.4 + _ROW_INCHES * (index + 0.72)) / height
        x, weight = (0.005, "bold") if index in headings else (0.02, "normal")
        figure.text(x, y, shorten_label(label), fontsize=9, weight=weight)
        figure.text(0.32, y, str(scores.get("images", "")), ha="right", fontsize=9)
    return figure


def _draw_flow(metrics: Metrics) -> Figure:
    """Draw how the images of the store were divided."""
    data = metrics["data"]
    exclusions = [f"{count:,} {describe_exclusion(reason)}" for reason, count in data["left_out"].items()]
    excluded_count = sum(data["left_out"].values())
    height = 2.9 + _ROW_INCHES * len(exclusions)
    figure = Figure(figsize=(7.5, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 7.5), ylim=(height, 0))
    axes.set_axis_off()
    box = {"boxstyle": "square,pad=0.5", "facecolor": "white", "edgecolor": CURVE_COLOR}

    def draw_box(x: float, y: float, text: str, alignment: str = "center") -> None:
        axes.text(x, y, text, ha=alignment, va="center", fontsize=9, bbox=box)

    used_y = height - 1.45
    exclusion_y = (0.25 + used_y) / 2
    axes.plot(
        [2.6, 2.6], [0.25, used_y + 0.45], [2.6, 3.1], [exclusion_y] * 2, color=CURVE_COLOR, linewidth=1
    )
    draw_box(2.6, 0.25, f"{data['images'] + excluded_count:,} images available")
    draw_box(3.1, exclusion_y, "\n".join([f"{excluded_count:,} left out", *exclusions]), "left")
    draw_box(2.6, used_y, f"{data['images']:,} labelled images in {data['groups']:,} groups")
    partitions = metrics["partitions"]
    positions = (1.3, 3.9) if len(partitions) == 2 else (2.6,)
    for x, (name, partition) in zip(positions, partitions.items(), strict=True):
        axes.plot([2.6, x, x], [used_y + 0.45] * 2 + [height - 0.5], color=CURVE_COLOR, linewidth=1)
        lines = [PARTITION_TITLES[name], f"{partition['images']:,} images in {partition['groups']:,} groups"]
        if not metrics["test"].get("classes"):
            lines.append(f"{partition['positives']:,} {list(partition['class_sizes'])[1]}")
        draw_box(x, height - 0.45, "\n".join(lines))
    return figure
