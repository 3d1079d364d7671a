"""Copies selected rows of stored arrays into a new array. Erasure and merging both use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from jobs.store.arrays import ImagePixels, StoredArray, write_features, write_pixels
from jobs.store.moves import Move
from jobs.store.records import ArrayInfo, Commit, FeatureBlock, ImageRow
from jobs.store.storage import StorageBackend


@dataclass(frozen=True)
class PixelSelection:
    """Some images of one pixel array."""

    rows: list[ImageRow]
    info: ArrayInfo


@dataclass(frozen=True)
class FeatureSelection:
    """Some rows and columns of one feature array."""

    block: FeatureBlock
    info: ArrayInfo
    row_indices: list[int]
    column_indices: list[int] | None = None
    """By default, all columns."""


@dataclass(frozen=True)
class Rewrite:
    """A new array that is not committed yet."""

    change: Commit
    """Adds the array, with its image rows or its feature block."""
    moves: dict[str, Move] = field(default_factory=dict)
    """The position in the new array of each old array that was copied whole."""


def rewrite_pixels(storage: StorageBackend, selections: Sequence[PixelSelection]) -> Rewrite:
    """Write the selected images, with their masks and thumbnails, to one new array."""
    rows: list[ImageRow] = []
    pixels: list[ImagePixels] = []
    thumbnails: list[bytes] = []
    slices = {}
    for selection in selections:
        old_name = selection.rows[0].array
        old_array = StoredArray(storage, old_name, selection.info)
        old_thumbnails = old_array.get_thumbnails()
        old_rows = sorted(selection.rows, key=lambda row: row.index)
        if [row.index for row in old_rows] == list(range(len(old_thumbnails))):
            slices[old_name] = len(rows), len(rows) + len(old_rows)
        rows += old_rows
        pixels += map(old_array.read_unenlarged_pixels, old_rows)
        thumbnails += (old_thumbnails[row.index] for row in old_rows)
    name, info = write_pixels(storage, pixels, thumbnails)
    change = Commit(arrays={name: info})
    change.images.update((row.id, replace(row, array=name, index=index)) for index, row in enumerate(rows))
    return Rewrite(change, _build_moves(slices, name, info))


def rewrite_features(
    storage: StorageBackend, selections: Sequence[FeatureSelection], recipes: dict[str, str]
) -> Rewrite:
    """Write the selected values, whose columns must be those of `recipes`, to one new array."""
    block = FeatureBlock("", recipes, ids=[], inputs=[], quality=[])
    matrices = []
    slices = {}
    for selection in selections:
        old_block = selection.block
        indices = selection.row_indices
        values = StoredArray(storage, old_block.array, selection.info)[indices]
        if selection.column_indices is not None:
            values = values[:, selection.column_indices]
        elif indices == list(range(len(old_block.ids))):
            slices[old_block.array] = len(block.ids), len(block.ids) + len(indices)
        matrices.append(values)
        block.ids.extend(old_block.ids[index] for index in indices)
        block.inputs.extend(old_block.inputs[index] for index in indices)
        block.quality.extend(old_block.quality[index] for index in indices)
    name, info = write_features(storage, np.concatenate(matrices))
    change = Commit(arrays={name: info}, blocks={name: replace(block, array=name)})
    return Rewrite(change, _build_moves(slices, name, info))


def _build_moves(slices: dict[str, tuple[int, int]], target: str, info: ArrayInfo) -> dict[str, Move]:
    return {name: Move(target, start, stop, info) for name, (start, stop) in slices.items()}
