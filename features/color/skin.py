"""Color statistics and texture of the ring of skin around the lesion."""

import numpy as np

from features.lesion import Lesion
from features.measures.color_spaces import convert_to_cie_planes
from features.measures.lbp import compute_lbp_codes, compute_lbp_fractions
from features.measures.pyramid import compute_pyramid_features
from features.measures.statistics import compute_statistics


def measure_skin(lesion: Lesion) -> np.ndarray:
    """Return `STATISTIC_NAMES` and `PYRAMID_NAMES` for L*, a* and b* in turn, and then `LBP_NAMES` for L*."""
    ring_mask = lesion.surroundings.ring
    ring_region = lesion.surroundings.ring_region
    lab_planes = convert_to_cie_planes(lesion.surroundings.planes, "lab", ring_region)
    statistics = compute_statistics(ring_region.compute_histograms(lab_planes)[0], "lab")
    channel_measures = np.hstack([statistics, compute_pyramid_features(list(lab_planes), ring_mask)])
    lbp_codes = compute_lbp_codes(lab_planes[0], ring_mask)
    return np.append(channel_measures, compute_lbp_fractions(lbp_codes, ring_region))
