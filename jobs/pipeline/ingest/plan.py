"""Compares a scan with the store, and selects the files to read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from jobs.archive.catalog import CatalogEntry
from jobs.archive.images import READER_VERSION
from jobs.pipeline.ingest.annotations import resolve_annotation
from jobs.pipeline.ingest.item import (
    IngestItem,
    StoredImage,
    get_origin,
    is_decoded_by_older_reader,
    is_unchanged,
)
from jobs.pipeline.ingest.replacement import update_annotation
from jobs.pipeline.ingest.scan import SourceScan
from jobs.store.records import Commit, ImageRow, SkippedFile
from jobs.store.redaction import redact_commit
from jobs.store.state import State


@dataclass(frozen=True)
class IngestContext:
    """The inputs of ingest planning."""

    state: State
    scan: SourceScan
    damaged_arrays: frozenset[str] = frozenset()
    accept_replaced: bool = False
    retry_failed: bool = False


@dataclass(frozen=True)
class IngestPlan:
    """One pass of the ingest stage."""

    commit: Commit
    """The changes that need no file to be read."""
    items: list[IngestItem]
    """The files to read, sorted by image ID. There is at most one for each ID."""
    deferred_entries: list[CatalogEntry]
    """Further files with those IDs. They must be compared with the rows that this pass produces."""


def plan_first_pass(context: IngestContext) -> IngestPlan:
    """Plan the first pass over the scan's entries. Its commit also updates annotations and exclusions."""
    state = context.state
    first_pass = plan_ingest(context, context.scan.catalog.entries)
    commit = _plan_annotation_updates(context, first_pass.items)
    commit.skipped_files = first_pass.commit.skipped_files
    if state.erased:
        # A redacted message differs from the scanned one in every run, which is not a change.
        commit = redact_commit(commit, state.erased)
        rows = context.scan.find_pending_rows(state)
        commit.images = {image_id: row for image_id, row in commit.images.items() if row != rows[image_id]}
        commit.skipped_files = {
            url: file for url, file in commit.skipped_files.items() if file != state.skipped_files.get(url)
        }
    return IngestPlan(commit, first_pass.items, first_pass.deferred_entries)


def plan_ingest(context: IngestContext, entries: Sequence[CatalogEntry]) -> IngestPlan:
    """Select the entries to read in the next pass.

    Parameters
    ----------
    context : IngestContext
        It is not modified.
    entries : sequence of CatalogEntry
        The scan's entries for the first pass, and then the previous pass's `deferred_entries`.

    Returns
    -------
    IngestPlan
    """
    state = context.state
    commit = Commit()
    items: dict[str, IngestItem] = {}
    deferred_entries = []
    rows = context.scan.find_pending_rows(state)
    for entry in _order_stored_files_first(entries, rows):
        if entry.id in items:
            deferred_entries.append(entry)
            continue
        row = rows.get(entry.id)
        skipped_file = state.skipped_files.get(entry.image.url)
        entry = _drop_fallback_mask(entry, row, context.scan)
        if entry.problem:
            failure = SkippedFile(
                entry.id, get_origin(entry), entry.problem, retry=True, reader_version=READER_VERSION
            )
            if failure != skipped_file:
                commit.skipped_files[entry.image.url] = failure
        elif row and _must_rebuild(row, context):
            items[entry.id] = _build_item(entry, row, context)
        elif row and is_unchanged(entry, row.origin) and not is_decoded_by_older_reader(row, entry):
            if skipped_file:
                commit.skipped_files[entry.image.url] = None
        elif not (skipped_file and _remains_skipped(skipped_file, entry, row, context)):
            items[entry.id] = _build_item(entry, row, context)
    return IngestPlan(commit, [items[image_id] for image_id in sorted(items)], deferred_entries)


def _plan_annotation_updates(context: IngestContext, items: Iterable[IngestItem]) -> Commit:
    """Build the commit that updates annotations and exclusions.

    The rows of `items` are skipped: each gets its annotation in the same commit as its pixels.
    """
    state = context.state
    catalog = context.scan.catalog
    item_ids = {item.entry.id for item in items}
    commit = Commit()
    for image_id, row in context.scan.find_pending_rows(state).items():
        if image_id in item_ids:
            annotation = row.annotation
        else:
            annotation = resolve_annotation(image_id, row, context.scan)
        if annotation != row.annotation or (context.accept_replaced and row.label_withheld):
            commit.images[image_id] = update_annotation(
                row, annotation, accept_replaced=context.accept_replaced
            )
    commit.exclusions.update((entry.id, None) for entry in catalog.entries if entry.id in state.exclusions)
    commit.exclusions.update(catalog.exclusions.items() - state.exclusions.items())
    return commit


def _order_stored_files_first(
    entries: Sequence[CatalogEntry], rows: Mapping[str, ImageRow]
) -> list[CatalogEntry]:
    """Order `entries` so that a row is updated from its own file before another file is compared with it."""

    def is_other_file(entry: CatalogEntry) -> bool:
        row = rows.get(entry.id)
        return row is not None and row.origin.url != entry.image.url

    return sorted(entries, key=is_other_file)


def _drop_fallback_mask(entry: CatalogEntry, row: ImageRow | None, scan: SourceScan) -> CatalogEntry:
    """Remove the entry's mask if it was paired only because the stored mask's location is unavailable."""
    if row is None or entry.mask is None or entry.mask.url == row.origin.mask_url:
        return entry
    prefixes = tuple(location + end for location in scan.catalog.unreachable for end in ("/", "!/"))
    if row.origin.mask_url.startswith(prefixes):
        return replace(entry, mask=None, alternative_masks=())
    return entry


def _must_rebuild(row: ImageRow, context: IngestContext) -> bool:
    return row.array in context.damaged_arrays or (context.accept_replaced and bool(row.withheld_mask))


def _remains_skipped(
    skipped_file: SkippedFile, entry: CatalogEntry, row: ImageRow | None, context: IngestContext
) -> bool:
    """Return whether reading `entry` would only reproduce `skipped_file`."""
    if skipped_file.retry or (context.retry_failed and skipped_file.reason):
        return False
    if skipped_file.reader_version < READER_VERSION or skipped_file.origin != get_origin(entry):
        return False
    return not skipped_file.compared_with or (
        row is not None and skipped_file.compared_with == row.content_hash
    )


def _build_item(entry: CatalogEntry, row: ImageRow | None, context: IngestContext) -> IngestItem:
    annotation = resolve_annotation(entry.id, row, context.scan)
    if row is None:
        return IngestItem(entry, annotation)
    stored = StoredImage(
        row=row,
        array_info=context.state.arrays[row.array],
        is_listed=row.origin.url in context.scan.listed_urls,
        is_damaged=row.array in context.damaged_arrays,
    )
    return IngestItem(entry, annotation, stored, context.accept_replaced)
