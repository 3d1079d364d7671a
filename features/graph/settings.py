"""Settings of the `graph` family."""

from typing import Literal

from pydantic import Field

from features.section import Section

Weighting = Literal["paper", "gaussian", "exponential"]


class Settings(Section):
    """Superpixel graphs."""

    nodes: int = Field(20, ge=3, le=100)
    """Number of graph nodes. SLIC starts with twice as many superpixels, which are then merged."""
    compactness: float = Field(14.0, ge=1, le=100)
    """SLIC compactness: the CIELAB distance that counts as much as a distance of one superpixel width."""
    weighting: Weighting = "paper"
    """Edge weight as a function of the distance d between two node descriptors, with z = (d - mean) / SD:
    `paper` is exp(-z^2), `gaussian` is exp(-(d / SD)^2) and `exponential` is exp(-|z|)."""
    color_signal: Literal["full", "min_max_median"] = "full"
    """Whether the color signal is the norm of the whole descriptor, or of its minima, maxima and medians."""
