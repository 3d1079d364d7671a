"""Failures to read a source: their classes, their messages, and whether to retry them."""

import errno
import time
from email.utils import parsedate_to_datetime

from jobs.io.urls import redact_secrets

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)


class SourceUnavailableError(Exception):
    """A location cannot be read at present. The message has the cause and the remedy, and no secret."""

    def __init__(self, reason: str, status: int | None = None, is_connection_failure: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self.is_connection_failure = is_connection_failure


class DamagedMemberError(SourceUnavailableError):
    """The bytes of a member do not match the index of its zip or tar."""


class UnsupportedContainerError(SourceUnavailableError):
    """A file is named like a container, but is none that can be read. Inside a source it is only unused."""


def format_access_error(error: BaseException) -> str:
    """Describe the cause of a failure and its remedy."""
    if status := get_http_status(error):
        remedy = "check the URL and your access to it" if status < 429 else "run again later"
        return f"the server returned HTTP {status}; {remedy}"
    error = _get_root_cause(error)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "it does not exist; check the spelling, and that its disk is mounted"
    if _is_permission_error(error):
        return "permission denied; check its permissions or, for S3, your AWS credentials"
    if isinstance(error, RecursionError) or getattr(error, "errno", None) == errno.ENAMETOOLONG:
        return "its directories are nested too deeply; move the files to a shorter path"
    if isinstance(error, ImportError | ValueError):
        return redact_secrets(str(error))
    cause = "the request timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
    return f"{redact_secrets(cause)}; check the connection and run again"


def get_http_status(error: BaseException) -> int | None:
    """Return the status of the HTTP response that caused `error`, if there was one."""
    status = getattr(_get_root_cause(error), "status", None)
    return status if isinstance(status, int) else None


def is_transient_error(error: BaseException) -> bool:
    """Return whether repeating the request might succeed."""
    if status := get_http_status(error):
        return status in _TRANSIENT_STATUSES
    error = _get_root_cause(error)
    if isinstance(error, FileNotFoundError) or _is_permission_error(error):
        return False
    if isinstance(error, OSError):
        return error.errno != errno.EINVAL
    return type(error).__module__.startswith(("aiohttp", "botocore", "aiobotocore"))


def get_retry_after_seconds(error: BaseException | None) -> float:
    """Return the delay that the response's Retry-After header requests, as a number or as a date."""
    headers = getattr(error and _get_root_cause(error), "headers", None) or {}
    value = headers.get("Retry-After", "0")
    try:
        return float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


def _is_permission_error(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or type(error).__name__ == "NoCredentialsError"


def _get_root_cause(error: BaseException) -> BaseException:
    """fsspec wraps every HTTP failure in `FileNotFoundError`."""
    cause = error.__cause__
    if cause is None or not isinstance(error, FileNotFoundError):
        return error
    is_network_error = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    return cause if is_network_error else error
