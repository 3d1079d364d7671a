"""List the results of an ISIC API search as image files and one metadata table."""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict
from urllib.parse import quote, unquote, urlencode, urljoin, urlsplit

from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.filesystem import read_bytes
from jobs.archive.access.listing import Directory
from jobs.archive.access.rate_limit import RateLimiter
from jobs.archive.catalog import FileRef
from jobs.archive.discovery.inventory import ImageFile
from jobs.archive.filenames import get_match_key
from jobs.archive.labels.parsing import TextRows, format_cell
from jobs.errors import SourceError
from jobs.io.urls import API_PREFIX
from jobs.settings.archive import ArchiveSettings

logger = logging.getLogger("dermascale.archive")

API_DIRECTORY = Directory(API_PREFIX, API_PREFIX)
_TOKEN_VARIABLE = "ISIC_API_TOKEN"
_LOGIN_HINT = f"for a private collection, put an access token in {_TOKEN_VARIABLE}"
_PAGE_SIZE = 100
_PAGES_PER_LOG_MESSAGE = 100
_SAFE_URL_CHARACTERS = "%/:?=&~+!$,;'@()*[]"


class _ApiFile(TypedDict):
    url: str
    size: NotRequired[int]


class _ApiImage(TypedDict):
    isic_id: str
    files: dict[str, _ApiFile]
    attribution: NotRequired[str]
    copyright_license: NotRequired[str]
    metadata: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class SearchResult:
    """The images that a search listed before it ended or failed."""

    images: list[ImageFile]
    rows: TextRows
    """The header, then one row per image. Empty if there is no image."""
    error: str | None
    """Why the listing is empty or incomplete."""


def search_archive(location: str, archive_settings: ArchiveSettings) -> SearchResult:
    """List the images of a search, with their metadata.

    Parameters
    ----------
    location : str
        `isic:QUERY`, `isic:collections=60,71` or `isic:query=QUERY&collections=60`.
    archive_settings : ArchiveSettings
        Supplies `api_url` and the rate limit.

    Raises
    ------
    SourceError
        If the search is malformed.
    """
    images = []
    records = []
    error_message = None
    api_url = archive_settings.api_url
    try:
        for item in _iter_search_results(location, archive_settings):
            image = _build_image_file(item)
            records.append(_build_metadata_record(item))
            images.append(image)
    except (ValueError, KeyError, TypeError, AttributeError):
        error_message = f"the response of {api_url} is not that of the ISIC API; check archive.api_url"
    except SourceUnavailableError as error:
        if error.status in (400, 422) and not images:
            raise SourceError(
                f"{location}: the ISIC API rejected this search. Write it as isic:image_type:dermoscopic, "
                "isic:collections=60,71 or isic:query=...&collections=..."
            ) from None
        error_message = f"{api_url}: {error}"
        if error.status == 401:
            error_message = f"{api_url} rejected the token in {_TOKEN_VARIABLE}; log in again for a new one"
    if not images:
        return SearchResult(
            [],
            [],
            error_message
            or f"this search finds no image; check its query and collections, and {_LOGIN_HINT}",
        )
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [[record.get(name, "") for name in header] for record in records]
    return SearchResult(images, [header, *rows], error_message)


def _parse_search(location: str) -> dict[str, str]:
    queries = []
    collections: list[str] = []
    for term in filter(None, location.removeprefix(API_PREFIX).lstrip("/?").split("&")):
        name, separator, value = term.partition("=")
        if not separator:
            name = "collections" if term.replace(",", "").isdigit() else "query"
            value = term
        if name not in ("query", "collections", "collection"):
            raise SourceError(f"{location}: unknown parameter {name!r}; use query=... or collections=...")
        if name == "query":
            queries.append(unquote(value))
        else:
            collections += (collection.strip() for collection in unquote(value).split(","))
    for collection in collections:
        if not collection.isdecimal():
            raise SourceError(
                f"{location}: the collection {collection!r} must be given by its number, as in "
                "isic:collections=60. `isic collection list` shows the numbers"
            )
    if len(queries) > 1:
        queries = [f"({query})" if " " in query else query for query in queries]
    parameters = {"query": " AND ".join(queries), "collections": ",".join(dict.fromkeys(collections))}
    return {name: value for name, value in parameters.items() if value}


def _build_search_url(parameters: dict[str, str], limit: int, archive_settings: ArchiveSettings) -> str:
    return (
        f"{archive_settings.api_url.rstrip('/')}/images/search/?{urlencode({**parameters, 'limit': limit})}"
    )


def _fetch_page(url: str, archive_settings: ArchiveSettings, rate_limiter: RateLimiter) -> dict[str, Any]:
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    # A `next` link could lead to another server, which must not get the token.
    is_api_server = urlsplit(url)[:2] == urlsplit(archive_settings.api_url)[:2]
    headers = {"Authorization": f"Bearer {token}"} if token and is_api_server else None
    page: dict[str, Any] = json.loads(read_bytes(url, archive_settings, None, rate_limiter, headers))
    return page


def _check_collections(
    collections: list[str], archive_settings: ArchiveSettings, rate_limiter: RateLimiter
) -> None:
    """The server drops a private or unknown collection from a search without an error."""
    for collection in collections:
        url = _build_search_url({"collections": collection}, 1, archive_settings)
        if not _fetch_page(url, archive_settings, rate_limiter)["results"]:
            raise SourceUnavailableError(f"collection {collection} has no visible image; {_LOGIN_HINT}")


def _iter_search_results(location: str, archive_settings: ArchiveSettings) -> Iterator[_ApiImage]:
    parameters = _parse_search(location)
    url = _build_search_url(parameters, _PAGE_SIZE, archive_settings)
    rate_limiter = RateLimiter(archive_settings.api_requests_per_second)
    visited_urls = set()
    while url not in visited_urls:
        visited_urls.add(url)
        page = _fetch_page(url, archive_settings, rate_limiter)
        yield from page["results"]
        url = urljoin(url, page["next"]) if page.get("next") else url
        if len(visited_urls) % _PAGES_PER_LOG_MESSAGE == 0:
            logger.info("%s: listed %d images so far", location, len(visited_urls) * _PAGE_SIZE)
    # Checked last, so that a scheduled run still gets the collections that it can see.
    if "," in parameters.get("collections", ""):
        _check_collections(parameters["collections"].split(","), archive_settings, rate_limiter)


def _build_image_file(item: _ApiImage) -> ImageFile:
    image_id = item["isic_id"]
    full_size_file = item["files"]["full"]
    signed_url = quote(full_size_file["url"], safe=_SAFE_URL_CHARACTERS)
    file = FileRef(API_PREFIX + image_id, str(full_size_file.get("size") or ""), signed_url)
    return ImageFile(image_id, get_match_key(image_id), file, API_DIRECTORY)


def _build_metadata_record(item: _ApiImage) -> dict[str, str]:
    """Flatten an item to a row of the `metadata.csv` that the official client writes."""
    record = {name: item.get(name) for name in ("isic_id", "attribution", "copyright_license")}
    for group in (item.get("metadata") or {}).values():
        if isinstance(group, dict):
            record.update(group)
    return {name: format_cell(value) for name, value in record.items()}
