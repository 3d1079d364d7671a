"""Lists the locations that a run names and those that the store has recorded."""

import dataclasses
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from jobs.archive.catalog import Catalog, StoredFile, StoredMetadata
from jobs.archive.filenames import is_dicom
from jobs.archive.scan import analyze_listing
from jobs.archive.source_listing import SourceListing, list_sources
from jobs.errors import ConfigError, SourceError
from jobs.io.urls import sanitize_location
from jobs.pipeline.ingest.pending import find_pending_ids
from jobs.pipeline.options import PipelineOptions
from jobs.settings.model import Settings
from jobs.store.erased import ErasedImages
from jobs.store.records import ImageRow, SourceLocations
from jobs.store.state import State

logger = logging.getLogger("dermascale.sources")


@dataclass(frozen=True)
class ScanInput:
    """All that a scan depends on, apart from the store's rows and the contents of files."""

    listing: SourceListing
    locations: SourceLocations
    """The recorded and the named locations, without the forgotten ones."""
    covers_all_sources: bool
    """Whether every recorded source was listed. Some of them may have been unavailable."""
    settings: Settings
    is_repair: bool
    """Whether a row may need work although it agrees with the sources."""


@dataclass(frozen=True)
class _StoredFiles:
    """What a scan has taken from those parts of the store that its run can change."""

    ids_by_url: dict[str, str]
    dicom_files: dict[str, tuple[str, dict[str, str]]]
    """The file version and the metadata, by URL."""
    erased: ErasedImages


@dataclass(frozen=True)
class SourceScan:
    """The contents of the sources at the start of a run, without the images that need no change."""

    scan_input: ScanInput
    stored_files: _StoredFiles
    catalog: Catalog
    """Its `entries` and `annotations` are limited to `pending_ids`."""
    pending_ids: list[str]
    """See `find_pending_ids`."""
    listed_urls: frozenset[str]
    """The URLs of all listed images that are not erased, whether pending or not."""
    erased_count: int
    """The number of listed images that are erased."""
    locations: SourceLocations
    """The locations that the store is to record."""

    @property
    def covers_all_sources(self) -> bool:
        return self.scan_input.covers_all_sources

    @property
    def is_image_listing_complete(self) -> bool:
        """Whether an image that is not listed is known to be in no source."""
        return _is_image_listing_complete(self.scan_input, self.locations, self.catalog)

    @property
    def is_complete(self) -> bool:
        """Whether every source, mask location and table was read."""
        return self.covers_all_sources and not self.catalog.unreachable

    def find_pending_rows(self, state: State) -> dict[str, ImageRow]:
        """Return the rows that planning must consider, by image ID."""
        return state.find_images(self.pending_ids)

    def is_current(self, state: State) -> bool:
        """Return whether this scan would have the same result on `state`, which holds its changes.

        Storing a listed image under the ID that the scan gave it changes nothing. Neither does storing the
        scan's exclusions and tables.
        """
        previous = self.stored_files
        current = _get_stored_files(state, self.pending_ids)
        return (
            previous.ids_by_url.items() <= current.ids_by_url.items()
            and all(url in current.ids_by_url for url in self.catalog.disambiguated_urls)
            and previous.dicom_files == current.dicom_files
            and previous.erased == current.erased
        )


def list_scan_input(options: PipelineOptions, state: State, settings: Settings) -> ScanInput:
    """List the sources, mask locations and label locations of a run.

    Parameters
    ----------
    options : PipelineOptions
        If `options.sources` is empty, all recorded sources are scanned.
    state : State
        The store's contents.
    settings : Settings

    Returns
    -------
    ScanInput

    Raises
    ------
    ConfigError
        If there is no source, or `options.forget` names a location that the store has not recorded.
    SourceError
        If an `isic:` search is malformed.
    """
    recorded = state.locations
    forgotten = {sanitize_location(location) for location in options.forget}
    if unknown := forgotten - {*recorded.sources, *recorded.masks, *recorded.labels, *recorded.found_tables}:
        raise ConfigError(
            f"--forget {min(unknown)}: the store has no such location. `dermascale status` lists them."
        )
    sources = _merge_locations(recorded.sources, options.sources, forgotten)
    masks = _merge_locations(recorded.masks, options.masks, forgotten)
    labels = _merge_locations(recorded.labels, options.labels, forgotten)
    if not sources and not state.image_count:
        raise ConfigError("Name a source of images, such as a directory: the store has recorded none.")
    scanned_sources = list(options.sources or sources.values())
    # A table is not missing if its source is forgotten or is not scanned.
    expected_tables = tuple(
        url for url in recorded.found_tables if not any(location in url for location in forgotten)
    )
    return ScanInput(
        listing=list_sources(scanned_sources, list(masks.values()), list(labels.values()), settings.archive),
        locations=SourceLocations(tuple(sources), tuple(masks), tuple(labels), expected_tables),
        covers_all_sources={sanitize_location(source) for source in scanned_sources} == sources.keys(),
        settings=settings,
        is_repair=options.repair,
    )


