"""Column names of the `conventional` family."""

from features.conventional.settings import Settings
from features.measures.column_names import (
    COVARIANCE_NAMES,
    GEOMETRY_NAMES,
    HARALICK_NAMES,
    LBP_NAMES,
    PYRAMID_NAMES,
    STATISTIC_NAMES,
    list_channel_names,
)

ASYMMETRY_NAMES = tuple(
    f"asymmetry_{quantity}_{axis}" for axis in ("major", "minor") for quantity in ("shape", "l", "a", "b")
)
IRREGULARITY_NAMES = ("border_ellipse_ratio", "border_hull_ratio", "border_radial_variation")
CHANNEL_MEASURE_NAMES = (*STATISTIC_NAMES, *PYRAMID_NAMES, *(f"glcm_{name}" for name in HARALICK_NAMES))


def columns(settings: Settings) -> list[str]:
    """Return the column names, without the family prefix."""
    channels = list_channel_names(*settings.spaces)
    return [
        *GEOMETRY_NAMES,
        *ASYMMETRY_NAMES,
        *IRREGULARITY_NAMES,
        *(f"{channel}_{measure}" for channel in channels for measure in CHANNEL_MEASURE_NAMES),
        *LBP_NAMES,
        *(f"lab_{name}" for name in COVARIANCE_NAMES),
    ]
