"""Column names of the `fractal` family."""

from features.fractal.settings import Settings
from features.measures.column_names import list_numbered_names


def columns(settings: Settings) -> list[str]:
    """Return the column names, without the family prefix."""
    names = ["dimension_r", "dimension_g", "dimension_b", "dimension_mean"]
    for channel in "rgb":
        names += list_numbered_names(f"log_area_{channel}", settings.max_step)
    return names
