"""Settings of the `conventional` family."""

from pydantic import Field, field_validator

from features.measures.column_names import COLOR_SPACES, ColorSpace
from features.section import CommaSeparated, Section


class Settings(Section):
    """Shape, color statistics and texture."""

    spaces: CommaSeparated[ColorSpace] = Field(COLOR_SPACES, min_length=1)
    """The color spaces whose channels are measured."""

    @field_validator("spaces")
    @classmethod
    def _normalize_spaces(cls, spaces: tuple[ColorSpace, ...]) -> tuple[ColorSpace, ...]:
        return tuple(space for space in COLOR_SPACES if space in spaces)
