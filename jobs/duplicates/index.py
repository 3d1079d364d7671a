"""A store's descriptors and verified pairs, brought up to date by comparing only the new images."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby

import numpy as np
import pandas as pd
from msgspec.structs import replace

from jobs.duplicates.descriptors import DESCRIPTOR_DTYPE, VERSION
from jobs.duplicates.runner import BatchRunner, Stage
from jobs.duplicates.tasks import Block, compare_blocks, describe_images, load_descriptors, warm_up_comparison
from jobs.execution.batching import pack_batches
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.schema.annotation import Annotation
from jobs.store.commit_log import Store
from jobs.store.duplicate_files import Manifest, merge_blocks, read_manifest, write_manifest
from jobs.store.errors import StoreError
from jobs.store.records import ImageRow
from jobs.store.storage import StorageBackend

logger = logging.getLogger("dermascale.duplicates")

_MAX_BLOCK_ROWS = 256
MAX_SHARD_ROWS = 65_536
"""Images in one set of hash tables, which bounds a worker's memory."""
MAX_QUERY_ROWS = 32_768
_SAVE_INTERVAL_SECONDS = 30
_SECONDS_PER_DESCRIPTION = 0.01
_SECONDS_PER_QUERY = 0.003
_SECONDS_PER_TARGET = 0.0001

_Comparison = tuple[list[Block], list[Block]]


@dataclass
class DuplicateIndex:
    """The descriptors of a store's distinct images, and the verified pairs among them.

    It can also hold images that have since been pruned or replaced.

    Attributes
    ----------
    storage : StorageBackend
    manifest : Manifest
    unstored_blocks : dict of str to ndarray
        The descriptors that could not be stored, by block name.
    """

    storage: StorageBackend
    manifest: Manifest
    unstored_blocks: dict[str, np.ndarray]

    @cached_property
    def content_hashes(self) -> pd.Index:
        """The image in each row."""
        return pd.Index(list(chain.from_iterable(self.manifest.blocks.values())), dtype=object)

    @cached_property
    def blocks(self) -> list[Block]:
        blocks = []
        start = 0
        for name, content_hashes in self.manifest.blocks.items():
            blocks.append(
                Block(name, range(start, start + len(content_hashes)), self.unstored_blocks.get(name))
            )
            start += len(content_hashes)
        return blocks

    def read_descriptors(self, content_hashes: Sequence[str]) -> np.ndarray:
        """Return the descriptor of each of these images."""
        rows = self.content_hashes.get_indexer(content_hashes)
        descriptors = np.empty(len(rows), DESCRIPTOR_DTYPE)
        for blocks in _pack_blocks(self.blocks, MAX_QUERY_ROWS):
            start = blocks[0].rows.start
            is_selected = (rows >= start) & (rows < blocks[-1].rows.stop)
            if is_selected.any():
                descriptors[is_selected] = load_descriptors(self.storage, blocks)[rows[is_selected] - start]
        return descriptors

    def search(self, descriptors: np.ndarray, pool: LazyWorkerPool | None = None) -> pd.DataFrame:
        """Compare outside images with this index. Nothing is stored.

        Returns
        -------
        DataFrame
            For each verified pair, the `row` of the index, the `query` row of `descriptors` and the `score`.
        """
        row_count = len(self.content_hashes)
        scores = {}
        if row_count and len(descriptors):
            rows = range(row_count, row_count + len(descriptors))
            chunks = (slice(start, start + _MAX_BLOCK_ROWS) for start in range(0, len(rows), _MAX_BLOCK_ROWS))
            queries = [Block("", rows[chunk], descriptors[chunk]) for chunk in chunks]
            with BatchRunner(self.storage.url, pool) as runner:
                scores = _compare(self, runner, queries, self.blocks, compare_queries=False)
        pairs = np.array(list(scores), np.int64).reshape(-1, 2)
        columns = {"row": pairs[:, 0], "query": pairs[:, 1] - row_count}
        return pd.DataFrame(columns | {"score": np.array(list(scores.values()), float)})

    def save(self) -> bool:
        """Write the manifest of the stored blocks, and return whether the store accepted it."""
        try:
            write_manifest(self.storage, self.manifest.drop_blocks(self.unstored_blocks))
        except StoreError:
            return False
        return True


