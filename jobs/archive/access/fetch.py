"""Read the bytes of a listed file."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from functools import partial
from typing import IO, TYPE_CHECKING

from jobs.archive.access.errors import SourceUnavailableError, format_access_error
from jobs.archive.access.filesystem import T, call_filesystem, read_bytes
from jobs.archive.access.hdf5 import read_hdf5_member
from jobs.archive.access.listing import get_local_file_version
from jobs.archive.access.members import GeneratedTable, Hdf5Member, TarMember
from jobs.archive.access.outages import read_despite_outage
from jobs.archive.access.rate_limit import RateLimiter
from jobs.archive.access.tars import read_tar_member
from jobs.archive.access.zips import ZipMember, open_member, read_zip_member
from jobs.archive.catalog import FileRef
from jobs.io.urls import is_local
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


_STREAM_BLOCK_BYTES = 1 << 16


def check_readable(file: FileRef, archive_settings: ArchiveSettings) -> str | None:
    """Return the reason why this machine cannot read `file`, or None if it can."""
    try:
        read_bytes(file.locator or file.url, archive_settings, byte_range=(0, 1))
    except SourceUnavailableError as error:
        return f"{file.url}: {error}"
    return None


def apply_to_stream(
    file: FileRef, function: Callable[[IO[bytes]], T], archive_settings: ArchiveSettings
) -> T:
    """Call `function` on the open file. Of a plain file or a zip member, only what it reads is fetched."""

    def open_and_apply(filesystem: AbstractFileSystem, path: str) -> T:
        if isinstance(file, TarMember | Hdf5Member | GeneratedTable):
            return function(io.BytesIO(fetch_bytes(file, archive_settings)))
        with filesystem.open(path, "rb", block_size=_STREAM_BLOCK_BYTES) as stream:
            if not isinstance(file, ZipMember):
                return function(stream)
            stream.seek(file.start_offset)
            with open_member(file, stream) as member_stream:
                return function(member_stream)

    return call_filesystem(file.locator or file.url, open_and_apply, archive_settings)


def fetch_bytes(
    file: FileRef, archive_settings: ArchiveSettings, rate_limiter: RateLimiter | None = None
) -> bytes:
    """Read a whole file.

    Raises
    ------
    SourceUnavailableError
        If it cannot be read, has changed since it was listed, or is a damaged member of a container.
    """
    read = partial(_read_file, file, archive_settings, rate_limiter)
    if is_local(file.url) or not archive_settings.retries:
        return read()
    return read_despite_outage(file.url, read)


def _read_file(file: FileRef, archive_settings: ArchiveSettings, rate_limiter: RateLimiter | None) -> bytes:
    if isinstance(file, ZipMember):
        return read_zip_member(file, archive_settings)
    if isinstance(file, TarMember):
        return read_tar_member(file, archive_settings)
    if isinstance(file, Hdf5Member):
        return read_hdf5_member(file, archive_settings)
    if isinstance(file, GeneratedTable):
        return file.content
    if not is_local(file.url):
        return read_bytes(file.locator or file.url, archive_settings, rate_limiter=rate_limiter)
    try:
        with open(file.url, "rb") as stream:
            data = stream.read()
            file_version = get_local_file_version(os.fstat(stream.fileno()))
    except OSError as error:
        raise SourceUnavailableError(format_access_error(error)) from None
    # The version of a mask is followed by those of its alternatives, each after a "+".
    if file.file_version and file_version != file.file_version.partition("+")[0]:
        raise SourceUnavailableError("it is still being written; run again when it is complete")
    return data
