"""Runs the merges that are due on the workers, and commits their arrays."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from jobs.pipeline.merge.plan import Merge, plan_merges
from jobs.settings.model import Settings
from jobs.store.errors import DamagedArrayError
from jobs.store.rewriting import Rewrite
from jobs.store.storage import StorageBackend
from jobs.store.writer import Writer

if TYPE_CHECKING:
    from jobs.execution.pool import WorkerPool

logger = logging.getLogger("dermascale.pipeline")

MergeResult = Rewrite | str
"""A merged array, or the reason why it could not be written."""


def merge_small_arrays(writer: Writer, settings: Settings, get_pool: Callable[[], "WorkerPool"]) -> None:
    """Merge arrays until no merge is due, or one fails. A failure is logged and changes no row.

    Parameters
    ----------
    writer : Writer
    settings : Settings
    get_pool : callable
        Returns the workers. It is called only if there is something to merge.
    """
    has_failed = False
    while not has_failed and (merges := plan_merges(writer.state, settings)):
        from cluster.batches import BatchResult, map_batches

        task = partial(_run_merge, writer.store.storage)
        outcomes = map_batches(get_pool().monitor, "merge_arrays", task, [[merge] for merge in merges])
        with closing(outcomes):
            for outcome in outcomes:
                result = outcome.result if isinstance(outcome, BatchResult) else "Its worker died repeatedly."
                if isinstance(result, Rewrite):
                    writer.record_merge(result.change, result.moves)
                else:
                    logger.warning("A merge of small arrays failed. %s", result)
                    has_failed = True


def _run_merge(storage: StorageBackend, batch: Sequence[Merge]) -> MergeResult:
    (merge,) = batch
    try:
        return merge(storage)
    except DamagedArrayError as error:
        return str(error)
