"""Checksums of outputs, recorded in a hidden file in the directory of each output."""

import hashlib
import json
import logging
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger("dermascale.output")

CHECKSUM_FILENAME = ".dermascale-checksums"
# File managers create these in any directory that they display.
_IGNORED_FILENAMES = {".DS_Store", "Thumbs.db"}


def list_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or the sorted files and symbolic links below a directory."""
    if not path.is_dir():
        return [path]
    entries = (entry for entry in path.rglob("*") if entry.name not in _IGNORED_FILENAMES)
    return sorted(entry for entry in entries if entry.is_symlink() or not entry.is_dir())


def compute_checksum(path: Path) -> str:
    """Return a SHA-256 digest of a file's content, or of the names and contents below a directory."""
    digest = hashlib.sha256()
    for file_path in list_files(path):
        digest.update(os.fsencode(file_path.relative_to(path).as_posix()) + b"\0")
        if file_path.is_file():
            with file_path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class ChecksumLog:
    """The checksum file of one directory: JSON lines of `[filename, command, checksum]`.

    It is append-only, so that concurrent commands need no lock and an interrupted command leaves the
    entry of the previous output valid.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / CHECKSUM_FILENAME
        self._entries: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._offset = 0

    def get_entries(self, filename: str) -> set[tuple[str, str]]:
        """Return every `(command, checksum)` recorded for `filename`."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                # An interrupted append leaves a partial line.
                with suppress(ValueError, TypeError):
                    name, command, checksum = json.loads(line)
                    self._entries[name].add((command, checksum))
            self._offset = file.tell()
        return self._entries[filename]

    def append(self, filename: str, command: str, checksum: str) -> None:
        """Record an output. A log that belongs to another user does not prevent the output."""
        if (command, checksum) in self.get_entries(filename):
            return
        try:
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps([filename, command, checksum]))
        except PermissionError:
            logger.warning("Cannot update %s, so replacing %s will need --overwrite.", self._path, filename)
