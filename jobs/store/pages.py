"""Mappings that stay compressed until they are needed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec

Value = TypeVar("Value")

_COMPRESSION_LEVEL = 1


class PagedEntries(Generic[Value]):
    """The entries of a mapping in compressed pages, and the changes since the pages were written.

    Entries have the order that a `dict` would give them after the same changes.

    Parameters
    ----------
    value_type : type
    pages : list of bytes
        As returned by `encode_pages`.
    """

    def __init__(self, value_type: type[Value], pages: list[bytes]) -> None:
        self._value_type = value_type
        self._pages = pages
        self._assigned: dict[str, Value] = {}
        self._removed: set[str] = set()
        self._found: dict[str, Value | None] = {}

    def __setitem__(self, key: str, value: Value) -> None:
        self._assigned[key] = value

    def pop(self, key: str, default: None) -> None:
        self._assigned.pop(key, default)
        self._removed.add(key)

    def items(self, value_type: Any = None) -> Iterator[tuple[str, Value]]:
        """Yield the entries, decoding one page at a time. `value_type` may have a subset of the fields."""
        return self._iter_items(value_type or self._value_type)

    def find_values(self, keys: Collection[str]) -> dict[str, Value]:
        """Return the entries of those `keys` that exist. Only new keys cost a pass over the pages."""
        unchanged_keys = set(keys).difference(self._assigned, self._removed)
        if new_keys := unchanged_keys.difference(self._found):
            self._found.update(dict.fromkeys(new_keys))
            for key, raw in self._iter_items(msgspec.Raw):
                if key in new_keys:
                    self._found[key] = msgspec.json.decode(raw, type=self._value_type)
        values = ((key, (self._found if key in unchanged_keys else self._assigned).get(key)) for key in keys)
        return {key: value for key, value in values if value is not None}

    def encode_pages(self, page_size: int) -> list[bytes]:
        """Return pages that include the changes. Unchanged values are copied without being decoded."""
        if not (self._assigned or self._removed):
            return self._pages
        return _compress_pages(self._iter_items(msgspec.Raw), page_size)

    def _iter_items(self, value_type: Any) -> Iterator[tuple[str, Any]]:
        from numcodecs import Zstd

        decoder = msgspec.json.Decoder(dict[str, value_type])
        assigned = dict(self._assigned)
        for page in self._pages:
            for key, value in decoder.decode(Zstd().decode(page)).items():
                if key not in self._removed:
                    yield key, assigned.pop(key, value)
        yield from assigned.items()


def encode_pages(entries: Mapping[str, Value] | PagedEntries[Value], page_size: int) -> list[bytes]:
    """Return zstd-compressed JSON objects of at most `page_size` entries each."""
    if isinstance(entries, PagedEntries):
        return entries.encode_pages(page_size)
    return _compress_pages(entries.items(), page_size)


def _compress_pages(items: Iterable[tuple[str, Any]], page_size: int) -> list[bytes]:
    # The import takes a tenth of the time of `status`, which needs no page.
    from numcodecs import Zstd

    remaining_items = iter(items)
    pages = []
    while entries := dict(islice(remaining_items, page_size)):
        pages.append(Zstd(_COMPRESSION_LEVEL).encode(msgspec.json.encode(entries)))
    return pages
