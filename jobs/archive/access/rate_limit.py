"""A request rate limit that threads share."""

import threading
import time


class RateLimiter:
    """Keeps a minimum interval between the requests of several threads."""

    def __init__(self, requests_per_second: float) -> None:
        self._interval_seconds = 1 / requests_per_second
        self._lock = threading.Lock()
        self._next_request_time = time.monotonic() + self._interval_seconds

    def wait_for_slot(self) -> None:
        """Block until the next request may start."""
        with self._lock:
            while (delay := self._next_request_time - time.monotonic()) > 0:
                time.sleep(delay)
            self._next_request_time = time.monotonic() + self._interval_seconds

    def delay_requests(self, seconds: float) -> None:
        """Let no request start within `seconds` from now."""
        self._next_request_time = max(self._next_request_time, time.monotonic() + seconds)
