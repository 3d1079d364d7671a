"""Rewriting of the arrays that hold erased images, so that the old arrays can be deleted."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from jobs.store.arrays import read_thumbnails
from jobs.store.commit_log import Store
from jobs.store.erased import ErasedImages
from jobs.store.errors import DamagedArrayError
from jobs.store.fingerprints import get_content_hash
from jobs.store.records import Commit, FeatureBlock, ImageRow
from jobs.store.redaction import redact_commit
from jobs.store.rewriting import FeatureSelection, PixelSelection, rewrite_features, rewrite_pixels

_READ_THREAD_COUNT = 8


@dataclass(frozen=True)
class CompactionPlan:
    """The arrays to rewrite so that they hold nothing but the remaining images."""

    snapshot: Commit
    """The state without the erased rows. It still refers to the old arrays."""
    thumbnails: dict[str, list[bytes]]
    """Sign thumbnails by pixel array."""
    pixel_rows: dict[str, list[ImageRow]]
    """The rows to keep, by pixel array to rewrite."""
    block_indices: dict[str, list[int]]
    """The row indices to keep, by feature array to rewrite or drop."""

    @property
    def rewritten_array_count(self) -> int:
        return len(self.pixel_rows) + sum(map(bool, self.block_indices.values()))


def plan_compaction(store: Store, erased: ErasedImages) -> CompactionPlan:
    """Find the arrays that hold anything other than the images that remain after an erasure.

    Array entries of pruned and replaced images are dropped too. The history that identifies them is about
    to be deleted, so a later erasure could not find them.

    Parameters
    ----------
    store : Store
    erased : ErasedImages
        The digests of this erasure and of all earlier ones.

    Raises
    ------
    DamagedArrayError
        If the metadata of an array with remaining images is damaged.
    """
    snapshot = redact_commit(store.state.build_snapshot(), erased)
    snapshot.erased = erased
    snapshot.history = {}
    snapshot.extraction_failures = {
        image_id: failure
        for image_id, failure in snapshot.extraction_failures.items()
        if failure and not erased.contains_content(get_content_hash(failure.input))
    }
    rows_by_array = defaultdict(list)
    for row in filter(None, snapshot.images.values()):
        rows_by_array[row.array].append(row)

    def read_array_thumbnails(name: str) -> list[bytes]:
        try:
            return read_thumbnails(store.storage, name, store.state.arrays[name])
        except DamagedArrayError:
            if name in rows_by_array:
                raise
            # Damage to an array that is only going to be deleted must not prevent the erasure.
            return []

    names = list({row.array for row in store.state.images.values()})
    with ThreadPoolExecutor(_READ_THREAD_COUNT) as pool:
        thumbnails = dict(zip(names, pool.map(read_array_thumbnails, names), strict=True))
    pixel_rows = {name: rows for name, rows in rows_by_array.items() if len(rows) < len(thumbnails[name])}

    block_indices = {}
    for name, block in store.state.blocks.items():
        indices = [
            index
            for index, (image_id, input_key) in enumerate(zip(block.ids, block.inputs, strict=True))
            if image_id in snapshot.images and not erased.contains_content(get_content_hash(input_key))
        ]
        if len(indices) < len(block.ids):
            block_indices[name] = indices
    return CompactionPlan(snapshot, thumbnails, pixel_rows, block_indices)


def rewrite_arrays(store: Store, plan: CompactionPlan) -> Commit:
    """Write the new arrays of a plan, and return the snapshot that refers to them. Nothing is committed."""
    arrays = dict(plan.snapshot.arrays)
    images = dict(plan.snapshot.images)
    for old_name, rows in plan.pixel_rows.items():
        change = rewrite_pixels(store.storage, [PixelSelection(rows, arrays[old_name])]).change
        arrays |= change.arrays
        images |= change.images

    # A rewritten block keeps its position, because the order decides which values are the newest.
    blocks: dict[str, FeatureBlock | None] = {}
    for old_name, block in store.state.blocks.items():
        if old_name not in plan.block_indices:
            blocks[old_name] = block
        elif indices := plan.block_indices[old_name]:
            selection = FeatureSelection(block, arrays[old_name], indices)
            change = rewrite_features(store.storage, [selection], block.recipes).change
            arrays |= change.arrays
            blocks |= change.blocks
    referenced = {row.array for row in filter(None, images.values())} | blocks.keys()
    arrays = {name: info for name, info in arrays.items() if name in referenced}
    return replace(plan.snapshot, arrays=arrays, images=images, blocks=blocks)
