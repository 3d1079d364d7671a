"""The result of scanning the sources, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from jobs.schema.annotation import Annotation


class FileRef(Struct, frozen=True, omit_defaults=True, gc=False, array_like=True, tag=0):
    """The location and the version of a file.

    Stores persist `url` and `file_version`, so neither may contain a credential or a signature.
    Each subclass has its own `tag`, by which `FileList` decodes it.
    """

    url: str
    file_version: str
    """The size with the modification time, the ETag or the CRC. It changes when the file changes."""
    locator: str | None = None
    """The location to fetch if it differs from `url`, such as a signed URL. Never stored."""

    def __repr__(self) -> str:
        # Dask logs the arguments of a failed task, and a locator may be a signed URL.
        return f"FileRef({self.url!r}, {self.file_version!r})"


class CatalogEntry(Struct, frozen=True, gc=False):
    """One image file. Several entries may have the same ID; ingest then compares their pixels."""

    id: str
    image: FileRef
    mask: FileRef | None = None
    problem: str | None = None
    """Why the image cannot be ingested, such as a mask that matches another image equally well."""
    alternative_masks: tuple[FileRef, ...] = ()
    """Further candidate masks, of which the worker selects the best size. Never stored."""


StoredFile = tuple[str, str, str]
"""The URL, the file version and the image ID of a file that a store has read."""
StoredMetadata = tuple[str, str, Mapping[str, str]]
"""The URL, the file version and the metadata of a stored image."""


class LoggedRead(NamedTuple):
    """A read that must have the same outcome in another scan for that scan to have the same result."""

    function_name: str
    url: str
    file_version: str
    outcome: str
    """The digest of the content, or the error message."""


@dataclass
class Catalog:
    """The images, masks and annotations in a set of sources."""

    entries: list[CatalogEntry] = field(default_factory=list)
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    """Annotations by image ID, for the entries and for images that the store already holds."""
    blank_label_ids: set[str] = field(default_factory=set)
    """Images whose row has a label cell that gives no diagnosis, such as an empty cell or `unknown`."""
    unterminated_row_ids: set[str] = field(default_factory=set)
    """Images whose row ends a text table without a line break, and so may be truncated."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each image that is not among the entries was omitted, by image ID."""
    exclusions: dict[str, str] = field(default_factory=dict)
    """The subset of `left_out` that tables decided, which a store persists."""
    unmatched_rows: int = 0
    """The number of table rows that matched no image."""
    unreachable: dict[str, str] = field(default_factory=dict)
    """Why each source, mask location or table could not be read, by URL."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each listed mask, table, directory or other file was not used, by URL."""
    non_image_urls: set[str] = field(default_factory=set)
    """Listed raster files that are masks or by-products, and not lesion images."""
    tables: list[str] = field(default_factory=list)
    """The URLs of the label tables that were discovered inside the sources and used."""
    warnings: list[str] = field(default_factory=list)
    """Messages for the caller to log."""
    reads: list[LoggedRead] = field(default_factory=list)
    """The reads of tables, and the reads that failed."""
    disambiguated_urls: list[str] = field(default_factory=list)
    """The images that have no stored ID, and whose ID depends on other images."""
