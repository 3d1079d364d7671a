"""Median split (Ghantasala et al. 2013), color clusters (Moldovanu et al. 2021), gradients and skin."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

from features.color.columns import columns
from features.color.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["VERSION", "Settings", "columns", "compute", "identity"]

VERSION = 1


def compute(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Compute one value for each name in `columns(settings)`. An undefined value is not finite."""
    from features.color.analysis import analyze_colors

    return analyze_colors(lesion, settings).to_vector()


def identity(settings: Settings) -> dict[str, str]:
    """Hash the palette in use, so that a change to the default palette also invalidates stored values."""
    return {"palette": hashlib.sha256(repr(settings.get_palette()).encode()).hexdigest()[:16]}
