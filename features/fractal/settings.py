"""Settings of the `fractal` family."""

from pydantic import Field

from features.section import Section


class Settings(Section):
    """Higuchi's surface dimension."""

    max_step: int = Field(8, ge=2, le=64)
    """The surface area is measured at every step from 1 to this many pixels."""
