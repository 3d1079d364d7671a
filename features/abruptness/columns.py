"""Column names of the `abruptness` family."""

from features.abruptness.settings import Settings
from features.measures.column_names import list_channel_names, list_numbered_names

CIRCLE_CHANNEL_NAMES = tuple(list_channel_names("rgb", "hsv"))
CIRCLE_MEASURE_NAMES = ("homogeneity", "mean", "sd")
SECTOR_COUNT = 8


def columns(settings: Settings) -> list[str]:
    """Return the column names, without the family prefix."""
    circle_names = [
        f"r{radius}_{channel}_{measure}_{summary}"
        for radius in settings.radii
        for summary in ("mean", "min")
        for channel in CIRCLE_CHANNEL_NAMES
        for measure in CIRCLE_MEASURE_NAMES
    ]
    return [*circle_names, *list_numbered_names("sector_step", SECTOR_COUNT), "abrupt_sectors"]
