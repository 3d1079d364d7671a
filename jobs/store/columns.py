"""The index of a store in columns: what counts and staleness depend on, in about 120 bytes an image.

Hashes are reduced to 64-bit digests, so that NumPy can compare a million of them at once.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobs.store.records import Commit, FeatureBlock, ImageRow

NO_VALUES = -1
"""The value index of an image that has no values of a family."""
NO_MASK = 0
"""The digest of an empty mask hash."""

# Checkpoints hold both types as raw bytes, so they are part of the store's format.
IMAGE_DTYPE = np.dtype(
    [
        ("content", "<u8"),
        ("mask", "<u8"),
        ("array", "<i4"),
        ("melanoma", "i1"),
        ("malignant", "i1"),
        ("is_stored", "?"),
        ("is_replaced", "?"),
    ]
)
VALUE_DTYPE = np.dtype([("image", "<i8"), ("content", "<u8"), ("mask", "<u8")])

_LABELS = (False, True, None)
"""The label of each code in the columns `melanoma` and `malignant`."""


def compute_digest(text: str) -> int:
    """Return the 64-bit digest by which the columns represent a hash."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) if text else NO_MASK


def compute_input_digests(input_key: str) -> tuple[int, int]:
    """Return the digests of the image and of the mask in a key of `Fingerprints.compute_input_key`."""
    content_hash, _, mask_key = input_key.partition("/")
    return compute_digest(content_hash), compute_digest(mask_key)


class BlockEntry(NamedTuple):
    """The part of a `FeatureBlock` that does not grow with its rows."""

    array: str
    recipes: dict[str, str]
    row_count: int


