"""A store's contents as of one commit."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from jobs.store.columns import ColumnIndex
from jobs.store.erased import ErasedImages
from jobs.store.pages import PagedEntries, encode_pages
from jobs.store.records import (
    ArrayInfo,
    Commit,
    ExtractionFailure,
    FeatureBlock,
    ImageRow,
    Lease,
    Origin,
    Recipe,
    Run,
    SkippedFile,
    SourceLocations,
)

_DECODED_MAPPINGS = (
    "arrays",
    "skipped_files",
    "exclusions",
    "recipes",
    "extraction_failures",
    "unreferenced",
    "history",
)
_MAPPING_ATTRIBUTES = {name: name for name in _DECODED_MAPPINGS} | {"images": "_images", "blocks": "_blocks"}
"""The attribute of `State` for each mapping of `Commit`."""
_IMAGES_PER_PAGE = 2048
_BLOCKS_PER_PAGE = 128
_MAX_SHARED_CELL_COUNT = 50_000


class _RowOrigin(Struct, gc=False):
    origin: Origin


@dataclass(eq=False)
class State:
    """The result of applying commits in order. `Commit` documents the fields.

    Decoding `images` takes about 2 kB an image, and `blocks` a fifth of that. No other member needs them,
    except `build_snapshot` and `get_included_rows`.
    """

    number: int = 0
    lease: Lease | None = None
    runs: dict[int, Run] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    locations: SourceLocations = field(default_factory=SourceLocations)
    arrays: dict[str, ArrayInfo] = field(default_factory=dict)
    skipped_files: dict[str, SkippedFile] = field(default_factory=dict)
    exclusions: dict[str, str] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    extraction_failures: dict[str, ExtractionFailure] = field(default_factory=dict)
    unreferenced: dict[str, float] = field(default_factory=dict)
    history: dict[str, str] = field(default_factory=dict)
    erased: ErasedImages = field(default_factory=ErasedImages)
    purge_before: int = 0
    scan_records: list[bytes] = field(default_factory=list)
    _images: dict[str, ImageRow] | PagedEntries[ImageRow] = field(default_factory=dict)
    _blocks: dict[str, FeatureBlock] | PagedEntries[FeatureBlock] = field(default_factory=dict)
    _columns: ColumnIndex = field(default_factory=ColumnIndex)
    _unindexed_changes: list[Commit] = field(default_factory=list)

    @classmethod
    def from_pages(
        cls, header: Commit, columns: ColumnIndex, image_pages: list[bytes], block_pages: list[bytes]
    ) -> Self:
        """Restore a state from the results of `build_header`, `columns` and `encode_pages`."""
        state = cls(number=header.number, lease=header.lease)
        state.apply(header)
        state._images = PagedEntries(ImageRow, image_pages)
        state._blocks = PagedEntries(FeatureBlock, block_pages)
        state._columns = columns
        return state

    @property
    def images(self) -> Mapping[str, ImageRow]:
        """The rows by image ID. The first access decodes them all."""
        images = self._images
        if isinstance(images, PagedEntries):
            images = self._images = _share_strings(row for _, row in images.items())
        return images

    @property
    def blocks(self) -> Mapping[str, FeatureBlock]:
        """The feature blocks by array name, oldest first. The first access decodes them all."""
        blocks = self._blocks
        if isinstance(blocks, PagedEntries):
            blocks = self._blocks = dict(blocks.items())
        return blocks

    @property
    def columns(self) -> ColumnIndex:
        """The index of `images` and `blocks`. The first access after a change passes over all IDs."""
        if changes := self._unindexed_changes:
            self._columns = self._columns.apply(changes)
            self._unindexed_changes = []
        return self._columns

    @property
    def image_count(self) -> int:
        return int(self.columns.images["is_stored"].sum())

    def iter_images(self) -> Iterator[ImageRow]:
        """Yield the values of `images` without keeping them in memory."""
        return (row for _, row in self._images.items())

    def iter_origins(self) -> Iterator[tuple[str, Origin]]:
        """Yield the ID and the origin of each row, in a third of the time of `iter_images`."""
        images = self._images
        items = images.items(_RowOrigin) if isinstance(images, PagedEntries) else images.items()
        return ((image_id, row.origin) for image_id, row in items)

    def find_images(self, image_ids: Collection[str]) -> dict[str, ImageRow]:
        """Return the rows of those `image_ids` that are stored. A few rows are decoded without the others."""
        if isinstance(self._images, PagedEntries) and 4 * len(image_ids) < len(self._columns.ids):
            return self._images.find_values(image_ids)
        images = self.images
        return {image_id: images[image_id] for image_id in image_ids if image_id in images}

    def iter_blocks(self) -> Iterator[FeatureBlock]:
        """Yield the values of `blocks` without keeping them in memory."""
        return (block for _, block in self._blocks.items())

    def apply(self, change: Commit) -> None:
        """Apply a commit's contents. `Store` sets `number` and `lease`."""
        self.runs.update((run.number, run) for run in change.runs)
        if change.settings is not None:
            self.settings = change.settings
        if change.locations is not None:
            self.locations = change.locations
        if change.erased is not None:
            self.erased |= change.erased
        if change.purge_before is not None:
            self.purge_before = change.purge_before
        self.scan_records = change.get_scan_records(self.scan_records) or []
        if change.is_snapshot:
            self._columns = ColumnIndex()
            self._unindexed_changes = []
        if change.images or change.blocks:
            self._unindexed_changes.append(change)
        for name, attribute in _MAPPING_ATTRIBUTES.items():
            if change.is_snapshot:
                setattr(self, attribute, {})
            entries = getattr(self, attribute)
            for key, value in getattr(change, name).items():
                if value is None:
                    entries.pop(key, None)
                else:
                    entries[key] = value

    def build_header(self) -> Commit:
        """Return a snapshot that lacks `images` and `blocks`. Its mappings are copies."""
        referenced = self.get_referenced_arrays()
        mappings: dict[str, Any] = {name: dict(getattr(self, name)) for name in _DECODED_MAPPINGS}
        mappings["arrays"] = {name: info for name, info in self.arrays.items() if name in referenced}
        return Commit(
            number=self.number,
            lease=self.lease,
            runs=list(self.runs.values()),
            settings=self.settings,
            locations=self.locations,
            erased=self.erased or None,
            is_snapshot=True,
            purge_before=self.purge_before,
            scan_records=self.scan_records,
            **mappings,
        )

    def build_snapshot(self) -> Commit:
        """Return a commit that holds the whole state. Its mappings are copies."""
        return replace(self.build_header(), images=dict(self.images), blocks=dict(self.blocks))

    def encode_pages(self) -> tuple[list[bytes], list[bytes]]:
        """Return the compressed pages of `images` and of `blocks`."""
        return encode_pages(self._images, _IMAGES_PER_PAGE), encode_pages(self._blocks, _BLOCKS_PER_PAGE)

    def get_included_rows(self) -> list[ImageRow]:
        """Return the rows that no label table has excluded."""
        return [row for row in self.images.values() if row.id not in self.exclusions]

    def find_included_images(self) -> NDArray[np.intp]:
        """Return the image indices in `columns` of the rows that no label table has excluded."""
        is_included = self.columns.images["is_stored"].copy()
        is_included[list(self.columns.find_image_indices(self.exclusions).values())] = False
        return np.flatnonzero(is_included)

    def get_referenced_arrays(self) -> set[str]:
        return {*self.columns.pixel_arrays, *(block.array for block in self.columns.blocks)}

    def find_superseded_blocks(self) -> list[str]:
        """Return the feature arrays in which every value has a newer one or belongs to a removed image."""
        columns = self.columns
        live_counts = np.bincount(
            columns.block_indices[columns.find_live_values()], minlength=len(columns.blocks)
        )
        return [block.array for block, count in zip(columns.blocks, live_counts, strict=True) if not count]


def _share_strings(rows: Iterable[ImageRow]) -> dict[str, ImageRow]:
    """Return `rows` by ID, with one object for equal metadata cells, which halves their memory."""
    cells: dict[str, str] = {}
    rows_by_id = {}
    for row in rows:
        metadata = row.annotation.metadata
        for name, cell in metadata.items():
            metadata[name] = cells.setdefault(cell, cell)
        if len(cells) > _MAX_SHARED_CELL_COUNT:
            cells.clear()
        rows_by_id[row.id] = row
    return rows_by_id


def merge_commits(changes: Iterable[Commit]) -> Commit:
    """Combine consecutive changes into one commit."""
    merged = Commit()
    for change in changes:
        merged.settings = change.settings or merged.settings
        merged.locations = change.locations or merged.locations
        if change.erased is not None:
            merged.erased = change.erased | (merged.erased or ErasedImages())
        if change.purge_before is not None:
            merged.purge_before = change.purge_before
        merged.scan_records = change.get_scan_records(merged.scan_records)
        for name in _MAPPING_ATTRIBUTES:
            getattr(merged, name).update(getattr(change, name))
    return merged
