"""The two plots: the graph spectra and the Higuchi fit."""

import numpy as np
from matplotlib.axes import Axes

from features.fractal.higuchi import HiguchiCurves
from features.graph.analysis import LesionGraph
from jobs.report.explain.canvas import draw_undefined_notice

_CHANNEL_COLORS = {"R": "#c62828", "G": "#2e7d32", "B": "#1565c0"}
_SIGNAL_MARKERS = {"color": "o", "geometry": "s", "texture": "^"}


def draw_spectra(axes: Axes, lesion_graph: LesionGraph | None) -> None:
    """Plot each signal's Fourier magnitudes on the graph that its own descriptor weights."""
    axes.set(title="Spectra on the weighted graphs", xlabel="Laplacian eigenvalue")
    axes.set_ylabel("magnitude of the coefficient")
    if lesion_graph is None:
        draw_undefined_notice(axes, "there is no graph")
        return
    for name, marker in _SIGNAL_MARKERS.items():
        spectrum = lesion_graph.graph.weighted_spectra[name]
        axes.plot(spectrum.eigenvalues, spectrum.magnitudes, marker=marker, ms=4, linewidth=0.7, label=name)
    # The constant component is about a hundred times larger than the others.
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.legend(loc="upper right")


def draw_higuchi_curves(axes: Axes, curves: HiguchiCurves) -> None:
    """Plot ln A(k) and the fitted line for R, G and B."""
    axes.set(title="Higuchi surface dimension", xlabel="ln k²", ylabel="ln A(k)")
    if np.isnan(curves.dimensions).all():
        draw_undefined_notice(axes, "the lesion is flat or too small")
        return
    x = curves.log_squared_steps
    for channel, (name, color) in enumerate(_CHANNEL_COLORS.items()):
        label = f"{name}: D = {curves.dimensions[channel]:.3f}"
        axes.plot(x, curves.log_areas[channel], "o", color=color, markersize=4)
        axes.plot(x, curves.fitted_log_areas[channel], color=color, linewidth=1, label=label)
    axes.legend(loc="upper right")
