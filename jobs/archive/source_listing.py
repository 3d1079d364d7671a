"""Lists the sources, mask locations and label tables of one scan. No image and no table is read."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from jobs.archive import isic_api
from jobs.archive.access.listing import Directory, DirectoryLister
from jobs.archive.catalog import FileRef
from jobs.io.urls import API_PREFIX, sanitize_location
from jobs.settings.archive import ArchiveSettings


@dataclass(frozen=True)
class SourceListing:
    """The files at the locations of a scan. Each key is a sanitized location."""

    sources: dict[str, list[Directory]]
    masks: list[list[Directory]]
    labels: dict[str, list[Directory]]
    searches: dict[str, isic_api.SearchResult]
    unreachable: dict[str, str]
    """See `DirectoryLister`."""
    skipped: dict[str, str]
    """See `DirectoryLister`."""

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of everything in the listing except logins and signatures."""
        hasher = hashlib.sha256()

        def add_values(*values: object) -> None:
            hasher.update(json.dumps(values, sort_keys=True).encode())

        add_values(list(self.sources), len(self.masks), list(self.labels), self.unreachable, self.skipped)
        for directories in self._iter_locations():
            add_values(len(directories))
            for directory in directories:
                add_values(directory.url, directory.root, *map(len, directory.files.chunks))
                for chunk in directory.files.chunks:
                    hasher.update(chunk)
        for location, result in self.searches.items():
            add_values(location, result.error, result.rows[:1], len(result.images))
            for image, row in zip(result.images, result.rows[1:], strict=True):
                add_values(image.file.url, image.file.file_version, row)
        return hasher.digest()

    def find_files(self, urls: Collection[str]) -> dict[str, FileRef]:
        """Return those of `urls` that are listed in a directory or a container, by URL."""
        names_by_prefix: dict[str, set[str]] = {}
        for url in urls:
            parent, _, name = url.rpartition("/")
            names_by_prefix.setdefault(f"{parent}/", set()).add(name)
        return {
            file.url: file
            for directories in self._iter_locations()
            for directory in directories
            if (names := names_by_prefix.get(directory.files.url_prefix))
            for file in directory.files.select_files(names.__contains__)
        }

    def _iter_locations(self) -> Iterator[list[Directory]]:
        yield from (*self.sources.values(), *self.masks, *self.labels.values())


def list_sources(
    sources: Sequence[str], masks: Sequence[str], labels: Sequence[str], archive_settings: ArchiveSettings
) -> SourceListing:
    """List the locations that `jobs.archive.scan.build_catalog` describes.

    Raises
    ------
    SourceError
        If an `isic:` search is malformed.
    """
    lister = DirectoryLister(archive_settings)
    mask_listings = [lister.list_directories(location) for location in masks]
    source_listings: dict[str, list[Directory]] = {}
    for location in dict.fromkeys(sources):
        if not location.startswith(API_PREFIX):
            source_listings.setdefault(sanitize_location(location), []).extend(
                lister.list_directories(location)
            )
    return SourceListing(
        sources=source_listings,
        masks=mask_listings,
        labels={sanitize_location(location): lister.list_directories(location) for location in labels},
        searches={
            location: isic_api.search_archive(location, archive_settings)
            for location in dict.fromkeys(sources)
            if location.startswith(API_PREFIX)
        },
        unreachable=lister.unreachable,
        skipped=lister.skipped,
    )
