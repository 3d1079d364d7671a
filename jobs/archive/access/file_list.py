"""The files of one directory in packed form, which needs a seventh of the memory of `FileRef` objects."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from jobs.archive.access.members import GeneratedTable, Hdf5Member, TarMember
from jobs.archive.access.zips import ZipMember
from jobs.archive.catalog import FileRef

LocatorFunction = Callable[[str], str | None]
"""Maps the URL of a file to its `FileRef.locator`."""

_CHUNK_FILE_COUNT = 2048
_SEPARATOR = b"\xff"
"""Ends the names in a chunk, which a JSON array of the files follows. UTF-8 never contains this byte."""
_ITEM_SEPARATOR = b",\n"
"""Separates the items of that array. JSON escapes a line break in a string."""
_encode_json = msgspec.json.Encoder().encode
_decode_files = msgspec.json.Decoder(
    list[FileRef | ZipMember | TarMember | Hdf5Member | GeneratedTable]
).decode


class FileList:
    """An iterable of (name, file) pairs, sorted by name. Each iteration creates new objects.

    Parameters
    ----------
    url_prefix : str
        The URL of each file without its name.
    chunks : tuple of bytes
        All that is known about the files, except their locators, which may hold credentials.
    get_locator : callable, optional
        If None, no file has a locator.
    """

    __slots__ = ("_get_locator", "chunks", "url_prefix")

    def __init__(
        self,
        url_prefix: str = "",
        chunks: tuple[bytes, ...] = (),
        get_locator: LocatorFunction | None = None,
    ) -> None:
        self.url_prefix = url_prefix
        self._get_locator = get_locator
        self.chunks = chunks

    def __iter__(self) -> Iterator[tuple[str, FileRef]]:
        for chunk in self.chunks:
            yield from self._unpack_chunk(chunk)

    def iter_names(self) -> Iterator[str]:
        for chunk in self.chunks:
            yield from _decode_names(chunk)

    def select_files(self, is_selected: Callable[[str], bool]) -> list[FileRef]:
        """Return the files whose names satisfy `is_selected`."""
        return [
            file
            for chunk in self.chunks
            if any(map(is_selected, _decode_names(chunk)))
            for name, file in self._unpack_chunk(chunk)
            if is_selected(name)
        ]

    def _unpack_chunk(self, chunk: bytes) -> list[tuple[str, FileRef]]:
        prefix = self.url_prefix
        pairs = zip(_decode_names(chunk), _decode_files(chunk.partition(_SEPARATOR)[2]), strict=True)
        if get_locator := self._get_locator:
            return [
                (name, replace(file, url=prefix + name, locator=get_locator(prefix + name)))
                for name, file in pairs
            ]
        return [(name, replace(file, url=prefix + name)) for name, file in pairs]


class FileListBuilder:
    """Collects files in any order. Those that arrive sorted, as from S3, are packed as they arrive."""

    __slots__ = ("_chunks", "_last_packed_name", "_unpacked_files")

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._last_packed_name = ""
        self._unpacked_files: dict[str, bytes] = {}

    def add_file(self, name: str, file: FileRef) -> None:
        """Add or replace a file. `FileList` restores its URL and its locator."""
        if self._chunks and name <= self._last_packed_name:
            self._unpack_chunks()
        self._unpacked_files[name] = _encode_json(replace(file, url="", locator=None))
        # After `_unpack_chunks` the count is larger, so unsorted files are packed only at the end.
        if len(self._unpacked_files) == _CHUNK_FILE_COUNT:
            self._pack_files()

    def build_list(self, url_prefix: str, get_locator: LocatorFunction | None = None) -> FileList:
        self._pack_files()
        return FileList(url_prefix, tuple(self._chunks), get_locator)

    def _pack_files(self) -> None:
        sorted_names = sorted(self._unpacked_files)
        for start in range(0, len(sorted_names), _CHUNK_FILE_COUNT):
            names = sorted_names[start : start + _CHUNK_FILE_COUNT]
            items = _ITEM_SEPARATOR.join(map(self._unpacked_files.pop, names))
            self._chunks.append(
                b"%b%b[%b]" % ("/".join(names).encode(errors="surrogatepass"), _SEPARATOR, items)
            )
            self._last_packed_name = names[-1]

    def _unpack_chunks(self) -> None:
        while self._chunks:
            chunk = self._chunks.pop()
            items = chunk.partition(_SEPARATOR)[2][1:-1].split(_ITEM_SEPARATOR)
            self._unpacked_files.update(zip(_decode_names(chunk), items, strict=True))


def _decode_names(chunk: bytes) -> list[str]:
    return chunk.partition(_SEPARATOR)[0].decode(errors="surrogatepass").split("/")
