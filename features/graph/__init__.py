"""Superpixel graphs and the spectra of signals on them (Annaby et al. 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from features.graph.columns import columns
from features.graph.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["VERSION", "Settings", "columns", "compute"]

VERSION = 1


def compute(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Compute one value for each name in `columns(settings)`. An undefined value is not finite."""
    from features.graph.analysis import compute_graph_features

    return compute_graph_features(lesion, settings)
