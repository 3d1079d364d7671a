"""Border abruptness: texture in circles along the lesion's border (Erol et al. 2017)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from features.abruptness.columns import columns
from features.abruptness.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["VERSION", "Settings", "columns", "compute"]

VERSION = 1


def compute(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Compute one value for each name in `columns(settings)`. An undefined value is not finite."""
    from features.abruptness.analysis import analyze_border

    return analyze_border(lesion, settings).to_vector()
