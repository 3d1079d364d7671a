"""Scans sources, mask locations and label tables into a catalog."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

from msgspec.structs import replace

from jobs.archive import isic_api
from jobs.archive.access.fetch import fetch_bytes
from jobs.archive.access.read_log import ReadLog, repeat_read
from jobs.archive.catalog import Catalog, CatalogEntry, FileRef, LoggedRead, StoredFile, StoredMetadata
from jobs.archive.discovery.ids import apply_stored_ids, assign_ids, find_resized_copies
from jobs.archive.discovery.inventory import (
    ImageFile,
    Inventory,
    build_mask_inventory,
    build_source_inventory,
    has_input_files,
)
from jobs.archive.discovery.mask_detection import separate_masks
from jobs.archive.discovery.masks import MaskPairing, PairingResult, pair_masks
from jobs.archive.discovery.matching import ImageIndex
from jobs.archive.labels.class_directories import label_by_directory
from jobs.archive.labels.dicom_headers import fetch_dicom_cells, read_dicom_annotations
from jobs.archive.labels.merging import AnnotationMerger
from jobs.archive.labels.parsing import Sheet
from jobs.archive.labels.reader import LabelReader, fetch_preview
from jobs.archive.labels.table_schema import detect_table_schema
from jobs.archive.source_listing import SourceListing, list_sources
from jobs.settings.archive import ArchiveSettings, LabelSettings

logger = logging.getLogger("dermascale.archive")

_READ_FUNCTIONS: dict[str, Callable[[FileRef, ArchiveSettings], object]] = {
    function.__name__: function for function in (fetch_bytes, fetch_preview, fetch_dicom_cells)
}
_EMPTY_SOURCE_REASON = "it holds no image in a supported format; check the path, and that its disk is mounted"
_MISSING_TABLE_REASON = "this table no longer exists; restore it to update its labels"


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A scan creates millions of objects and no cycles, and cycle detection would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def build_catalog(
    sources: Sequence[str],
    masks: Sequence[str] = (),
    labels: Sequence[str] = (),
    *,
    archive_settings: ArchiveSettings | None = None,
    label_settings: LabelSettings | None = None,
) -> Catalog:
    """List the images at the given locations, and assign their IDs, masks and annotations.

    Parameters
    ----------
    sources : sequence of str
        Directories, files, globs, zip, tar or HDF5 files, URLs or `isic:` searches.
    masks : sequence of str
        Mask locations. A later one overrides an earlier one.
    labels : sequence of str
        Label tables, or directories or zips that contain them.
    archive_settings : ArchiveSettings, optional
        Settings for accessing the sources.
    label_settings : LabelSettings, optional
        Column names and label values.

    Returns
    -------
    Catalog
        Locations that cannot be read are in its `unreachable` field.

    Raises
    ------
    SourceError
        If a label table is invalid.
    ConfigError
        If no table has a column that `label_settings` names.
    """
    archive_settings = archive_settings or ArchiveSettings()
    listing = list_sources(sources, masks, labels, archive_settings)
    catalog = analyze_listing(listing, archive_settings, label_settings or LabelSettings())
    catalog.annotations = dict(catalog.annotations)
    for message in catalog.warnings:
        logger.warning("%s", message)
    return catalog


@_pause_garbage_collection()
def analyze_listing(
    listing: SourceListing,
    archive_settings: ArchiveSettings,
    label_settings: LabelSettings,
    *,
    stored_files: Iterable[StoredFile] = (),
    stored_metadata: Iterable[StoredMetadata] = (),
    previous_tables: Sequence[str] = (),
    previous_exclusions: Mapping[str, str] | None = None,
) -> Catalog:
    """Read the tables of a listing, and assign IDs, masks and annotations. See `build_catalog`.

    The result depends only on the arguments and on the outcomes in `Catalog.reads`.

    Parameters
    ----------
    listing : SourceListing
    archive_settings : ArchiveSettings
    label_settings : LabelSettings
    stored_files : iterable of StoredFile
        The files that the store has read. Their IDs never change.
    stored_metadata : iterable of StoredMetadata
        See `read_dicom_annotations`.
    previous_tables : sequence of str
        `Catalog.tables` of earlier scans. One that is missing is reported as unreachable.
    previous_exclusions : mapping of str to str, optional
        `Catalog.exclusions` of earlier scans.
    """
    read_log = ReadLog(archive_settings)
    catalog = Catalog(unreachable=dict(listing.unreachable), reads=read_log.reads)
    for location, directories in listing.sources.items():
        if not any(map(has_input_files, directories)):
            catalog.unreachable.setdefault(location, _EMPTY_SOURCE_REASON)
    inventory = build_source_inventory(
        list(chain.from_iterable(listing.sources.values())), chain.from_iterable(listing.masks)
    )
    inventory = separate_masks(inventory, read_log)
    catalog.non_image_urls = inventory.non_image_urls | {mask.file.url for mask in inventory.masks}

    api_images: dict[str, ImageFile] = {}
    api_sheets = {}
    for location, search_result in listing.searches.items():
        api_images.update((image.file.url, replace(image)) for image in search_result.images)
        api_sheets[location] = Sheet(search_result.rows)
        if search_result.error:
            catalog.unreachable[location] = search_result.error
    # Files come first, because they are cheaper to read than the API.
    images = [*inventory.images, *api_images.values()]

    unlisted_images = apply_stored_ids(images, stored_files)
    stored_ids = [image.id for image in chain(images, unlisted_images) if image.id]
    unlisted_images = [image for image in unlisted_images if image.file.url not in catalog.non_image_urls]
    catalog.disambiguated_urls = assign_ids(images, unlisted_images, stored_ids, read_log)
    index = ImageIndex(chain(images, unlisted_images))
    # Masks come before tables, so that the intermediate objects of both do not add up.
    pairing_result = _pair_all_masks(inventory, listing, index, read_log, catalog.unused)
    inventory.masks.clear()

    merger = AnnotationMerger(index, archive_settings)
    for location, sheet in api_sheets.items():
        if table := detect_table_schema(sheet, LabelSettings(unknown=label_settings.unknown)):
            merger.add_table(table, location, isic_api.API_DIRECTORY, restrict_to_directory=False)
    reader = LabelReader(merger, index, read_log, label_settings)
    table_report = reader.read_tables(listing.labels, inventory.tables, is_complete=not catalog.unreachable)
    directory_labels = label_by_directory(inventory.images, merger, label_settings)
    merger.add_file_annotations(directory_labels.annotations)
    merger.add_file_annotations(read_dicom_annotations(inventory.images, stored_metadata, read_log))

    catalog.tables = table_report.used_urls
    catalog.unreachable = table_report.unreachable | catalog.unreachable
    for url in sorted(set(previous_tables) - {table_file.file.url for table_file in inventory.tables}):
        catalog.unreachable.setdefault(url, _MISSING_TABLE_REASON)
    catalog.annotations = merger.merge_annotations()
    catalog.warnings = merger.warnings
    catalog.unmatched_rows = merger.unmatched_row_count
    catalog.blank_label_ids = merger.blank_label_ids
    catalog.unterminated_row_ids = merger.unterminated_row_ids

    present_ids = {image.id for image in (*images, *unlisted_images)} if previous_exclusions else set()
    exclusions = merger.exclusions.get_reasons(previous_exclusions or {}, present_ids)
    # The API repeats its exclusions in every scan, and they are most of the archive, so none is stored.
    persistent_ids = chain((image.id for image in inventory.images), stored_ids) if exclusions else ()
    catalog.exclusions = {
        image_id: exclusions[image_id] for image_id in persistent_ids if image_id in exclusions
    }

    resized_urls = find_resized_copies(images)
    no_mask = MaskPairing()
    catalog.entries = [
        CatalogEntry(image.id, image.file, pairing.mask, pairing.problem, pairing.alternative_masks)
        for image in images
        if image.file.url not in resized_urls and image.id not in exclusions
        for pairing in [pairing_result.pairings.get(image.id, no_mask)]
    ]
    catalog.left_out = exclusions | _list_omitted_files(inventory, images, resized_urls, index)

    for url in table_report.given_urls:
        catalog.unused.pop(url, None)
    catalog.unused |= listing.skipped | pairing_result.unused | table_report.unused | directory_labels.unused
    catalog.unused |= merger.unused
    return catalog


def are_reads_unchanged(
    reads: Sequence[LoggedRead], listing: SourceListing, archive_settings: ArchiveSettings
) -> bool:
    """Repeat the `Catalog.reads` of an equal listing, and return whether each has the same outcome."""
    files = listing.find_files({read.url for read in reads})
    for read in reads:
        file = files.get(read.url) or FileRef(read.url, read.file_version)
        if repeat_read(_READ_FUNCTIONS[read.function_name], file, archive_settings) != read.outcome:
            return False
    return True


def _pair_all_masks(
    inventory: Inventory, listing: SourceListing, index: ImageIndex, read_log: ReadLog, unused: dict[str, str]
) -> PairingResult:
    """Pair the masks in the sources and at the mask locations. Their other files are added to `unused`."""
    mask_inventories = [build_mask_inventory(directories, inventory) for directories in listing.masks]
    for location_inventory in (inventory, *mask_inventories):
        unused.update(location_inventory.unused)
    return pair_masks(inventory, mask_inventories, index, read_log)


def _list_omitted_files(
    inventory: Inventory, images: list[ImageFile], resized_urls: set[str], index: ImageIndex
) -> dict[str, str]:
    """Return the reason by stem for resized copies, and for images that exist only in unsupported formats."""
    reasons = {image.stem: "resized copy" for image in images if image.file.url in resized_urls}
    for stem, reason in inventory.unsupported_images.items():
        if not index.has_stem(stem):
            reasons[stem] = reason
    return reasons
