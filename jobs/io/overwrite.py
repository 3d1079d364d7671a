"""The rule for what a command may overwrite.

A command replaces its own unmodified output, or an empty file. It replaces anything else only with
`--overwrite`. It never replaces one of its inputs or any part of a store.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from jobs.errors import OverwriteError
from jobs.io.atomic import convert_write_errors, resolve_output_path, write_atomically
from jobs.io.checksums import ChecksumLog, compute_checksum, list_files
from jobs.io.legacy_outputs import is_legacy_output
from jobs.io.output_directory import check_outside_store, is_store
from jobs.io.types import Location


class OutputGuard:
    """Applies the overwrite rule to the outputs of one command.

    Parameters
    ----------
    command : str
        Name under which the outputs are recorded. One command does not replace another's output.
    overwrite : bool
        Whether to replace files that are not unmodified outputs of `command`.
    inputs : iterable of str, path-like or None
        Locations that the command reads. None, URLs and missing paths are ignored.
    is_reproducible : callable, optional
        For an existing file that is not recognized, whether the new output contains all its data.
    """

    def __init__(
        self,
        command: str,
        *,
        overwrite: bool = False,
        inputs: Iterable[Location | None] = (),
        is_reproducible: Callable[[Path], bool] | None = None,
    ) -> None:
        self._command = command
        self._overwrite = overwrite
        self._input_ids = {_get_file_id(location) for location in inputs if location is not None} - {None}
        self._is_reproducible = is_reproducible
        self._get_checksum_log = cache(ChecksumLog)
        self._accepted_versions: dict[Path, int] = {}

    def check(self, location: Location, *, is_directory: bool = False) -> Path:
        """Check that an output may be written, without writing anything.

        Parameters
        ----------
        location : str or path-like
            Local path of the output.
        is_directory : bool
            Whether the output is a directory that is replaced as a whole, such as a Zarr export.

        Returns
        -------
        Path
            The resolved path.

        Raises
        ------
        OverwriteError
            If the rule protects what is at `location`.
        UserError
            If `location` is a URL or cannot be accessed.
        """
        path = resolve_output_path(location)
        with convert_write_errors(location):
            check_outside_store(path)
            if not path.exists():
                if not next(parent for parent in path.parents if parent.exists()).is_dir():
                    raise OverwriteError(f"Cannot write {location}: a parent is a file, not a directory.")
                return path
            if not (path.is_dir() if is_directory else path.is_file()):
                expected_type = "directory" if is_directory else "regular file"
                raise OverwriteError(f"{location} exists and is not a {expected_type}. Choose another path.")
            # Large outputs are hashed again only if they changed since the previous check.
            version = _get_version(path)
            if self._accepted_versions.get(path) != version:
                self._check_unprotected(path)
                if not self._overwrite:
                    self._check_own_output(path)
                self._accepted_versions[path] = version
        return path

    @contextmanager
    def write(self, location: Location, *, is_directory: bool = False) -> Iterator[Path]:
        """Yield a temporary path that replaces `location` if the block succeeds.

        The parameters and exceptions are those of `check`, which runs before and after the block.
        """
        path = self.check(location, is_directory=is_directory)
        with write_atomically(path) as temporary_path:
            yield temporary_path
            checksum = compute_checksum(temporary_path)
            self.check(location, is_directory=is_directory)
            # Recorded before the rename, so that an interruption leaves no unrecorded output.
            self._get_checksum_log(path.parent).append(path.name, self._command, checksum)

    def _check_unprotected(self, path: Path) -> None:
        for entry in (path, *path.rglob("*")):
            if _get_file_id(entry) in self._input_ids:
                raise OverwriteError(f"{entry} is an input of this command. Choose another output path.")
            if is_store(entry):
                raise OverwriteError(f"{path} contains the store {entry}. Choose another output path.")

    def _check_own_output(self, path: Path) -> None:
        if not list_files(path) or (path.is_file() and path.stat().st_size == 0):
            return
        entries = self._get_checksum_log(path.parent).get_entries(path.name)
        if any(command == self._command for command, _ in entries):
            is_replaceable = (self._command, compute_checksum(path)) in entries
            problem = f"was modified after the {self._command} command wrote it"
        else:
            is_replaceable = not entries and is_legacy_output(self._command, path)
            problem = f"exists and is not known to be unmodified {self._command} output"
        if is_replaceable or (self._is_reproducible and self._is_reproducible(path)):
            return
        raise OverwriteError(f"{path} {problem}. Choose another path, or pass --overwrite to replace it.")


def _get_file_id(location: Location) -> tuple[int, int] | None:
    """Return the device and inode numbers, which are equal for every name of one file."""
    with suppress(OSError, ValueError):
        status = os.stat(os.path.expanduser(os.fspath(location).removeprefix("file://")))
        return status.st_dev, status.st_ino
    return None


def _get_version(path: Path) -> int:
    statuses = ((file_path, file_path.lstat()) for file_path in list_files(path))
    return hash(tuple((name, status.st_size, status.st_mtime_ns) for name, status in statuses))
