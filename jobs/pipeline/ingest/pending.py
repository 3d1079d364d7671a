"""Separates the few images that may need work from the many whose rows agree with the sources.

The rows are streamed, so that planning keeps only those of the former in memory.
"""

from collections.abc import Iterable

from jobs.archive.catalog import Catalog, CatalogEntry
from jobs.pipeline.ingest.item import is_decoded_by_older_reader, is_unchanged
from jobs.store.records import ImageRow
from jobs.store.state import State


def find_pending_ids(
    state: State,
    entries: Iterable[CatalogEntry],
    catalog: Catalog,
    *,
    includes_unlisted: bool,
    includes_all: bool,
) -> dict[str, None]:
    """Return the IDs of the rows and entries for which planning can do or report anything, as an ordered set.

    Parameters
    ----------
    state : State
    entries : iterable of CatalogEntry
        The entries of `catalog` that are not erased.
    catalog : Catalog
    includes_unlisted : bool
        Whether a row without an entry is pending, because its image may be gone.
    includes_all : bool
        Whether every ID is pending.
    """
    pending_ids: dict[str, None] = {}
    entries_by_id: dict[str, CatalogEntry] = {}
    for entry in entries:
        if entries_by_id.setdefault(entry.id, entry) is not entry:
            pending_ids[entry.id] = None
    for row in state.iter_images():
        if row_entry := entries_by_id.pop(row.id, None):
            is_file_settled = _is_entry_stored(row_entry, row, state)
        else:
            is_file_settled = not includes_unlisted and row.origin.url not in catalog.non_image_urls
        if (
            includes_all
            or not is_file_settled
            or row.label_withheld
            or row.withheld_mask
            or catalog.annotations.get(row.id, row.annotation) != row.annotation
        ):
            pending_ids[row.id] = None
    pending_ids.update(dict.fromkeys(entries_by_id))
    return pending_ids


def _is_entry_stored(entry: CatalogEntry, row: ImageRow, state: State) -> bool:
    return is_unchanged(entry, row.origin) and not (
        entry.problem
        or is_decoded_by_older_reader(row, entry)
        or entry.image.url in state.skipped_files
        or entry.id in state.exclusions
    )