@dataclass(frozen=True, eq=False)
class ColumnIndex:
    """An immutable index of the image rows and feature blocks.

    Attributes
    ----------
    ids : list of str
        Every ID that a row or a block has had. A position in this list is an *image index*.
    images : ndarray of IMAGE_DTYPE
        One element for each ID. `array` is a position in `pixel_arrays`.
    pixel_arrays : list of str
        The arrays that hold a stored image.
    conflicts : dict of str to str
        `Annotation.conflict` by ID, where it is not empty.
    blocks : list of BlockEntry
        Oldest first.
    values : ndarray of VALUE_DTYPE
        The rows of all blocks, in that order. A position in this array is a *value index*.
    """

    ids: list[str] = field(default_factory=list)
    images: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, IMAGE_DTYPE))
    pixel_arrays: list[str] = field(default_factory=list)
    conflicts: dict[str, str] = field(default_factory=dict)
    blocks: list[BlockEntry] = field(default_factory=list)
    values: NDArray[np.void] = field(default_factory=lambda: np.zeros(0, VALUE_DTYPE))

    def get_ids(self, image_indices: NDArray[np.intp]) -> list[str]:
        return [self.ids[index] for index in image_indices.tolist()]

    def get_labels(self, task: str, image_indices: NDArray[np.intp]) -> list[bool | None]:
        """Return `ImageRow.get_label` of each image."""
        return np.array(_LABELS, object)[self.images[task][image_indices]].tolist()

    def find_image_indices(self, image_ids: Collection[str]) -> dict[str, int]:
        """Return the image index of each known ID in a set or mapping. This passes over all IDs once."""
        if not image_ids:
            return {}
        matches = np.fromiter(map(image_ids.__contains__, self.ids), bool, len(self.ids))
        return {self.ids[index]: index for index in np.flatnonzero(matches).tolist()}

    def count_images_by_array(self) -> dict[str, int]:
        """Return the number of stored images in each pixel array."""
        counts = np.bincount(self.images["array"][self.images["is_stored"]])
        return dict(zip(self.pixel_arrays, counts.tolist(), strict=True))

    def find_newest_values(self, family: str) -> NDArray[np.intp]:
        """Return the value index of each stored image's newest values of `family`, or `NO_VALUES`."""
        has_family = np.array([family in block.recipes for block in self.blocks], bool)
        value_indices = np.flatnonzero(has_family[self.block_indices])
        newest = np.full(len(self.ids), NO_VALUES)
        np.maximum.at(newest, self.values["image"][value_indices], value_indices)
        newest[~self.images["is_stored"]] = NO_VALUES
        return newest

    def find_live_values(self) -> NDArray[np.bool_]:
        """Return whether each element of `values` is a stored image's newest in at least one family."""
        is_live = np.zeros(len(self.values), bool)
        for family in set().union(*(block.recipes for block in self.blocks)):
            newest = self.find_newest_values(family)
            is_live[newest[newest != NO_VALUES]] = True
        return is_live

    def locate_values(self, value_indices: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the position in `blocks`, and the row in that block, of each value index."""
        block_indices = self.block_indices[value_indices]
        return block_indices, value_indices - self._block_starts[block_indices]

    @cached_property
    def block_indices(self) -> NDArray[np.intp]:
        """The position in `blocks` of each element of `values`."""
        return np.repeat(np.arange(len(self.blocks)), np.diff(self._block_starts))

    @cached_property
    def _block_starts(self) -> NDArray[np.intp]:
        return np.cumsum([0, *(block.row_count for block in self.blocks)])

    def apply(self, changes: Sequence[Commit]) -> "ColumnIndex":
        """Return the index after the `images` and `blocks` of consecutive commits."""
        rows = {image_id: row for change in changes for image_id, row in change.images.items()}
        changed_ids = dict.fromkeys(rows)
        for change in changes:
            for block in filter(None, change.blocks.values()):
                changed_ids.update(dict.fromkeys(block.ids))
        image_indices = self.find_image_indices(changed_ids)
        new_ids = [image_id for image_id in changed_ids if image_id not in image_indices]
        image_indices.update((image_id, index) for index, image_id in enumerate(new_ids, len(self.ids)))

        array_indices = {name: index for index, name in enumerate(self.pixel_arrays)}
        images = np.concatenate([self.images, np.zeros(len(new_ids), IMAGE_DTYPE)])
        images[[image_indices[image_id] for image_id in rows]] = np.fromiter(
            (_index_row(row, array_indices) for row in rows.values()), IMAGE_DTYPE, len(rows)
        )
        pixel_arrays = _drop_unused_arrays(images, list(array_indices))
        conflicts = {image_id: reason for image_id, reason in self.conflicts.items() if image_id not in rows}
        conflicts |= {
            row.id: row.annotation.conflict for row in rows.values() if row and row.annotation.conflict
        }
        blocks, values = self._apply_block_changes((change.blocks for change in changes), image_indices)
        return ColumnIndex(self.ids + new_ids, images, pixel_arrays, conflicts, blocks, values)

    def _apply_block_changes(
        self, changes: Iterable[Mapping[str, FeatureBlock | None]], image_indices: Mapping[str, int]
    ) -> tuple[list[BlockEntry], NDArray[np.void]]:
        old_values = np.split(self.values, self._block_starts[1:])
        blocks = {
            entry.array: (entry, values) for entry, values in zip(self.blocks, old_values, strict=False)
        }
        for change in changes:
            for name, block in change.items():
                if block is None:
                    blocks.pop(name, None)
                    continue
                values = [
                    (image_indices[image_id], *compute_input_digests(input_key))
                    for image_id, input_key in zip(block.ids, block.inputs, strict=True)
                ]
                blocks[name] = BlockEntry(name, block.recipes, len(values)), np.array(values, VALUE_DTYPE)
        # Joining bytes avoids the type promotion that `np.concatenate` does for each structured array.
        all_values = np.frombuffer(b"".join(values.tobytes() for _, values in blocks.values()), VALUE_DTYPE)
        return [entry for entry, _ in blocks.values()], all_values


def _index_row(row: ImageRow | None, array_indices: dict[str, int]) -> tuple[int, ...]:
    """Return the element of `ColumnIndex.images` for `row`, and add its array to `array_indices`."""
    if row is None:
        return (0, NO_MASK, 0, 0, 0, False, False)
    return (
        compute_digest(row.content_hash),
        compute_digest(row.mask_hash),
        array_indices.setdefault(row.array, len(array_indices)),
        _LABELS.index(row.get_label("melanoma")),
        _LABELS.index(row.get_label("malignant")),
        True,
        row.label_withheld or bool(row.withheld_mask),
    )


def _drop_unused_arrays(images: NDArray[np.void], names: list[str]) -> list[str]:
    """Return the names that a stored image refers to, and renumber `images["array"]` to match."""
    is_stored = images["is_stored"]
    is_used = np.bincount(images["array"][is_stored], minlength=len(names)) > 0
    images["array"][is_stored] = (np.cumsum(is_used) - 1)[images["array"][is_stored]]
    return list(compress(names, is_used))
