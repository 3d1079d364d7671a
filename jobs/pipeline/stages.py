"""Runs the ingest and extraction stages on the workers, and commits each batch as it completes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import TypeVar

from msgspec.structs import replace

from cluster.batches import BatchResult, CrashedItem, map_batches
from cluster.progress import track_progress
from jobs.archive.images.loading import is_from_api
from jobs.execution.batching import compute_batch_size, pack_batches
from jobs.execution.pool import CRASH_REASON, WorkerPool
from jobs.pipeline.combined_task import CombinedTask
from jobs.pipeline.extract.plan import ExtractionItem, split_into_batches
from jobs.pipeline.extract.task import ExtractionTask, build_crash_commit
from jobs.pipeline.ingest.item import IngestItem, get_origin
from jobs.pipeline.ingest.task import IngestTask, build_skip_commit
from jobs.pipeline.task_result import RunSummary, TaskResult
from jobs.store.errors import StoreError
from jobs.store.fingerprints import Fingerprints
from jobs.store.records import Commit, FeatureBlock
from jobs.store.state import State
from jobs.store.storage import open_storage
from jobs.store.writer import Writer

Item = TypeVar("Item")
Number = TypeVar("Number", int, float)


class Stage(StrEnum):
    """The values of `Run.stage`."""

    INGEST = "ingest"
    EXTRACT = "extract"


_TASK_NAMES = {Stage.INGEST: "read_images", Stage.EXTRACT: "extract_features"}


def check_store_access(pool: WorkerPool, store_url: str) -> None:
    """Raise `UserError` unless every connected worker can read the store."""
    remedy = "Keep the store on a file system that all workers share, or on S3."
    pool.check_workers(f"cannot use the store {store_url}", partial(_find_store_error, store_url), remedy)


def run_ingest(
    pool: WorkerPool, writer: Writer, items: Sequence[IngestItem], fingerprints: Fingerprints
) -> RunSummary:
    """Decode the files of `items` on the workers, and commit their rows and the features of new images.

    Parameters
    ----------
    pool : WorkerPool
    writer : Writer
        It gets one commit for each batch, and its `run` gets the progress.
    items : sequence of IngestItem
        At most one for each image ID.
    fingerprints : Fingerprints
        The families to compute, if any. `run_extraction` must follow, for the images that still lack them.

    Returns
    -------
    RunSummary
    """
    pool.check_sources([item.entry for item in items])
    pool.warm_up(list(fingerprints.recipes))
    summary = RunSummary(attempted_urls={item.entry.image.url for item in items})
    for is_api in (False, True):
        stage_items = [item for item in items if is_from_api(item.entry) == is_api]
        if not stage_items:
            continue
        max_concurrent_batches = pool.api_batches if is_api else None
        batch_size = compute_batch_size(
            len(stage_items), max_concurrent_batches or pool.monitor.capacity, pool.settings
        )
        task = IngestTask(
            storage=writer.store.storage,
            settings=pool.settings,
            erased=writer.state.erased,
            run_number=writer.run.number,
            hang_seconds=pool.hang_seconds,
            concurrent_batch_count=max_concurrent_batches or 1,
        )
        has_new_images = any(item.stored is None for item in stage_items)
        # Only a few batches may use the API concurrently, which would leave the other workers idle.
        is_combined = bool(fingerprints.recipes) and has_new_images and not is_api
        results = _iter_results(
            pool,
            writer,
            Stage.EXTRACT if is_combined else Stage.INGEST,
            CombinedTask(task, _build_extraction_task(pool, writer, fingerprints)) if is_combined else task,
            list(pack_batches([stage_items], batch_size)),
            partial(build_skip_commit, reason=CRASH_REASON),
            max_concurrent_batches=max_concurrent_batches,
            # An image whose features crash a worker is still stored. The extraction stage isolates it.
            retry_task=task,
        )
        with closing(results):
            for batch, result in results:
                _share_item_objects(result.commit, batch)
                summary += _record_result(writer, result)
    return summary


def run_extraction(
    pool: WorkerPool, writer: Writer, items: Sequence[ExtractionItem], fingerprints: Fingerprints
) -> RunSummary:
    """Compute the features of `items` on the workers, and commit them.

    Parameters
    ----------
    pool : WorkerPool
    writer : Writer
        It gets one commit for each batch, and its `run` gets the progress.
    items : sequence of ExtractionItem
        As returned by `plan_extraction`.
    fingerprints : Fingerprints

    Returns
    -------
    RunSummary
    """
    pool.warm_up(list(dict.fromkeys(chain.from_iterable(item.families for item in items))))
    batch_size = compute_batch_size(len(items), pool.monitor.capacity, pool.settings)
    batches = list(split_into_batches(items, batch_size))
    task = _build_extraction_task(pool, writer, fingerprints)
    fail_item = partial(build_crash_commit, recipe_keys=fingerprints.recipe_keys, reason=CRASH_REASON)
    summary = RunSummary(attempted_urls={item.row.origin.url for item in items})
    with closing(_iter_results(pool, writer, Stage.EXTRACT, task, batches, fail_item)) as results:
        for _, result in results:
            summary += _record_result(writer, result)
    return summary


def _build_extraction_task(pool: WorkerPool, writer: Writer, fingerprints: Fingerprints) -> ExtractionTask:
    return ExtractionTask(writer.store.storage, pool.settings, fingerprints.recipe_keys, pool.hang_seconds)


def _iter_results(
    pool: WorkerPool,
    writer: Writer,
    stage: Stage,
    task: Callable[[Sequence[Item]], TaskResult],
    batches: Sequence[Sequence[Item]],
    fail_item: Callable[[Item], Commit],
    *,
    max_concurrent_batches: int | None = None,
    retry_task: Callable[[Sequence[Item]], TaskResult] | None = None,
) -> Generator[tuple[Sequence[Item], TaskResult], None, None]:
    """Yield each batch with its result, and count the batch as done once the caller has recorded it."""
    run = writer.run
    run.stage = stage.value
    run.done = 0
    run.total = sum(map(len, batches))
    outcomes = map_batches(
        pool.monitor,
        _TASK_NAMES[stage],
        task,
        batches,
        max_concurrent_batches=max_concurrent_batches,
        retry_function=retry_task,
    )
    with track_progress(stage.value, run.total, "images") as advance, closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, CrashedItem):
                outcome = BatchResult([outcome.item], TaskResult(fail_item(outcome.item)))
            run.cpu_seconds = _add_totals(run.cpu_seconds, outcome.result.cpu_seconds)
            yield outcome.items, outcome.result
            run.done += len(outcome.items)
            advance(len(outcome.items))


def _share_item_objects(commit: Commit, items: Sequence[IngestItem]) -> None:
    """Make each new row refer to its item's objects instead of unpickled copies, which saves 2 kB a row."""
    for item in items:
        if item.stored is None and (row := commit.images.get(item.entry.id)):
            commit.images[row.id] = replace(row, annotation=item.annotation, origin=get_origin(item.entry))


