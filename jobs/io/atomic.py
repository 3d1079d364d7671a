"""Atomic writes of files and directories."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobs.errors import UserError
from jobs.io.types import Location


def resolve_output_path(location: Location) -> Path:
    """Return the absolute path with `~` and symbolic links resolved. Raise `UserError` for a URL."""
    if "://" in os.fspath(location):
        raise UserError("The output location must be a local path, not a URL. Write locally, then copy it.")
    return Path(os.path.realpath(os.path.expanduser(location)))


@contextmanager
def convert_write_errors(location: Location) -> Iterator[None]:
    """Convert an `OSError` in the block to a `UserError` that names `location`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {location}: {error.strerror or error}.") from error


@contextmanager
def write_atomically(location: Location) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `location` if the block succeeds.

    This replaces whatever is at `location`. For a path that the user names, use
    `jobs.io.overwrite.OutputGuard.write`.

    Parameters
    ----------
    location : str or path-like
        Local path of the file or directory. Missing parent directories are created.

    Yields
    ------
    Path
        A path on the same file system, with the same name, that does not exist yet.

    Raises
    ------
    UserError
        If `location` is a URL, or the block or the rename raises `OSError`.
    """
    path = resolve_output_path(location)
    with convert_write_errors(location):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            yield temporary_path
            if temporary_path.is_dir() and path.is_dir():
                # A rename cannot replace a directory that has entries.
                path.rename(temporary_path.with_name(f"old-{path.name}"))
            temporary_path.replace(path)
