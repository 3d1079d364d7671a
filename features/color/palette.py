"""Palettes: JSON lists of [R, G, B], and the six reference colors of dermoscopy."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

_Level = Annotated[int, Field(ge=0, le=255)]
Palette = tuple[tuple[_Level, _Level, _Level], ...]

MIN_PALETTE_SIZE = 2
MAX_PALETTE_SIZE = 250
DERMOSCOPIC_COLORS = {
    "white": (220, 210, 205),
    "red": (190, 75, 80),
    "light_brown": (180, 130, 95),
    "dark_brown": (110, 58, 32),
    "blue_grey": (105, 115, 135),
    "black": (30, 25, 28),
}
"""sRGB prototypes. The keys are part of the column names."""


def read_palette(path: Path) -> Palette:
    """Read a JSON list of [R, G, B] colors.

    Raises
    ------
    ValueError
        If the file is unreadable or invalid. pydantic reports it as an error of the setting.
    """
    try:
        return TypeAdapter(Palette).validate_json(path.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ValueError(f"cannot read the palette file {path}: {error.strerror}") from error
    except (ValidationError, UnicodeDecodeError) as error:
        raise ValueError(
            f"invalid palette file {path}: expected a JSON list of [R, G, B] with values from 0 to 255"
        ) from error


@cache
def load_default_palette() -> Palette:
    """Return the 23 colors that are distributed with the package."""
    return read_palette(Path(__file__).with_name("palette.json"))
