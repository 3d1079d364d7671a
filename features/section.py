"""The base class and shared field types of all settings."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

T = TypeVar("T")


class Section(BaseModel):
    """An immutable group of settings that rejects unknown keys, NaN and infinity.

    The docstring below a field is its description in the manual.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def split_items(value: object) -> list[Any]:
    """Convert comma-separated text, an iterable or a scalar to a list without empty strings."""
    if isinstance(value, str):
        value = value.split(",")
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        value = [value]
    items = (item.strip() if isinstance(item, str) else item for item in value)
    return [item for item in items if item != ""]


CommaSeparated = Annotated[tuple[T, ...], BeforeValidator(split_items)]
"""A tuple that is also parsed from ``"a,b"`` or from one scalar, the forms that ``--set`` produces."""
