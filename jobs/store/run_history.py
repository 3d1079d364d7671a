"""The bounded selection of past runs that a store keeps."""

from collections import Counter
from enum import Enum

from jobs.store.records import Run, RunOutcome


class _RunKind(Enum):
    """Each value is the number of runs to keep. Separate limits stop one kind from evicting another."""

    PRODUCTIVE = 100
    UNFINISHED = 20
    IDLE = 3


def select_runs(runs: dict[int, Run]) -> dict[int, Run]:
    """Return the newest runs of each kind, by ascending number. The newest run is always among them."""
    counts: Counter[_RunKind] = Counter()
    selected = []
    for _, run in sorted(runs.items(), reverse=True):
        kind = _classify_run(run)
        counts[kind] += 1
        if counts[kind] <= kind.value:
            selected.append(run)
    return {run.number: run for run in reversed(selected)}


def _classify_run(run: Run) -> _RunKind:
    if run.ingested or run.measured or run.command == "erase":
        return _RunKind.PRODUCTIVE
    return _RunKind.IDLE if run.outcome == RunOutcome.FINISHED else _RunKind.UNFINISHED
