"""Types of the arguments that the commands share."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

Location = str | os.PathLike[str]
"""A local path or a URL."""
Locations = Location | Sequence[Location]
Config = Location | None
"""A TOML file or a preset name."""
Overrides = Sequence[str] | Mapping[str, Any]
"""`key=value` strings as for `--set`, or values by dotted key."""
Cluster = bool | Location | None
"""A preset, a file or a scheduler address. True is `--cluster` without a value."""


def to_string_list(locations: Locations | None) -> list[str]:
    """Convert None, one location or a sequence of locations to a list of strings."""
    if isinstance(locations, str | os.PathLike):
        return [os.fspath(locations)]
    return [os.fspath(location) for location in locations or ()]
