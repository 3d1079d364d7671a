"""Where the contents of merged and deleted files went, for readers that still hold their old names.

The table is the union of the files under `moves/`. A writer adds the union under a new name and deletes only
the files that it has read, so concurrent writers lose no entry and need no lease.
"""

import gzip
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from jobs.store.records import ArrayInfo
from jobs.store.storage import StorageBackend, delete_files, read_directory

KEEP_MOVES_SECONDS = 30 * 24 * 3600
_DIRECTORY = "moves"


class Move(Struct, frozen=True, omit_defaults=True):
    """The slice of `target` that equals a deleted file. Part of the store's format."""

    target: str
    start: int
    stop: int
    """`start` and `stop` count the rows of an array, or the bytes of a block of descriptors."""
    info: ArrayInfo | None = None
    """Set if `target` is an array."""
    created: float = field(default_factory=time.time)


def read_moves(storage: StorageBackend) -> dict[str, Move]:
    """Return the table, by name of the deleted array or block."""
    return _decode_moves(read_directory(storage, _DIRECTORY, ".gz").values())


def add_moves(storage: StorageBackend, new_moves: dict[str, Move]) -> None:
    """Add entries, and drop the expired ones. Call this before deleting the keys of `new_moves`."""
    files = read_directory(storage, _DIRECTORY, ".gz")
    oldest_time = time.time() - KEEP_MOVES_SECONDS
    moves = {name: move for name, move in _decode_moves(files.values()).items() if move.created > oldest_time}
    data = gzip.compress(msgspec.json.encode(moves | new_moves), compresslevel=1)
    storage.create(f"{_DIRECTORY}/{uuid.uuid4().hex}.json.gz", data)
    delete_files(storage, files)


def read_following_moves(
    storage: StorageBackend, name: str, get_paths: Callable[[str], list[str]]
) -> tuple[Move | None, list[bytes | None]]:
    """Read the files of an array or a block, or those that it has been merged into.

    Parameters
    ----------
    storage : StorageBackend
    name : str
    get_paths : callable
        Returns the files to read for a name.

    Returns
    -------
    move : Move or None
        None if the files are those of `name` itself.
    contents : list of bytes or None
        None for each file that is missing although it has not been merged.
    """
    move: Move | None = None
    # The target can itself be merged between two reads.
    while None in (contents := storage.read(get_paths(move.target if move else name))):
        newest_move = resolve_move(read_moves(storage), name)
        if newest_move in (None, move):
            break
        move = newest_move
    return move, contents


def resolve_move(moves: dict[str, Move], name: str) -> Move | None:
    """Return the position of `name` after all of its merges, or None if it has not been merged."""
    move = moves.get(name)
    while move and (next_move := moves.get(move.target)):
        move = replace(next_move, start=next_move.start + move.start, stop=next_move.start + move.stop)
    return move


def _decode_moves(contents: Iterable[bytes]) -> dict[str, Move]:
    moves: dict[str, Move] = {}
    for data in contents:
        # No current state depends on the table, so damage only makes its readers open the store again.
        with suppress(OSError, EOFError, zlib.error, msgspec.DecodeError):
            moves |= msgspec.json.decode(gzip.decompress(data), type=dict[str, Move])
    return moves
