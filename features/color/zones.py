"""Color in concentric zones, from the lesion's center to its rim."""

import cv2
import numpy as np

from features.color.columns import ZONE_COUNT, ZONE_LIMITS, ZONE_MEASURE_NAMES
from features.lesion import Lesion
from features.measures.column_names import Statistic
from features.measures.regions import Regions
from features.measures.statistics import compute_statistics


def measure_zones(lesion: Lesion) -> np.ndarray:
    """Compare L*, a* and b* in each zone with the whole lesion. Ordered by zone, channel and measure."""
    zones = Regions.from_labels(_build_zone_map(lesion), ZONE_COUNT)
    histograms = zones.compute_histograms(lesion.get_planes("lab"))
    zone_statistics = compute_statistics(histograms, "lab")
    lesion_statistics = compute_statistics(histograms.sum(0, np.int32), "lab")
    lesion_sd = lesion_statistics[:, Statistic.SD]
    shift = zone_statistics[..., Statistic.MEAN] - lesion_statistics[:, Statistic.MEAN]
    measures = {
        "shift": shift,
        "scaled_shift": shift / lesion_sd,
        "sd_ratio": zone_statistics[..., Statistic.SD] / lesion_sd,
    }
    return np.stack([measures[name] for name in ZONE_MEASURE_NAMES], -1).ravel()


def _build_zone_map(lesion: Lesion) -> np.ndarray:
    """Label the bounding box with 0 outside the lesion, and with 1 to 4 from the center outwards."""
    ellipse = lesion.ellipse
    center_y, center_x = lesion.region.centroids[0]
    zone_map = np.full(lesion.cropped_mask.shape, ZONE_COUNT, np.uint8)
    for label, limit in reversed(list(enumerate(ZONE_LIMITS, 1))):
        axes = (ellipse.major_axis * limit, ellipse.minor_axis * limit)
        cv2.ellipse(zone_map, ((center_x, center_y), axes, np.degrees(ellipse.angle)), (label,), cv2.FILLED)
    return zone_map * lesion.cropped_mask.view(np.uint8)
