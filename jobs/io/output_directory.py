"""Directories that receive a command's output."""

import json
from contextlib import suppress
from pathlib import Path

from jobs.errors import OverwriteError, UserError
from jobs.io.atomic import convert_write_errors, resolve_output_path
from jobs.io.types import Location

OUTPUT_MARKER = ".dermascale-output"


def make_output_directory(location: Location) -> Path:
    """Create a directory for results, and return its resolved path.

    A new or empty directory gets `OUTPUT_MARKER`, so that a source that contains it skips it.

    Raises
    ------
    UserError
        If `location` is a URL, a file or part of a store, or cannot be created.
    """
    directory = resolve_output_path(location)
    with convert_write_errors(location):
        check_outside_store(directory)
        if directory.exists() and not directory.is_dir():
            raise UserError(f"{location} is a file, but --out must be a directory.")
        directory.mkdir(parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            (directory / OUTPUT_MARKER).touch()
    return directory


def check_outside_store(path: Path) -> None:
    """Raise `OverwriteError` if the resolved `path` is a store or is inside one."""
    for directory in (path, *path.parents):
        if is_store(directory):
            raise OverwriteError(
                f"Cannot write {path}: {directory} is a store, which no output may modify. "
                "Choose another output path."
            )


def is_store(directory: Path) -> bool:
    """Return whether `directory` is a Dermascale store, including one that has lost its root metadata."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return "dermascale" in json.loads((directory / "zarr.json").read_bytes())["attributes"]
    return (directory / "log").is_dir() and (directory / "arrays" / "zarr.json").is_file()
