"""The interface of clusters that can tell why their workers do not arrive."""

from typing import Protocol, runtime_checkable

LOG_TAIL_LINES = 15


@runtime_checkable
class ReportsStartupFailure(Protocol):
    startup_failure: str | None
    """Why no worker can start, with the end of a log. None while workers can still arrive."""


def format_startup_failure(subject: str, log_text: str) -> str:
    """Describe a job or pod that ended before it connected, with the last lines of `log_text`."""
    tail = "".join(f"\n  {line}" for line in log_text.strip().splitlines()[-LOG_TAIL_LINES:])
    return f"{subject} before it connected to the scheduler." + (
        f" The end of its log:{tail}" if tail else ""
    )
