"""Defers Ctrl-C and SIGTERM during a step that cannot be cleaned up if it is interrupted."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver a first SIGINT or SIGTERM only when the block ends. A second one is delivered at once."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {number: handler for number in signal_numbers if callable(handler := signal.getsignal(number))}
    deferred_numbers = []

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def record_signal(number: int, frame: object) -> None:
        deferred_numbers.append(number)
        restore_handlers()

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield
    finally:
        restore_handlers()
        for deferred_number in deferred_numbers:
            signal.raise_signal(deferred_number)
