"""Read tar files and WebDataset shards in place."""

from __future__ import annotations

import lzma
import tarfile
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any

from jobs.archive import filenames
from jobs.archive.access.errors import DamagedMemberError, SourceUnavailableError, UnsupportedContainerError
from jobs.archive.access.filesystem import call_filesystem, format_file_revision, read_bytes
from jobs.archive.access.members import GeneratedTable, TarMember
from jobs.archive.access.sidecars import SIDECAR_TABLE_NAME, SidecarTable
from jobs.archive.catalog import FileRef
from jobs.io.urls import CONTAINER_SEPARATOR, sanitize_location
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

MAX_DECOMPRESSED_BYTES = 2 << 30
"""A compressed tar has no random access, so each worker decompresses it into a temporary file."""
_READ_BYTES = 1 << 18
_decompression_lock = threading.Lock()


def list_tar_members(location: str, archive_settings: ArchiveSettings) -> dict[str, FileRef]:
    """Return the files in the tar at `location` by member name. Raises `SourceUnavailableError`.

    The `.json` and `.cls` files of a WebDataset shard are replaced by one table with a row for each image.
    """
    url_prefix = sanitize_location(location) + CONTAINER_SEPARATOR

    def read_index(filesystem: AbstractFileSystem, path: str) -> dict[str, FileRef]:
        file_info = filesystem.info(path)
        if _is_compressed(location):
            _check_compressed_size(file_info["size"] or 0)
        # Shard writers give all members one time, so only the tar's own revision shows a change.
        revision = format_file_revision(file_info)
        members: dict[str, FileRef] = {}
        sidecars = SidecarTable()
        with _open_tar(filesystem, path) as tar:
            for entry in tar:
                if _is_compressed(location):
                    _check_compressed_size(entry.offset_data + entry.size)
                name = filenames.normalize_member_name(entry.name)
                if entry.islnk() and (target := members.get(filenames.normalize_member_name(entry.linkname))):
                    assert isinstance(target, TarMember)
                    offset, size = target.data_offset, target.size
                elif entry.isdir():
                    continue
                else:
                    # A symbolic link has no data, and fails as an empty file.
                    offset, size = entry.offset_data, entry.size
                version = f"{size}:{revision}"
                members[name] = TarMember(url_prefix + name, version, data_offset=offset, size=size)
                if sidecars.accepts_file(name, entry.size) and (stream := tar.extractfile(entry)):
                    sidecars.add_file(name, stream.read())
            _check_end_marker(tar)
        content, used_names = sidecars.build_csv(members)
        if used_names:
            members = {name: member for name, member in members.items() if name not in used_names}
            url = url_prefix + SIDECAR_TABLE_NAME
            members[SIDECAR_TABLE_NAME] = GeneratedTable(url, f"{len(content)}:{revision}", content=content)
        return members

    return call_filesystem(location, read_index, archive_settings)


def read_tar_member(member: TarMember, archive_settings: ArchiveSettings) -> bytes:
    """Fetch one member. Raises `SourceUnavailableError`."""
    location = member.locator or member.url
    start = member.data_offset - tarfile.BLOCKSIZE
    end = member.data_offset + member.size
    if _is_compressed(location):
        with _decompression_lock:
            revision = member.file_version.partition(":")[2].partition("+")[0]
            stream = _decompress_tar(location, revision, archive_settings)
            stream.seek(start)
            data = stream.read(end - start)
    else:
        data = read_bytes(location, archive_settings, (start, end))
    try:
        header = tarfile.TarInfo.frombuf(data[: tarfile.BLOCKSIZE], "utf-8", "replace")
    except tarfile.HeaderError:
        header = None
    if header is None or header.size != member.size or len(data) != end - start:
        raise DamagedMemberError("the tar has changed since it was listed; run again")
    return data[tarfile.BLOCKSIZE :]


def _is_compressed(location: str) -> bool:
    return not sanitize_location(location).lower().endswith(".tar")


def _check_compressed_size(byte_count: int) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise UnsupportedContainerError(
            f"a compressed tar may hold at most {MAX_DECOMPRESSED_BYTES >> 30} GiB; "
            "decompress it to a plain .tar, which is read in place at any size"
        )


@contextmanager
def _open_tar(filesystem: AbstractFileSystem, path: str) -> Iterator[tarfile.TarFile]:
    with filesystem.open(path, "rb", block_size=_READ_BYTES) as stream:
        try:
            tar = tarfile.open(fileobj=stream, mode="r:*" if _is_compressed(path) else "r:")  # noqa: SIM115
        except (tarfile.TarError, EOFError):
            raise UnsupportedContainerError("it is not a tar file; check its format and its name") from None
        try:
            yield tar
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
            raise SourceUnavailableError(
                "it is not a complete tar; wait until it has been copied, or download it again"
            ) from None


def _check_end_marker(tar: Any) -> None:
    """tarfile stops without an error at a damaged header or at a cut between two members."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError


@lru_cache(maxsize=2)
def _decompress_tar(location: str, revision: str, archive_settings: ArchiveSettings) -> IO[bytes]:
    """Return an unnamed temporary file, which disappears with the process. `revision` keys the cache."""

    def copy_to_temporary_file(filesystem: AbstractFileSystem, path: str) -> IO[bytes]:
        temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
        with _open_tar(filesystem, path) as tar:
            stream: Any = tar.fileobj
            stream.seek(0)
            while chunk := stream.read(_READ_BYTES):
                temporary_file.write(chunk)
                _check_compressed_size(temporary_file.tell() - _READ_BYTES)
        return temporary_file

    return call_filesystem(location, copy_to_temporary_file, archive_settings)
