"""Shape, color statistics and texture of the whole lesion (after Annaby et al. 2021, section 6)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from features.conventional.columns import columns
from features.conventional.settings import Settings

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["VERSION", "Settings", "columns", "compute"]

VERSION = 1


def compute(lesion: Lesion, settings: Settings) -> np.ndarray:
    """Compute one value for each name in `columns(settings)`. An undefined value is not finite."""
    from features.conventional.analysis import compute_conventional_features

    return compute_conventional_features(lesion, settings)
