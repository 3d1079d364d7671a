"""Disambiguation of `--cluster VALUE`, where the value is optional and may be a source instead."""

import glob
import os
import re

from jobs.archive.filenames import IMAGE_EXTENSIONS, UNSUPPORTED_IMAGE_EXTENSIONS, is_container
from jobs.settings.loading import PRESET_DIRECTORY

_SCHEDULER_ADDRESS_PATTERN = re.compile(r"(?:tcp|tls|ucxx?|wss?|inproc|gateway)://.+|[^/\\]+:\d+")
_SOURCE_EXTENSIONS = IMAGE_EXTENSIONS | UNSUPPORTED_IMAGE_EXTENSIONS


def is_source(value: str) -> bool:
    """Return whether `value` is a source, as opposed to a preset, a cluster file or an address."""
    if value.startswith("isic:"):
        return True
    extension = os.path.splitext(value)[1][1:].lower()
    if extension in ("toml", "json") or _SCHEDULER_ADDRESS_PATTERN.fullmatch(value):
        return False
    if value in (path.stem for path in PRESET_DIRECTORY.glob("clusters/*.toml")):
        return False
    return (
        os.path.isdir(os.path.expanduser(value))
        or extension in _SOURCE_EXTENSIONS
        or "://" in value
        or is_container(value.partition("!")[0])
        or glob.has_magic(value)
    )
