"""Waits for a server that was listed and then stops accepting connections."""

import time
from collections.abc import Callable
from urllib.parse import urlsplit

from jobs.archive.access.errors import SourceUnavailableError

OUTAGE_SECONDS = 180
_POLL_SECONDS = 1.0
_outage_start_times: dict[str, float] = {}
"""By server. Shared by all batches of a process, so that a permanent outage is waited for only once."""


def read_despite_outage(url: str, read: Callable[[], bytes]) -> bytes:
    """Call `read`, and repeat it for up to `OUTAGE_SECONDS` while the server of `url` is unreachable."""
    server = urlsplit(url).netloc
    first_attempt_time = time.monotonic()
    while True:
        try:
            data = read()
        except SourceUnavailableError as error:
            if not (error.is_connection_failure or error.status in (502, 503, 504)):
                raise
            start_time = min(first_attempt_time, _outage_start_times.setdefault(server, time.monotonic()))
            if time.monotonic() - start_time >= OUTAGE_SECONDS:
                raise
            time.sleep(_POLL_SECONDS)
        else:
            _outage_start_times.pop(server, None)
            return data
