"""Terminates a worker process that hangs on one item, so that its nanny starts a new process.

A compiled loop cannot be interrupted from Python. faulthandler's timer runs without the interpreter lock,
and also logs the traceback of the hung thread.
"""

import faulthandler
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR_DESCRIPTOR = 2
_lock = threading.Lock()
_active_block_count = 0


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    """Exit the process if the block runs for longer than `seconds`.

    A process has one timer. On a worker with several threads, it expires once the other threads are idle.
    """
    _reset_timer(+1, seconds)
    try:
        yield
    finally:
        _reset_timer(-1, seconds)


def _reset_timer(count_change: int, seconds: float) -> None:
    global _active_block_count
    with _lock:
        _active_block_count += count_change
        if _active_block_count:
            faulthandler.dump_traceback_later(seconds, file=_STDERR_DESCRIPTOR, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()
