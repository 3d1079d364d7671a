"""The unit of work of the ingest stage."""

from msgspec import Struct

from jobs.archive.catalog import CatalogEntry
from jobs.archive.images import READER_VERSION
from jobs.schema.annotation import Annotation
from jobs.store.records import ArrayInfo, ImageRow, Origin


class StoredImage(Struct, frozen=True, gc=False):
    """The row that an image ID has before its file is read."""

    row: ImageRow
    array_info: ArrayInfo
    is_listed: bool
    """Whether the scan listed the file that the row was read from."""
    is_damaged: bool
    """Whether the row's pixel array fails verification."""


class IngestItem(Struct, frozen=True, gc=False):
    """A file to read, with all that a worker needs to build its row."""

    entry: CatalogEntry
    annotation: Annotation
    stored: StoredImage | None = None
    accept_replaced: bool = False
    """Whether the stored label and mask also apply if the file holds a different image."""


def get_origin(entry: CatalogEntry) -> Origin:
    """Return the URLs and versions of the entry's image and mask."""
    if entry.mask is None:
        return Origin(entry.image.url, entry.image.file_version)
    return Origin(entry.image.url, entry.image.file_version, entry.mask.url, entry.mask.file_version)


def is_unchanged(entry: CatalogEntry, origin: Origin) -> bool:
    """Return whether `entry` has the files and the versions of `origin`."""
    if entry.image.url != origin.url or entry.image.file_version != origin.file_version:
        return False
    # A mask that is no longer listed stays in the store.
    return entry.mask is None or (
        entry.mask.url == origin.mask_url and entry.mask.file_version == origin.mask_file_version
    )


def is_decoded_by_older_reader(row: ImageRow, entry: CatalogEntry) -> bool:
    """Return whether reading `entry` could correct the image or the mask of `row`."""
    return row.reader_version < READER_VERSION or (
        entry.mask is not None and row.mask_reader_version < READER_VERSION
    )
