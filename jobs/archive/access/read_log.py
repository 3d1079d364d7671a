"""The reads of a scan whose outcome the file versions in its listing do not determine."""

import hashlib
from collections.abc import Callable
from typing import IO, TypeVar

import msgspec

from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import apply_to_stream, fetch_bytes
from jobs.archive.access.listing import parse_file_size
from jobs.archive.catalog import FileRef, LoggedRead
from jobs.errors import SourceError
from jobs.io.urls import is_web
from jobs.settings.archive import ArchiveSettings

T = TypeVar("T")

_BLOCK_BYTES = 1 << 20


class ReadLog:
    """Reads files for a scan, and logs each failure and the content of each volatile file."""

    def __init__(self, archive_settings: ArchiveSettings) -> None:
        self.archive_settings = archive_settings
        self.reads: list[LoggedRead] = []

    def read_file(
        self, function: Callable[[FileRef, ArchiveSettings], T], file: FileRef, *, is_volatile: bool = False
    ) -> T:
        """Return `function(file, archive_settings)`.

        Parameters
        ----------
        function : callable
            One of the functions that `jobs.archive.scan.are_reads_unchanged` can repeat.
        file : FileRef
        is_volatile : bool
            Whether a change of content must be detected even if the listing stays the same.
        """
        try:
            content = function(file, self.archive_settings)
        except (SourceUnavailableError, SourceError) as error:
            self.reads.append(LoggedRead(function.__name__, file.url, file.file_version, str(error)))
            raise
        if is_volatile:
            self.reads.append(
                LoggedRead(function.__name__, file.url, file.file_version, _hash_content(content))
            )
        return content


def repeat_read(
    function: Callable[[FileRef, ArchiveSettings], object], file: FileRef, archive_settings: ArchiveSettings
) -> str:
    """Return the `LoggedRead.outcome` that a read has now. A large file is not held in memory."""
    # A web server need not support the range requests of a stream.
    is_streamable = function is fetch_bytes and not is_web(file.url)
    try:
        if is_streamable and parse_file_size(file.file_version) > _BLOCK_BYTES:
            return apply_to_stream(file, _hash_stream, archive_settings)
        return _hash_content(function(file, archive_settings))
    except (SourceUnavailableError, SourceError) as error:
        return str(error)


def _hash_content(content: object) -> str:
    return hashlib.sha256(content if isinstance(content, bytes) else msgspec.json.encode(content)).hexdigest()


def _hash_stream(stream: IO[bytes]) -> str:
    hasher = hashlib.sha256()
    while block := stream.read(_BLOCK_BYTES):
        hasher.update(block)
    return hasher.hexdigest()
