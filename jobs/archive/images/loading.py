"""Load images from their sources, prefetching the next files while one is decoded."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import cv2

from features.errors import InvalidImageError, Unavailable
from features.image.errors import UnreadableFileError
from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import fetch_bytes
from jobs.archive.access.listing import DirectoryLister, parse_file_size
from jobs.archive.access.rate_limit import RateLimiter
from jobs.archive.catalog import CatalogEntry, FileRef
from jobs.archive.images.decoding import DecodedImage, FileContent, decode_image
from jobs.errors import SourceError
from jobs.io.urls import API_PREFIX, sanitize_location
from jobs.settings.archive import ArchiveSettings

__all__ = ["DecodedImage", "LoadFailure", "is_from_api", "load_image", "load_images"]

_MAX_PREFETCHED_ENTRIES = 8
_MAX_PREFETCHED_BYTES = 96 << 20
_MAX_BYTES_PER_PIXEL = 8
"""Of uncompressed 16-bit RGBA or a 64-bit mask. A larger file is refused without being fetched."""
_MAX_HEADER_BYTES = 1 << 20
_MAX_CONNECTION_FAILURES = 3


@dataclass(frozen=True)
class LoadFailure:
    """Why an entry produced no image."""

    id: str
    reason: str
    retry: bool
    """Whether the next run may succeed with the same files, as after a network failure."""
    is_content_rejected: bool = False
    """Whether the files are intact, and their content is ambiguous or unusable."""


def is_from_api(entry: CatalogEntry) -> bool:
    """Return whether loading `entry` counts toward the API's rate limit."""
    return entry.image.url.startswith(API_PREFIX)


def load_images(
    entries: Iterable[CatalogEntry],
    size: int,
    archive_settings: ArchiveSettings,
    concurrent_batch_count: int | None = None,
) -> Iterator[DecodedImage | LoadFailure]:
    """Fetch and decode a batch of images.

    Parameters
    ----------
    entries : iterable of CatalogEntry
    size : int
        Longer side of each image in pixels.
    archive_settings : ArchiveSettings
    concurrent_batch_count : int, optional
        How many batches download from the API at once, each with an equal fraction of the rate limit.
        Defaults to `archive.api_batches`.

    Yields
    ------
    DecodedImage or LoadFailure
        One for each entry, in order.
    """
    batch_count = concurrent_batch_count or archive_settings.api_batches
    fetcher = _BatchFetcher(
        archive_settings, RateLimiter(archive_settings.api_requests_per_second / batch_count)
    )
    pending: deque[tuple[CatalogEntry, Future[list[FileContent] | LoadFailure]]] = deque()
    executor = ThreadPoolExecutor(_MAX_PREFETCHED_ENTRIES)
    try:
        for entry in entries:
            while pending and _exceeds_prefetch_limit([entry, *(queued for queued, _ in pending)]):
                yield _decode_entry(*pending.popleft(), size, archive_settings)
            pending.append((entry, executor.submit(fetcher.fetch_entry, entry)))
        while pending:
            yield _decode_entry(*pending.popleft(), size, archive_settings)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def load_image(
    image: str | os.PathLike[str],
    mask: str | os.PathLike[str] | None,
    size: int,
    archive_settings: ArchiveSettings,
) -> DecodedImage:
    """Load one image, and optionally its mask, by path or URL. Raises `SourceError`."""
    image_file = _resolve_file(os.fspath(image), archive_settings)
    mask_file = None if mask is None else _resolve_file(os.fspath(mask), archive_settings)
    image_id = filenames.split_extension(image_file.url.rpartition("/")[2])[0]
    (result,) = load_images([CatalogEntry(image_id, image_file, mask_file)], size, archive_settings)
    if isinstance(result, LoadFailure):
        raise SourceError(result.reason)
    return result


