"""Settings of the `abruptness` family."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from features.section import CommaSeparated, Section


class Settings(Section):
    """Border abruptness."""

    radii: CommaSeparated[Annotated[int, Field(ge=1, le=100)]] = Field((5, 7, 10, 15), min_length=1)
    """Radii of the circles along the border, in pixels at the working size."""
    contraction: Literal["level_set", "dynamic_scaling"] = "level_set"
    """How the border is moved inwards to the circle centers: `level_set` moves every point by the same
    distance, and `dynamic_scaling` scales the border about the centroid."""
    levels: Literal[8, 16, 32, 64, 128, 256] = 32
    """Number of gray levels to which a channel is quantized for homogeneity."""
    step_width: int = Field(5, ge=1, le=100)
    """Width in pixels of the two bands, inside and outside the border, whose gray levels are compared."""
    abrupt_step: float = Field(12.0, gt=0)
    """Minimum difference between the two bands, in gray levels out of 255, for a sector to be abrupt."""

    @field_validator("radii")
    @classmethod
    def _normalize_radii(cls, radii: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(radii)))
