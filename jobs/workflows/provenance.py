"""The `repeat` section of metrics.json: the command, versions and settings that reproduce a run."""

import json
import os
import platform
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from jobs.io.types import Location, Overrides
from jobs.io.urls import sanitize_location
from jobs.learning.model import Model
from jobs.schema.results.metrics import Provenance

_LIBRARIES = ("dermascale", "scikit-learn", "dask-ml", "dask", "numpy", "scipy", "skops")
# These sections change no result, and may hold credentials.
_OMITTED_SECTIONS = ("cluster", "archive")

CommandOptions = Mapping[str, Location | Sequence[str] | None]


def build_provenance(
    command: str,
    options: CommandOptions,
    overrides: Overrides,
    model: Model,
    extra_settings: Mapping[str, Any] | None = None,
) -> Provenance:
    """Describe a run of `jobs.<command>`. `extra_settings` are listed after the model's own settings."""
    return Provenance(
        command=format_command(command, options, overrides),
        versions={name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()},
        settings={**model.extraction_settings, **(extra_settings or {})},
        recipes=model.recipes,
    )


def format_command(command: str, options: CommandOptions, overrides: Overrides) -> str:
    """Return the shell command for these keyword arguments and overrides, without credentials."""
    arguments = ["python", "-m", f"jobs.{command}"]
    for name, value in options.items():
        if not value:
            continue
        text = os.fspath(value) if isinstance(value, str | os.PathLike) else ",".join(value)
        if name != "where" and "://" in text:
            text = sanitize_location(text)
        arguments += [f"--{name.replace('_', '-')}", text]
    for assignment in _list_assignments(overrides):
        if not assignment.strip().startswith(_OMITTED_SECTIONS):
            arguments += ["--set", assignment]
    return shlex.join(arguments)


def _list_assignments(overrides: Overrides) -> Iterator[str]:
    if isinstance(overrides, str):
        yield overrides
    elif isinstance(overrides, Mapping):
        for key, value in overrides.items():
            if isinstance(value, Mapping):
                yield from (f"{key}.{assignment}" for assignment in _list_assignments(value))
            else:
                yield f"{key}={json.dumps(value, default=str)}"
    else:
        yield from overrides or ()
