"""Calls to a local or remote file system, with timeouts, retries and credentials."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import tenacity

from jobs.archive.access.errors import (
    SourceUnavailableError,
    format_access_error,
    get_http_status,
    get_retry_after_seconds,
    is_transient_error,
)
from jobs.archive.access.rate_limit import RateLimiter
from jobs.errors import UserError
from jobs.io.urls import (
    Credentials,
    is_local,
    is_web,
    parse_credentials,
    quote_credentials,
    sanitize_location,
)
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

T = TypeVar("T")

_RETRY_TIMEOUT_SECONDS = 90
"""No attempt starts later than this. A longer Retry-After leaves the file for the next run."""
_compute_backoff = tenacity.wait_exponential(multiplier=0.25, max=20) + tenacity.wait_random(0, 0.1)
_private_buckets: set[str] = set()


def call_filesystem(
    location: str,
    operation: Callable[[AbstractFileSystem, str], T],
    archive_settings: ArchiveSettings,
    rate_limiter: RateLimiter | None = None,
) -> T:
    """Call `operation(filesystem, path)`, and retry it after transient network failures.

    Parameters
    ----------
    location : str
        A path or a URL, which may contain credentials.
    operation : callable
        Must be safe to repeat.
    archive_settings : ArchiveSettings
        Supplies `timeout`, `retries` and `anonymous`.
    rate_limiter : RateLimiter, optional
        Applied to each attempt.

    Raises
    ------
    SourceUnavailableError
        If the last attempt fails.
    """

    def attempt_operation() -> T:
        if rate_limiter:
            rate_limiter.wait_for_slot()
        return _call_once(location, operation, archive_settings)

    def should_retry(error: BaseException) -> bool:
        return is_transient_error(error) and get_retry_after_seconds(error) < _RETRY_TIMEOUT_SECONDS

    def compute_delay(state: tenacity.RetryCallState) -> float:
        requested_seconds = get_retry_after_seconds(state.outcome.exception() if state.outcome else None)
        if rate_limiter:
            rate_limiter.delay_requests(requested_seconds)
        return max(requested_seconds, _compute_backoff(state))

    max_attempts = 1 if is_local(location) else archive_settings.retries + 1
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(should_retry),
        stop=tenacity.stop_after_attempt(max_attempts) | tenacity.stop_before_delay(_RETRY_TIMEOUT_SECONDS),
        wait=compute_delay,
        reraise=True,
    )
    try:
        return retrying(attempt_operation)
    except (SourceUnavailableError, UserError, MemoryError):
        raise
    except Exception as error:  # Each fsspec backend has its own exception types.
        status = get_http_status(error)
        is_connection_failure = is_transient_error(error) and not status
        raise SourceUnavailableError(format_access_error(error), status, is_connection_failure) from None


def read_bytes(
    location: str,
    archive_settings: ArchiveSettings,
    byte_range: tuple[int, int] | None = None,
    rate_limiter: RateLimiter | None = None,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    """Read a whole file, or the half-open `byte_range` of it. Raises `SourceUnavailableError`."""
    start, end = byte_range or (None, None)
    options = {"headers": dict(headers)} if headers else {}
    return call_filesystem(
        location,
        lambda filesystem, path: filesystem.cat_file(path, start=start, end=end, **options),
        archive_settings,
        rate_limiter,
    )


def format_file_revision(file_info: Mapping[str, Any]) -> str:
    """Return the ETag or the modification time in fsspec's information on a file, whose keys vary."""
    keys = ("ETag", "etag", "mtime", "modify", "created")
    return str(next((file_info[key] for key in keys if file_info.get(key)), "")).replace('"', "")


def _call_once(
    location: str, operation: Callable[[AbstractFileSystem, str], T], archive_settings: ArchiveSettings
) -> T:
    import fsspec

    if is_local(location):
        return operation(fsspec.filesystem("file"), location)
    if is_web(location):
        return operation(_get_http_filesystem(archive_settings.timeout), quote_credentials(location))
    if location.startswith("s3://"):
        return _call_s3(location, operation, archive_settings)
    return operation(*fsspec.url_to_fs(quote_credentials(location)))


def _call_s3(
    location: str, operation: Callable[[AbstractFileSystem, str], T], archive_settings: ArchiveSettings
) -> T:
    path = sanitize_location(location).partition("://")[2]
    bucket = path.partition("/")[0]
    credentials = parse_credentials(location)
    may_be_public = archive_settings.anonymous is None and not credentials and bucket not in _private_buckets
    # Unsigned first: a credential lookup would wait for a metadata service that may not exist.
    if archive_settings.anonymous or may_be_public:
        try:
            return operation(_get_s3_filesystem(None, archive_settings.timeout, anonymous=True), path)
        except PermissionError:
            if archive_settings.anonymous:
                raise
    result = operation(_get_s3_filesystem(credentials, archive_settings.timeout, anonymous=False), path)
    if not credentials:
        _private_buckets.add(bucket)
    return result


@cache
def _get_http_filesystem(timeout: float) -> AbstractFileSystem:
    import aiohttp
    from fsspec.implementations.http import HTTPFileSystem

    idle_timeout = aiohttp.ClientTimeout(total=None, sock_connect=timeout, sock_read=timeout)
    return HTTPFileSystem(client_kwargs={"timeout": idle_timeout, "trust_env": True}, encoded=True)


def _get_s3_filesystem(
    credentials: Credentials | None, timeout: float, *, anonymous: bool
) -> AbstractFileSystem:
    from s3fs import S3FileSystem

    key, secret = credentials or (None, None)
    # Retries are disabled in botocore and s3fs because call_filesystem does them.
    config = {"connect_timeout": timeout, "read_timeout": timeout, "retries": {"total_max_attempts": 1}}
    # With a higher concurrency, s3fs sends a HEAD request before each download.
    filesystem = S3FileSystem(
        anon=anonymous,
        key=key,
        secret=secret,
        use_listings_cache=False,
        max_concurrency=1,
        config_kwargs=config,
    )
    filesystem.retries = 1
    return filesystem
