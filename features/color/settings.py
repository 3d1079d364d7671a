"""Settings of the `color` family."""

from pathlib import Path

from pydantic import Field, field_validator

from features.color.palette import (
    MAX_PALETTE_SIZE,
    MIN_PALETTE_SIZE,
    Palette,
    load_default_palette,
    read_palette,
)
from features.measures.column_names import ColorSpace
from features.section import Section


class Settings(Section):
    """Median split and color clusters."""

    space: ColorSpace = "rgb"
    """The color space in which the median split divides the lesion's pixels."""
    palette: Palette | None = Field(None, min_length=MIN_PALETTE_SIZE, max_length=MAX_PALETTE_SIZE)
    """Cluster colors that replace the default 23: a list of [R, G, B], or the path of a JSON file that
    contains one. A store saves the colors, not the path."""

    @field_validator("palette", mode="before")
    @classmethod
    def _read_palette_file(cls, palette: object) -> object:
        return read_palette(Path(palette)) if isinstance(palette, str | Path) else palette

    def get_palette(self) -> Palette:
        """Return `palette`, or the default palette if it is not set."""
        return self.palette or load_default_palette()
