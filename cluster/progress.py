"""Progress reporting: a bar on a terminal, and periodic log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Task
    from rich.text import Text

logger = logging.getLogger("dermascale.progress")
_LOG_INTERVAL_SECONDS = 30.0

AdvanceCallback = Callable[[int], None]


def track_progress(stage: str, total: int, unit: str) -> AbstractContextManager[AdvanceCallback]:
    """Report the progress of a stage, with its rate and remaining time.

    Parameters
    ----------
    stage : str
        Name of the stage.
    total : int
        Number of items in the stage.
    unit : str
        Plural name of an item, such as "images".

    Returns
    -------
    context manager
        Yields a callback that takes the number of newly finished items.
    """
    report_progress = _show_progress_bar if sys.stderr.isatty() else _log_progress
    return report_progress(stage, total, unit)


@contextmanager
def _log_progress(stage: str, total: int, unit: str) -> Iterator[AdvanceCallback]:
    start_time = last_log_time = time.monotonic()
    finished_count = 0

    def advance_progress(count: int) -> None:
        nonlocal finished_count, last_log_time
        finished_count += count
        now = time.monotonic()
        if not finished_count or (finished_count < total and now - last_log_time <= _LOG_INTERVAL_SECONDS):
            return
        last_log_time = now
        rate = finished_count / max(now - start_time, 1e-3)
        message = f"{finished_count:,} of {total:,} {unit}, {rate:.1f} per second"
        if finished_count < total:
            message += f", {timedelta(seconds=round((total - finished_count) / rate))} remaining"
        logger.info("%s: %s", stage, message)

    logger.info("%s: 0 of %s %s", stage, f"{total:,}", unit)
    yield advance_progress


@contextmanager
def _show_progress_bar(stage: str, total: int, unit: str) -> Iterator[AdvanceCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    class RateColumn(TaskProgressColumn):
        def render(self, task: "Task") -> "Text":
            return self.render_speed(task.finished_speed or task.speed)

    progress = Progress(
        "{task.description}",
        BarColumn(bar_width=20),
        f"{{task.completed:,}} of {total:,} {unit}",
        RateColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=2,
        redirect_stdout=False,
        speed_estimate_period=120,
    )
    with progress:
        task_id = progress.add_task(f"{stage:8}", total=total)
        yield lambda count: progress.advance(task_id, count)
