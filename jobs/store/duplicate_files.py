"""The files under `duplicates/`: blocks of image descriptors, and a manifest with the pairs found in them.

They derive from the pixels, and are outside the commit log, so readers add them without a lease. Every
manifest is complete in itself: if two readers write at once, the loser's work is merely repeated later.
Images are named by their content hashes, never by their IDs.
"""

import gzip
import logging
import uuid
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import accumulate, pairwise

import msgspec
from msgspec import Struct

from jobs.store.erased import read_erased_copy
from jobs.store.errors import StoreError
from jobs.store.moves import Move, add_moves, read_following_moves
from jobs.store.storage import StorageBackend, delete_files

logger = logging.getLogger("dermascale.store")

_DIRECTORY = "duplicates"
_MANIFEST_FILENAME = "manifest.json.gz"
_MIN_MERGED_BLOCK_COUNT = 4
_DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error)


class Manifest(Struct):
    """The contents of `duplicates/manifest.json.gz`."""

    version: int = 0
    """Version of the method that made the descriptors and the pairs."""
    blocks: dict[str, list[str]] = {}
    """Content hash of each descriptor, by the filename of its block."""
    compared_blocks: set[str] = set()
    """The blocks whose images have all been compared with each other."""
    pairs: list[tuple[str, str, float]] = []
    """Two content hashes and a score."""

    def drop_blocks(self, names: Collection[str]) -> "Manifest":
        """Return the manifest without these blocks, and without the pairs of their images."""
        dropped = {content_hash for name in names for content_hash in self.blocks[name]}
        return Manifest(
            self.version,
            {name: content_hashes for name, content_hashes in self.blocks.items() if name not in names},
            self.compared_blocks.difference(names),
            [pair for pair in self.pairs if pair[0] not in dropped and pair[1] not in dropped],
        )

    def merge_blocks(self, names: list[str], target: str) -> "Manifest":
        """Return the manifest with one block in place of consecutive blocks that have been compared."""
        blocks: dict[str, list[str]] = {}
        for name, content_hashes in self.blocks.items():
            blocks.setdefault(target if name in names else name, []).extend(content_hashes)
        return Manifest(self.version, blocks, self.compared_blocks.difference(names) | {target}, self.pairs)

    def find_blocks(self, predicate: Callable[[str], bool]) -> set[str]:
        """Return the blocks with a content hash that satisfies `predicate`."""
        return {name for name, content_hashes in self.blocks.items() if any(map(predicate, content_hashes))}


def make_block_name() -> str:
    return f"descriptors-{uuid.uuid4().hex}.gz"


def read_manifest(storage: StorageBackend) -> Manifest:
    """Return the manifest without the blocks whose files are gone. It is empty if missing or damaged."""
    (data,) = storage.read([f"{_DIRECTORY}/{_MANIFEST_FILENAME}"])
    if data is None:
        return Manifest()
    try:
        manifest = msgspec.json.decode(gzip.decompress(data), type=Manifest)
    except (*_DECOMPRESSION_ERRORS, msgspec.DecodeError):
        logger.warning("%s/%s/%s is damaged, and is rebuilt.", storage.url, _DIRECTORY, _MANIFEST_FILENAME)
        return Manifest()
    return manifest.drop_blocks(manifest.blocks.keys() - set(storage.list_directory(_DIRECTORY)))


def write_manifest(storage: StorageBackend, manifest: Manifest) -> None:
    """Replace the manifest. Raises `StoreError` if the store is read-only."""
    storage.replace(f"{_DIRECTORY}/{_MANIFEST_FILENAME}", gzip.compress(msgspec.json.encode(manifest), 1))
    # The caller may have read its rows before an erasure that has finished since.
    if (erased := read_erased_copy(storage)) and (names := manifest.find_blocks(erased.contains_content)):
        write_manifest(storage, manifest.drop_blocks(names))


def read_blocks(storage: StorageBackend, names: list[str]) -> list[bytes]:
    """Return the contents of blocks. Raises `StoreError` if one is missing or damaged."""
    contents = []
    for name, data in zip(names, storage.read(_get_paths(*names)), strict=True):
        move = None
        if data is None:
            move, (data,) = read_following_moves(storage, name, _get_paths)
        try:
            # An empty file is valid input to gzip.decompress.
            block = gzip.decompress(data or b"empty")
        except _DECOMPRESSION_ERRORS as error:
            (path,) = _get_paths(move.target if move else name)
            raise StoreError(
                f"{storage.url}/{path} is missing or damaged. Delete it and run again to rebuild it."
            ) from error
        contents.append(block[move.start : move.stop] if move else block)
    return contents


def write_block(storage: StorageBackend, name: str, data: bytes, content_hashes: list[str]) -> None:
    """Store a block. Raises `StoreError` if the store is read-only, or one of the images has been erased."""
    path = f"{_DIRECTORY}/{name}"
    # Descriptors do not compress, so gzip supplies only the checksum.
    storage.create(path, gzip.compress(data, 0))
    if any(map(read_erased_copy(storage).contains_content, content_hashes)):
        storage.delete(path)
        raise StoreError(f"Images were erased from {storage.url} while they were being read. Run again.")


def merge_blocks(storage: StorageBackend, manifest: Manifest, max_row_count: int) -> Manifest:
    """Merge consecutive small blocks if the store is writable, and return the manifest to use.

    Every descriptor keeps its row in the index, so no later result depends on the merge.
    """
    with suppress(StoreError):
        for names in _find_mergeable_blocks(manifest, max_row_count):
            contents = read_blocks(storage, names)
            target = make_block_name()
            merged_manifest = manifest.merge_blocks(names, target)
            write_block(storage, target, b"".join(contents), merged_manifest.blocks[target])
            slices = pairwise(accumulate(map(len, contents), initial=0))
            add_moves(
                storage, {name: Move(target, *bounds) for name, bounds in zip(names, slices, strict=True)}
            )
            write_manifest(storage, merged_manifest)
            manifest = merged_manifest
            delete_files(storage, _get_paths(*names))
    return manifest


def purge_duplicate_files(storage: StorageBackend, kept_content_hashes: Collection[str]) -> None:
    """Delete every block and pair that involves another image, and all files that no manifest names."""
    filenames = set(storage.list_directory(_DIRECTORY))
    if not filenames:
        return
    manifest = read_manifest(storage)
    manifest = manifest.drop_blocks(manifest.find_blocks(lambda value: value not in kept_content_hashes))
    write_manifest(storage, manifest)
    for filename in filenames - manifest.blocks.keys() - {_MANIFEST_FILENAME}:
        storage.delete(f"{_DIRECTORY}/{filename}")


def _get_paths(*names: str) -> list[str]:
    return [f"{_DIRECTORY}/{name}" for name in names]


def _find_mergeable_blocks(manifest: Manifest, max_row_count: int) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    row_count = 0
    for name, content_hashes in manifest.blocks.items():
        is_compared = name in manifest.compared_blocks
        if not is_compared or row_count + len(content_hashes) > max_row_count:
            groups.append([])
            row_count = 0
        if is_compared:
            groups[-1].append(name)
            row_count += len(content_hashes)
    return [names for names in groups if len(names) >= _MIN_MERGED_BLOCK_COUNT]
