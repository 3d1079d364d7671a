"""Column names of the `color` family, and the constants that they depend on."""

from features.color.palette import DERMOSCOPIC_COLORS
from features.color.settings import Settings
from features.measures.column_names import (
    COVARIANCE_NAMES,
    LBP_NAMES,
    PYRAMID_NAMES,
    STATISTIC_NAMES,
    list_channel_names,
    list_numbered_names,
)

LESION_MEASURE_NAMES = ("area", "centroid_y", "centroid_x", "skin_r", "skin_g", "skin_b", "skin_luminance")

SEGMENT_COUNT = 4
PERIMETER_NAMES = (
    "perimeter",
    "external_perimeter",
    "internal_perimeter",
    "largest_blob_perimeter",
    "largest_blob_external_perimeter",
    "largest_blob_internal_perimeter",
)
SEGMENT_MEASURE_NAMES = (
    "area",
    "area_share",
    "ring_value",
    "ring_ratio",
    "blobs",
    "filled_blobs",
    "largest_blob_area",
    "largest_blob_filled_area",
    "largest_blob_share",
    *PERIMETER_NAMES,
    *(f"normalized_{name}" for name in PERIMETER_NAMES),
    *(f"{name}_{channel}" for name in ("mean", "relative", "drop", "normalized_drop") for channel in "rgb"),
    "luminance",
    "relative_luminance",
    "skin_distance",
    "red_chromaticity",
    "centroid_y",
    "centroid_x",
    "distance",
    "normalized_distance",
    "mean_distance",
    "normalized_mean_distance",
)

ZONE_LIMITS = (0.35, 0.6, 0.85)
"""Outer limits of the inner zones, as fractions of the axes of the lesion's moment ellipse."""
ZONE_COUNT = len(ZONE_LIMITS) + 1
ZONE_MEASURE_NAMES = ("shift", "scaled_shift", "sd_ratio")

GRADIENT_SIGMAS = (0, 1, 2, 4)
"""Gaussian blurs at which gradients are computed, in units of 1/20 of the lesion's equivalent radius."""
GRADIENT_ZONE_NAMES = ("core", "rim")
RADIAL_MEASURE_NAMES = ("ratio", "trend", "variation")
GRADIENT_MEASURE_NAMES = (
    *(f"radial_{channel}_{name}" for channel in "lab" for name in RADIAL_MEASURE_NAMES),
    *(f"tangential_{name}" for name in COVARIANCE_NAMES),
)

MOTTLING_SIGMAS = (1, 2, 4)
"""Gaussian blurs, in units of 1/64 of the frame's long side."""
MOTTLING_PERCENTILES = (2, 10, 30, 50, 70, 90, 98)
MOTTLING_NAMES = tuple(
    f"skin_mottling{sigma}_{channel}_p{percentile:02}"
    for sigma in MOTTLING_SIGMAS
    for channel in ("light", "red", "yellow")
    for percentile in MOTTLING_PERCENTILES
)


def columns(settings: Settings) -> list[str]:
    """Return the column names, without the family prefix."""
    lab_channels = list_channel_names("lab")
    return [
        *LESION_MEASURE_NAMES,
        *(
            f"split{number}_{name}"
            for number in range(1, SEGMENT_COUNT + 1)
            for name in SEGMENT_MEASURE_NAMES
        ),
        *list_numbered_names("cluster", len(settings.get_palette())),
        *(f"share_{name}" for name in DERMOSCOPIC_COLORS),
        "dermoscopic_colors",
        *(
            f"zone{number}_{channel}_{name}"
            for number in range(1, ZONE_COUNT + 1)
            for channel in lab_channels
            for name in ZONE_MEASURE_NAMES
        ),
        *(
            f"gradient{sigma}_{zone}_{name}"
            for sigma in GRADIENT_SIGMAS
            for zone in GRADIENT_ZONE_NAMES
            for name in GRADIENT_MEASURE_NAMES
        ),
        *(
            f"skin_{channel}_{name}"
            for channel in lab_channels
            for name in (*STATISTIC_NAMES, *PYRAMID_NAMES)
        ),
        *(f"skin_{name}" for name in LBP_NAMES),
        *MOTTLING_NAMES,
    ]