class _BatchFetcher:
    """Fetches the files of one batch, and stops contacting a server that no longer responds."""

    def __init__(self, archive_settings: ArchiveSettings, rate_limiter: RateLimiter) -> None:
        self._archive_settings = archive_settings
        self._rate_limiter = rate_limiter
        self._connection_failures: dict[str, list[SourceUnavailableError]] = {}

    def fetch_entry(self, entry: CatalogEntry) -> list[FileContent] | LoadFailure:
        """Return the image's file followed by its masks."""
        if entry.problem:
            return LoadFailure(entry.id, entry.problem, retry=True)
        max_megapixels = self._archive_settings.max_megapixels
        contents = []
        for file in _get_files(entry):
            file_size = parse_file_size(file.file_version)
            if file_size > max_megapixels * 1e6 * _MAX_BYTES_PER_PIXEL + _MAX_HEADER_BYTES:
                reason = (
                    f"{file.url}: {file_size} bytes is too large for an image within "
                    f"archive.max_megapixels={max_megapixels:g}; raise it and run with --repair"
                )
                return LoadFailure(entry.id, reason, retry=False)
            try:
                contents.append(FileContent(file.url, self._fetch_file(file)))
            except SourceUnavailableError as error:
                return LoadFailure(entry.id, f"{file.url}: {error}", retry=True)
        return contents

    def _fetch_file(self, file: FileRef) -> bytes:
        is_api = file.url.startswith(API_PREFIX)
        server = API_PREFIX if is_api else file.url.rpartition("/")[0]
        failures = self._connection_failures.setdefault(server, [])
        if len(failures) >= _MAX_CONNECTION_FAILURES:
            raise SourceUnavailableError(str(failures[-1]))
        try:
            data = fetch_bytes(file, self._archive_settings, self._rate_limiter if is_api else None)
        except SourceUnavailableError as error:
            if error.is_connection_failure:
                failures.append(error)
            raise
        failures.clear()
        return data


def _decode_entry(
    entry: CatalogEntry,
    future: Future[list[FileContent] | LoadFailure],
    size: int,
    archive_settings: ArchiveSettings,
) -> DecodedImage | LoadFailure:
    try:
        contents = future.result()
        if isinstance(contents, LoadFailure):
            return contents
        return decode_image(entry.id, contents[0], contents[1:], size, archive_settings)
    except UnreadableFileError as error:
        # A size that differs from the listing's means damage in transit, not at the source.
        fetched_sizes = [len(content.data) for content in cast(list[FileContent], contents)]
        return LoadFailure(entry.id, str(error), retry=fetched_sizes != _get_file_sizes(entry))
    except Unavailable as error:
        return LoadFailure(entry.id, f"{entry.image.url}: {error}", retry=True)
    except InvalidImageError as error:
        return LoadFailure(entry.id, str(error), retry=False, is_content_rejected=True)
    except (MemoryError, cv2.error) as error:
        if isinstance(error, cv2.error) and error.code != cv2.Error.StsNoMem:
            raise
        reason = f"{entry.image.url}: out of memory while loading it; run again with more memory per worker"
        return LoadFailure(entry.id, reason, retry=True)


def _get_files(entry: CatalogEntry) -> list[FileRef]:
    return [entry.image, entry.mask, *entry.alternative_masks] if entry.mask else [entry.image]


def _get_file_sizes(entry: CatalogEntry) -> list[int]:
    return [parse_file_size(file.file_version) for file in _get_files(entry)]


def _exceeds_prefetch_limit(entries: list[CatalogEntry]) -> bool:
    byte_count = sum(sum(_get_file_sizes(entry)) for entry in entries)
    return len(entries) > _MAX_PREFETCHED_ENTRIES or byte_count > _MAX_PREFETCHED_BYTES


def _resolve_file(location: str, archive_settings: ArchiveSettings) -> FileRef:
    url = sanitize_location(location)
    lister = DirectoryLister(archive_settings)
    for directory in lister.list_directories(location):
        for _, file in directory.files:
            if file.url == url:
                return file
    reason = lister.unreachable.get(url, "it is not one image file; give the path of the file itself")
    raise SourceError(f"{url}: {reason}")
