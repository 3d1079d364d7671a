"""The files under `log/`: numbered records, and the checkpoints that replace them."""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from jobs.store.records import Commit
from jobs.store.root_metadata import read_root_metadata
from jobs.store.storage import StorageBackend, delete_files

_FILENAME = re.compile(r"(\d{12})(?:\.json\.gz|(\.backup|\.checkpoint(?:\.json\.gz)?))")
"""Matches a record or a checkpoint. In formats 1 and 2, a checkpoint ends in `.checkpoint.json.gz`."""
_FENCE = b"This file stops a paused writer of an earlier release. Do not delete it.\n"
_READ_CHUNK_SIZE = 256


@dataclass(frozen=True)
class LogListing:
    """The contents of `log/` at one time."""

    record_numbers: list[int]
    """In ascending order."""
    checkpoints: dict[int, list[str]]
    """The files of each checkpoint, by ascending commit number."""

    @property
    def newest_checkpoint(self) -> int:
        return max(self.checkpoints, default=0)

    @property
    def newest_number(self) -> int:
        return max([self.newest_checkpoint, *self.record_numbers[-1:]])

    @property
    def base_number(self) -> int:
        """The newest checkpoint that has both copies, or 0. No earlier file is needed."""
        return max(filter(self.has_both_copies, self.checkpoints), default=0)

    def has_both_copies(self, number: int) -> bool:
        return set(get_checkpoint_names(number)) <= set(self.checkpoints.get(number, ()))


def get_record_name(number: int) -> str:
    return f"log/{number:012d}.json.gz"


def get_checkpoint_names(number: int) -> tuple[str, str]:
    """Return the names of the two identical files of a checkpoint.

    In earlier formats every file with "checkpoint" in its name could be deleted, so one name avoids it.
    """
    return f"log/{number:012d}.checkpoint", f"log/{number:012d}.backup"


def list_log(storage: StorageBackend) -> LogListing:
    listing = LogListing([], {})
    for match in filter(None, map(_FILENAME.fullmatch, sorted(storage.list_directory("log")))):
        if match[2]:
            listing.checkpoints.setdefault(int(match[1]), []).append(f"log/{match[0]}")
        else:
            listing.record_numbers.append(int(match[1]))
    return listing


def encode_record(commit: Commit) -> bytes:
    return gzip.compress(msgspec.json.encode(commit), compresslevel=1, mtime=0)


def read_records(storage: StorageBackend, numbers: Sequence[int]) -> Iterator[tuple[int, Commit | None]]:
    """Yield each number with its record, or with None if the record is missing or damaged."""
    for start in range(0, len(numbers), _READ_CHUNK_SIZE):
        chunk = numbers[start : start + _READ_CHUNK_SIZE]
        contents = storage.read([get_record_name(number) for number in chunk])
        yield from zip(chunk, map(_decode_record, contents), strict=True)


def truncate_log(storage: StorageBackend) -> None:
    """Delete the records and checkpoints before the newest checkpoint that has both copies.

    This needs no lease, and any prefix of its operations leaves a valid log.
    """
    listing = list_log(storage)
    base_number = listing.base_number
    old_checkpoints = [names for number, names in listing.checkpoints.items() if number < base_number]
    delete_files(storage, [name for names in old_checkpoints for name in names])
    old_numbers = {number for number in listing.record_numbers if number < base_number}
    if not old_numbers:
        return
    metadata = read_root_metadata(storage)
    fences = old_numbers.intersection(metadata.fences if metadata else ())
    delete_files(storage, [get_record_name(number) for number in sorted(old_numbers - fences)])
    fence_names = [get_record_name(number) for number in fences]
    for name, data in zip(fence_names, storage.read(fence_names), strict=True):
        if data != _FENCE:
            storage.replace(name, _FENCE)


def _decode_record(data: bytes | None) -> Commit | None:
    try:
        return msgspec.json.decode(gzip.decompress(data or b""), type=Commit)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError):
        return None
