"""Read zips in place: the central directory once, then each member with one ranged read."""

from __future__ import annotations

import io
import lzma
import struct
import zipfile
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, TYPE_CHECKING, cast

from jobs.archive.access.encoding import decode_text
from jobs.archive.access.errors import DamagedMemberError, SourceUnavailableError
from jobs.archive.access.filesystem import call_filesystem, read_bytes
from jobs.archive.catalog import FileRef
from jobs.archive.filenames import normalize_member_name
from jobs.io.urls import CONTAINER_SEPARATOR, sanitize_location
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_UTF8_NAME_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_END_RECORD_BYTES = 22
_PACKED_ENTRY = struct.Struct("<QIHQQI?")
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class ZipMember(FileRef, frozen=True, kw_only=True, gc=False, tag=1):
    """A file in a zip. `locator` is the location of the zip, with any credentials."""

    start_offset: int
    end_offset: int
    compression_method: int
    compressed_size: int
    size: int
    crc: int


class _EntryTable(list[zipfile.ZipInfo]):
    """Takes the place of `ZipFile.filelist`, and packs each entry into a tenth of a `ZipInfo`'s memory."""

    def __init__(self) -> None:
        self.header_offsets = array("q")
        self._fields = bytearray()
        self._names = bytearray()

    def append(self, entry: zipfile.ZipInfo) -> None:
        is_directory = entry.is_dir()
        is_supported = entry.compress_type in _COMPRESSION_METHODS and not entry.flag_bits & _ENCRYPTED_FLAG
        if not (is_supported or is_directory):
            raise SourceUnavailableError(
                "the zip is encrypted or uses an unsupported compression method; "
                "unpack it and give the directory"
            )
        name = _get_member_name(entry).encode()
        self.header_offsets.append(entry.header_offset)
        self._fields += _PACKED_ENTRY.pack(
            len(self._names),
            len(name),
            entry.compress_type,
            entry.compress_size,
            entry.file_size,
            entry.CRC,
            is_directory,
        )
        self._names += name

    def iter_members(self, url_prefix: str, directory_offset: int) -> Iterator[tuple[str, FileRef]]:
        """Yield each file with its name, in the order of the data. A member ends where the next starts."""
        offsets = self.header_offsets
        indices = array("q", sorted(range(len(offsets)), key=offsets.__getitem__))
        end_offsets = chain(map(offsets.__getitem__, indices[1:]), [directory_offset])
        for index, end_offset in zip(indices, end_offsets, strict=False):
            name_start, name_length, method, compressed_size, size, crc, is_directory = (
                _PACKED_ENTRY.unpack_from(self._fields, index * _PACKED_ENTRY.size)
            )
            if is_directory:
                continue
            name = self._names[name_start : name_start + name_length].decode()
            member = ZipMember(
                url_prefix + name,
                f"{size}:{crc:08x}",
                start_offset=offsets[index],
                end_offset=end_offset,
                compression_method=method,
                compressed_size=compressed_size,
                size=size,
                crc=crc,
            )
            yield name, member


class _ZipIndex(zipfile.ZipFile):
    """A `ZipFile` that parses the central directory into `entries`, and keeps no `ZipInfo`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.entries = _EntryTable()
        super().__init__(stream)

    filelist = property(lambda self: self.entries, lambda self, _: None)
    NameToInfo = property(lambda self: {}, lambda self, _: None)


def list_zip_members(location: str, archive_settings: ArchiveSettings) -> Iterator[tuple[str, FileRef]]:
    """Return the files in the zip at `location` with their names. Raises `SourceUnavailableError`."""
    entries, directory_offset = call_filesystem(location, _read_central_directory, archive_settings)
    return entries.iter_members(sanitize_location(location) + CONTAINER_SEPARATOR, directory_offset)


def read_zip_member(member: ZipMember, archive_settings: ArchiveSettings) -> bytes:
    """Fetch and decompress a whole member. Raises `SourceUnavailableError`."""
    data = read_bytes(
        member.locator or member.url, archive_settings, (member.start_offset, member.end_offset)
    )
    with open_member(member, io.BytesIO(data)) as stream:
        # An explicit size bounds the decompressor's output even if the directory understates it.
        return stream.read(member.size)


@contextmanager
def open_member(member: ZipMember, container: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a stream that decompresses on demand. `container` must be at the member's local header."""
    entry = zipfile.ZipInfo(member.url.rpartition("/")[2])
    entry.compress_type = member.compression_method
    entry.compress_size = member.compressed_size
    entry.file_size = member.size
    entry.CRC = member.crc
    try:
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(container.read(_LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise zipfile.BadZipFile("no local header at the member's offset")
        container.seek(name_length + extra_length, io.SEEK_CUR)
        yield cast(IO[bytes], zipfile.ZipExtFile(container, "r", entry))
    except (zipfile.BadZipFile, struct.error, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        # bz2 reports bad data as a plain OSError. Any other is a failure to read the container.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise DamagedMemberError(
            f"the zip is damaged or has just changed ({error}); download it again"
        ) from None


def _get_member_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not name.isascii() and not entry.flag_bits & _UTF8_NAME_FLAG:
        # macOS and Info-ZIP write UTF-8 names without setting the flag.
        name = decode_text(name.encode("cp437"))
    return normalize_member_name(name)


def _read_central_directory(filesystem: AbstractFileSystem, path: str) -> tuple[_EntryTable, int]:
    with filesystem.open(path, "rb", cache_type="none") as stream:
        try:
            zip_file = _ZipIndex(stream)
        except ValueError as error:
            cause = str(error).partition(". ")[0]
            raise SourceUnavailableError(f"it cannot be read in place ({cause}); download it") from None
        except zipfile.BadZipFile as error:
            # zipfile reports a failed read as a bad file, which would prevent a retry.
            if isinstance(error.__context__, OSError) and stream.seek(0, io.SEEK_END) > _END_RECORD_BYTES:
                raise error.__context__ from None
            raise SourceUnavailableError(
                "it is not a complete zip; wait until it has been copied, or download it again"
            ) from None
        return zip_file.entries, zip_file.start_dir
