"""Higuchi's surface fractal dimension of each color channel (Moldovanu et al. 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from features.fractal.columns import columns
from features.fractal.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["VERSION", "Settings", "columns", "compute"]

VERSION = 1


def compute(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Compute one value for each name in `columns(settings)`. An undefined value is not finite."""
    from features.fractal.higuchi import fit_higuchi_curves

    return fit_higuchi_curves(lesion, settings).to_vector()