def update_index(store: Store, pool: LazyWorkerPool | None = None) -> DuplicateIndex:
    """Describe and compare the images that a store's index lacks, and store the results if possible.

    Parameters
    ----------
    store : Store
    pool : LazyWorkerPool, optional
        By default, local workers are started if there is enough to do.

    Returns
    -------
    DuplicateIndex
        It covers every image of the store, with or without features.
    """
    manifest = read_manifest(store.storage)
    if manifest.version != VERSION:
        manifest = Manifest(VERSION)
    index = DuplicateIndex(store.storage, manifest, {})
    described = set(chain.from_iterable(manifest.blocks.values()))
    new_images = {
        row.content_hash: row for row in store.state.images.values() if row.content_hash not in described
    }
    if not new_images and manifest.blocks.keys() == manifest.compared_blocks:
        return index

    index.manifest = manifest = merge_blocks(store.storage, manifest, _MAX_BLOCK_ROWS)
    is_writable = index.save()
    if not is_writable:
        logger.info("%s is read-only, so the search for duplicates is repeated by every command.", store.url)
    with BatchRunner(store.storage.url, pool) as runner:
        if new_images:
            _describe(index, runner, store, list(new_images.values()), is_writable)
        old_blocks = [block for block in index.blocks if block.name in manifest.compared_blocks]
        new_blocks = [block for block in index.blocks if block.name not in manifest.compared_blocks]
        scores = _compare(index, runner, new_blocks, old_blocks, compare_queries=True)
    content_hashes = index.content_hashes.tolist()
    manifest.pairs += [
        (content_hashes[first], content_hashes[second], round(score, 3))
        for (first, second), score in sorted(scores.items())
    ]
    manifest.compared_blocks = set(manifest.blocks)
    if is_writable:
        index.save()
    return index


def _describe(
    index: DuplicateIndex, runner: BatchRunner, store: Store, images: list[ImageRow], is_writable: bool
) -> None:
    """Add blocks for `images` to `index`, whose cached properties must not have been read yet."""
    images = sorted(images, key=lambda row: (row.array, row.index))
    groups = [
        [(replace(row, annotation=Annotation()), store.state.arrays[name]) for row in rows]
        for name, rows in groupby(images, lambda row: row.array)
    ]
    stage = Stage("describe", len(images) * _SECONDS_PER_DESCRIPTION)
    rows_per_thread = len(images) / runner.count_threads(stage)
    batch_size = math.ceil(rows_per_thread / math.ceil(rows_per_thread / _MAX_BLOCK_ROWS))
    task = partial(describe_images, store.storage.url, is_writable)
    # One worker fills the kernel cache meanwhile, or all of them would compile at the next stage.
    runner.submit_optional_task(stage, partial(warm_up_comparison, store.storage.url))
    saved_time = time.monotonic()
    for result in runner.map_batches(stage, task, list(pack_batches(groups, batch_size))):
        index.manifest.blocks[result.block_name] = result.content_hashes
        if result.descriptors is not None:
            index.unstored_blocks[result.block_name] = result.descriptors
        if is_writable and time.monotonic() - saved_time > _SAVE_INTERVAL_SECONDS:
            index.save()
            saved_time = time.monotonic()
    if is_writable:
        index.save()


def _compare(
    index: DuplicateIndex,
    runner: BatchRunner,
    queries: list[Block],
    targets: list[Block],
    *,
    compare_queries: bool,
) -> dict[tuple[int, int], float]:
    """Compare `queries` with `targets`, and optionally with each other. Returns scores by pair of rows."""
    query_count = sum(len(block.rows) for block in queries)
    archive_size = len(index.content_hashes)
    stage = Stage("compare", query_count * _SECONDS_PER_QUERY + archive_size * _SECONDS_PER_TARGET)
    chunk_size = min(MAX_QUERY_ROWS, math.ceil(query_count / runner.count_threads(stage)))
    shards = _pack_blocks(targets, MAX_SHARD_ROWS)
    comparisons: list[_Comparison] = []
    for query_shard in _pack_blocks(queries, MAX_SHARD_ROWS):
        if compare_queries:
            shards.append(query_shard)
        comparisons += [(chunk, shard) for shard in shards for chunk in _pack_blocks(query_shard, chunk_size)]
    task = partial(compare_blocks, index.storage.url, archive_size)
    scores: dict[tuple[int, int], float] = {}
    for result in runner.map_batches(stage, task, [[comparison] for comparison in comparisons]):
        for pair, score in result.items():
            scores[pair] = max(score, scores.get(pair, 0.0))
    return scores


def _pack_blocks(blocks: list[Block], row_count: int) -> list[list[Block]]:
    """Divide blocks into consecutive lists of about `row_count` rows."""
    sizes = np.array([len(block.rows) for block in blocks])
    midpoints = sizes.cumsum() - sizes / 2
    groups = groupby(range(len(blocks)), lambda position: midpoints[position] // row_count)
    return [[blocks[position] for position in positions] for _, positions in groups]