def _record_result(writer: Writer, result: TaskResult) -> RunSummary:
    commit = result.commit
    run = writer.run
    failures = [(file.id, file.reason) for file in commit.skipped_files.values() if file and file.reason]
    failures += [(failure.id, failure.reason) for failure in commit.extraction_failures.values() if failure]
    run.failed += len(failures)
    run.ingested += sum(row is not None and row.array in commit.arrays for row in commit.images.values())
    for block in filter(None, commit.blocks.values()):
        run.measured += len(block.ids)
        run.computed = _add_totals(run.computed, dict.fromkeys(block.recipes, len(block.ids)))
        commit.extraction_failures.update(dict.fromkeys(writer.state.extraction_failures.keys() & block.ids))
    commit.blocks.update(_invalidate_features(writer.state, result.stale_ids))
    writer.record(commit)
    return RunSummary(
        failures=failures,
        corrected_ids=result.corrected_ids,
        removed_ids=[image_id for image_id, row in commit.images.items() if row is None],
        erased_count=result.erased_count,
    )


def _invalidate_features(state: State, image_ids: set[str]) -> dict[str, FeatureBlock]:
    """Return the blocks that hold values of `image_ids`, with input keys that match no image."""
    if not image_ids:
        return {}
    blocks = {}
    for name, block in state.blocks.items():
        if not image_ids.isdisjoint(block.ids):
            pairs = zip(block.ids, block.inputs, strict=True)
            blocks[name] = replace(
                block, inputs=["" if image_id in image_ids else key for image_id, key in pairs]
            )
    return blocks


def _add_totals(totals: dict[str, Number], increments: Mapping[str, Number]) -> dict[str, Number]:
    """Return a new dictionary, because the commit thread may be encoding `totals`."""
    return totals | {key: totals.get(key, 0) + amount for key, amount in increments.items()}


def _find_store_error(store_url: str) -> str | None:
    try:
        # A new back end does not retry a server that has never answered.
        (metadata,) = open_storage(store_url).read(["zarr.json"])
    except StoreError as error:
        return str(error.__cause__ or error)
    return None if metadata else "it does not exist there"
