"""The work that runs on the workers: describing stored images, and comparing blocks of descriptors."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from jobs.duplicates.descriptors import DESCRIPTOR_DTYPE, compute_descriptor
from jobs.store.arrays import StoredArray
from jobs.store.duplicate_files import make_block_name, read_blocks, write_block
from jobs.store.errors import StoreError
from jobs.store.records import ArrayInfo, ImageRow
from jobs.store.storage import StorageBackend, open_storage


@dataclass(frozen=True)
class Block:
    """Consecutive rows of an index.

    Attributes
    ----------
    name : str
        Filename of the descriptors in the store.
    rows : range
    descriptors : ndarray of dtype DESCRIPTOR_DTYPE, or None
        Set if the block is not stored.
    """

    name: str
    rows: range
    descriptors: np.ndarray | None = None


@dataclass(frozen=True)
class DescribedImages:
    """The result of `describe_images`. `descriptors` is None if the block was stored."""

    block_name: str
    content_hashes: list[str]
    descriptors: np.ndarray | None


def describe_images(
    store_url: str, is_writable: bool, images: Sequence[tuple[ImageRow, ArrayInfo]]
) -> DescribedImages:
    """Compute the descriptors of stored images, which are ordered by array, and store them as one block."""
    storage = open_storage(store_url)
    descriptors = []
    for (array_name, info), group in groupby(images, lambda image: (image[0].array, image[1])):
        rows = [row for row, _ in group]
        array = StoredArray(storage, array_name, info, [row.index for row in rows])
        thumbnails = array.get_thumbnails()
        for row in rows:
            signature = (row.perceptual_hash, thumbnails[row.index])
            descriptors.append(compute_descriptor(array.read_unenlarged_pixels(row)[0], signature))
    block = np.array(descriptors, DESCRIPTOR_DTYPE)
    name = make_block_name()
    content_hashes = [row.content_hash for row, _ in images]
    if is_writable:
        # A worker can lack the client's permission to write.
        with suppress(StoreError):
            write_block(storage, name, block.tobytes(), content_hashes)
            return DescribedImages(name, content_hashes, None)
    return DescribedImages(name, content_hashes, block)


def compare_blocks(
    store_url: str, archive_size: int, comparisons: Sequence[tuple[list[Block], list[Block]]]
) -> dict[tuple[int, int], float]:
    """Compare query blocks with target blocks, and return the scores by pair of index rows."""
    # faiss is slow to import, and a run without new images does not need it.
    import faiss

    from jobs.duplicates.matching import match_descriptors

    faiss.omp_set_num_threads(1)
    storage = open_storage(store_url)
    scores: dict[tuple[int, int], float] = {}
    for queries, targets in comparisons:
        scores |= match_descriptors(
            load_descriptors(storage, queries),
            [row for block in queries for row in block.rows],
            load_descriptors(storage, targets),
            [row for block in targets for row in block.rows],
            archive_size,
        )
    return scores


def warm_up_comparison(store_url: str) -> None:
    """Compile the kernels of `compare_blocks`, or load them, by comparing two blank descriptors."""
    descriptors = np.zeros(2, DESCRIPTOR_DTYPE)
    descriptors["keypoint_count"] = 2
    blocks = [Block("", range(len(descriptors)), descriptors)]
    compare_blocks(store_url, len(descriptors), [(blocks, blocks)])


def load_descriptors(storage: StorageBackend, blocks: Sequence[Block]) -> np.ndarray:
    """Return the descriptors of `blocks` as one array."""
    stored = iter(read_blocks(storage, [block.name for block in blocks if block.descriptors is None]))
    contents = (
        next(stored) if block.descriptors is None else block.descriptors.tobytes() for block in blocks
    )
    # The kernels would be compiled once more for a read-only array.
    return np.frombuffer(bytearray().join(contents), DESCRIPTOR_DTYPE)