def scan_sources(scan_input: ScanInput, state: State) -> SourceScan:
    """Find the images, masks and labels in a listing. Raises `UserError` if a label table is invalid."""
    expected_tables = scan_input.locations.found_tables
    catalog = analyze_listing(
        scan_input.listing,
        scan_input.settings.archive,
        scan_input.settings.labels,
        stored_files=_iter_stored_files(state),
        stored_metadata=_iter_stored_metadata(state),
        previous_tables=expected_tables if scan_input.covers_all_sources else (),
        previous_exclusions=state.exclusions,
    )
    entries = catalog.entries
    if erased := state.erased:
        entries = [
            entry
            for entry in entries
            if not (erased.contains_id(entry.id) or erased.contains_url(entry.image.url))
        ]
    tables = tuple(dict.fromkeys([*expected_tables, *catalog.tables]))
    locations = replace(scan_input.locations, found_tables=tables)
    pending_ids = find_pending_ids(
        state,
        entries,
        catalog,
        includes_unlisted=_is_image_listing_complete(scan_input, locations, catalog),
        includes_all=scan_input.is_repair,
    )
    return SourceScan(
        scan_input=scan_input,
        stored_files=_get_stored_files(state, pending_ids),
        catalog=dataclasses.replace(
            catalog,
            entries=[entry for entry in entries if entry.id in pending_ids],
            annotations={
                image_id: annotation
                for image_id in pending_ids
                if (annotation := catalog.annotations.get(image_id)) is not None
            },
        ),
        pending_ids=list(pending_ids),
        listed_urls=frozenset(entry.image.url for entry in entries),
        erased_count=len(catalog.entries) - len(entries),
        locations=locations,
    )


def format_unavailable_location(location: str, reason: str) -> str:
    """Return the error message for a location that cannot be listed."""
    return f"Cannot read {location}: {reason.rstrip('.')}."


def _is_image_listing_complete(scan_input: ScanInput, locations: SourceLocations, catalog: Catalog) -> bool:
    locations_without_images = {*locations.masks, *locations.labels, *locations.found_tables}
    return scan_input.covers_all_sources and catalog.unreachable.keys() <= locations_without_images


def _iter_stored_files(state: State) -> Iterator[StoredFile]:
    for file in state.skipped_files.values():
        yield file.origin.url, file.origin.file_version, file.id
    for image_id, origin in state.iter_origins():
        yield origin.url, origin.file_version, image_id


def _iter_stored_metadata(state: State) -> Iterator[StoredMetadata]:
    for row in state.iter_images():
        yield row.origin.url, row.origin.file_version, row.annotation.metadata


def _get_stored_files(state: State, image_ids: Collection[str]) -> _StoredFiles:
    rows = state.find_images(image_ids).values()
    ids_by_url = {url: file.id for url, file in state.skipped_files.items()}
    ids_by_url.update((row.origin.url, row.id) for row in rows)
    dicom_files = {
        row.origin.url: (row.origin.file_version, row.annotation.metadata)
        for row in rows
        if is_dicom(row.origin.url)
    }
    return _StoredFiles(ids_by_url, dicom_files, state.erased)


def _merge_locations(recorded: Sequence[str], named: Sequence[str], forgotten: set[str]) -> dict[str, str]:
    """Map each sanitized location to the form to open, which may hold credentials. Named ones come last."""
    named_locations = {sanitize_location(location): location for location in named}
    kept_locations = {
        location: location
        for location in recorded
        if location not in forgotten and location not in named_locations
    }
    return kept_locations | named_locations


def check_availability(
    unreachable: Mapping[str, str], options: PipelineOptions, recorded: SourceLocations
) -> None:
    """Raise if a named location is unavailable, and warn if a recorded one is."""
    required = {
        sanitize_location(location) for location in (*options.sources, *options.masks, *options.labels)
    }
    if options.is_scheduled:
        required -= {*recorded.sources, *recorded.masks, *recorded.labels}
    for location, reason in unreachable.items():
        if location in required:
            raise SourceError(format_unavailable_location(location, reason))
        logger.warning("%s is unavailable (%s). Its stored data is kept.", location, reason.rstrip("."))
