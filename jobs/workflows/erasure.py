"""The erase workflow: permanent removal of images from every file of a store."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

import jobs
from jobs.duplicates.components import MIN_COPY_SCORE
from jobs.errors import ConfigError, ModelError
from jobs.io.types import Location
from jobs.schema.results.erasure import ErasureResult, ModelTraces
from jobs.schema.signature import HASH_BYTES, MAX_HASH_DISTANCE, is_near_duplicate
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from jobs.store.compaction import CompactionPlan, plan_compaction, rewrite_arrays
from jobs.store.duplicate_files import read_manifest
from jobs.store.erased import ErasedImages
from jobs.store.errors import StoreError
from jobs.store.history import ImageHistory, read_image_history
from jobs.store.label_conflicts import get_labels, get_stated_labels
from jobs.store.model_records import ModelRecord, read_model_records
from jobs.store.records import ImageRow
from jobs.store.summary import list_reasons
from jobs.store.writer import Writer
from jobs.table.feature_table import build_metadata_frame, build_row_frame
from jobs.table.filters import evaluate_filter

logger = logging.getLogger("dermascale.erase")

_MODEL_ID_TABLES = ("split.csv", "predictions.csv")


@dataclass(frozen=True)
class _ErasurePlan:
    compaction: CompactionPlan
    result: ErasureResult


def run_erasure(
    ids: str | Sequence[str] = (),
    *,
    store: Location,
    where: str | None = None,
    models: Sequence[Location] = (),
    dry_run: bool = False,
) -> ErasureResult:
    """Remove images from every file of a store, and prevent later runs from ingesting them again.

    The rows disappear in one commit. If the process is killed, repeating the call completes the erasure.

    Parameters
    ----------
    ids : str or sequence of str
        IDs of the images to erase. Images with identical pixels are erased with them.
    store : str or path-like
        A local directory or an fsspec URL.
    where : str, optional
        A filter that selects the images to erase, instead of `ids`. It also sees pruned and excluded images,
        and images without features.
    models : sequence of str or path-like
        Output directories of train or evaluate to check for traces, besides those that the store recorded.
    dry_run : bool
        Report what would be erased, and change nothing.

    Returns
    -------
    ErasureResult

    Raises
    ------
    ConfigError
        If an ID is unknown, `where` is invalid or matches nothing, or not exactly one of the two is given.
    ModelError
        If a directory in `models` is not the output of train or evaluate.
    StoreError
        If the store is busy, damaged or read-only.
    """
    requested_ids = {ids} if isinstance(ids, str) else set(ids)
    if bool(requested_ids) == bool(where):
        raise ConfigError("Select the images to erase either by ID or with --where, but not both.")
    named_models = [_read_model_directory(directory) for directory in models]
    opened_store = Store(store)
    if opened_store.lost_records_message:
        raise StoreError(opened_store.lost_records_message)
    versions = {"dermascale": jobs.__version__}
    if opened_store.state.purge_before and not dry_run:
        # Completed first, so that an error in this request cannot leave the earlier one unfinished.
        with Writer(opened_store, "erase", versions):
            logger.info("Completed an interrupted erasure.")

    # Planned before the lease is taken, so that an invalid request writes nothing.
    plan = _plan_erasure(opened_store, requested_ids, where, named_models)
    if dry_run:
        return plan.result
    planned_number = opened_store.state.number
    with Writer(opened_store, "erase", versions) as writer:
        if writer.previous_number != planned_number:
            plan = _plan_erasure(opened_store, requested_ids, where, named_models)
        writer.commit_snapshot(rewrite_arrays(opened_store, plan.compaction))
    return {**plan.result, "dry_run": False}


def _plan_erasure(
    store: Store, requested_ids: set[str], where: str | None, named_models: list[ModelRecord]
) -> _ErasurePlan:
    history = read_image_history(store)
    previously_erased = store.state.erased
    if where:
        requested_ids = _select_by_filter(store, history, where)
    already_erased_ids = set(filter(previously_erased.contains_id, requested_ids))
    selected_ids = requested_ids - already_erased_ids
    _check_ids_exist(store, selected_ids, history)
    erased_ids = selected_ids | _find_copies(selected_ids, history)
    erased = previously_erased | _build_digests(store, history, erased_ids, where)
    compaction = plan_compaction(store, erased)
    erased_rows = [history.latest_rows[image_id] for image_id in erased_ids & history.latest_rows.keys()]
    result = ErasureResult(
        store=store.url,
        dry_run=True,
        erased=sorted(erased_ids),
        copies=sorted(erased_ids - selected_ids),
        already_erased=sorted(already_erased_ids),
        related=list_reasons(_find_related_images(store, erased_rows, compaction).items()),
        models=_find_model_traces([*read_model_records(store.url), *named_models], erased),
        rewritten_arrays=compaction.rewritten_array_count,
    )
    return _ErasurePlan(compaction, result)


def _select_by_filter(store: Store, history: ImageHistory, where: str) -> set[str]:
    state = store.state
    selected_ids: set[str] = set()
    if images := list(history.latest_rows.values()):
        # The newest quality of each image, even if its features are stale.
        qualities = {
            image_id: quality
            for block in state.blocks.values()
            for image_id, quality in zip(block.ids, block.quality, strict=True)
        }
        # A plug-in family of the store need not be installed here.
        settings = load_settings(
            None, (), {key: state.settings[key] for key in state.settings.keys() & {"task", "labels"}}
        )
        task = settings.task
        labels = get_stated_labels(images, task, settings.labels)
        labels |= get_labels(state.get_included_rows(), task, settings.labels)
        rows = build_row_frame(images, [qualities.get(image.id) for image in images], labels)
        selected_ids.update(rows["id"][evaluate_filter(where, rows, build_metadata_frame(images, rows))])
    if not selected_ids and not state.erased.contains_filter(where):
        raise ConfigError(f"--where {where!r} matches no image in {store.url}. Nothing was erased.")
    return selected_ids


def _check_ids_exist(store: Store, ids: set[str], history: ImageHistory) -> None:
    if unknown_ids := sorted(ids - history.ids):
        suggestions = get_close_matches(unknown_ids[0], history.ids, n=1)
        hint = f"The closest ID is {suggestions[0]!r}." if suggestions else "jobs.export lists the IDs."
        raise ConfigError(
            f"{store.url} holds no trace of {', '.join(map(repr, unknown_ids))}. Nothing was erased. {hint}"
        )


def _find_copies(ids: set[str], history: ImageHistory) -> set[str]:
    """Return the IDs that hold the same image as one of `ids`, including those themselves."""
    rows = history.latest_rows
    copy_ids = set(ids)
    # A copy found by its ID can have copies of its own, found by their content.
    while True:
        content_hashes = (rows[image_id].content_hash for image_id in copy_ids & rows.keys())
        digests = ErasedImages().make_update(ids=copy_ids, content_hashes=content_hashes)
        new_ids = {
            image_id
            for image_id in history.ids - copy_ids
            if digests.contains_id(image_id)
            or (image_id in rows and digests.contains_content(rows[image_id].content_hash))
        }
        if not new_ids:
            return copy_ids
        copy_ids |= new_ids


def _build_digests(store: Store, history: ImageHistory, ids: set[str], where: str | None) -> ErasedImages:
    state = store.state
    urls = set().union(*(history.urls.get(image_id, ()) for image_id in ids))
    content_hashes = set().union(*(history.content_hashes.get(image_id, ()) for image_id in ids))
    # A file or an image that an erased ID had in the past may belong to another ID now.
    for row in state.images.values():
        if row.id not in ids:
            urls -= {row.origin.url, row.origin.mask_url}
            content_hashes.discard(row.content_hash)
    filters = [where] if where else []
    return state.erased.make_update(ids=ids, urls=urls, content_hashes=content_hashes, filters=filters)


def _find_related_images(
    store: Store, erased_rows: list[ImageRow], compaction: CompactionPlan
) -> dict[str, str]:
    """Return how each remaining image that is related to an erased one is related to it, by ID."""
    remaining_rows = list(filter(None, compaction.snapshot.images.values()))
    patients = {alias for row in erased_rows for alias in row.annotation.patients}
    lesions = {alias for row in erased_rows for alias in row.annotation.lesions}
    reasons = {}
    for row in remaining_rows:
        if not lesions.isdisjoint(row.annotation.lesions):
            reasons[row.id] = "same lesion"
        elif not patients.isdisjoint(row.annotation.patients):
            reasons[row.id] = "same patient"

    erased_hashes = {row.content_hash for row in erased_rows}
    paired_reasons = {
        content_hash: "near-duplicate" if score >= MIN_COPY_SCORE else "same lesion"
        for first, second, score in read_manifest(store.storage).pairs
        if first in erased_hashes or second in erased_hashes
        for content_hash in (first, second)
    }
    for row in remaining_rows:
        if row.content_hash in paired_reasons:
            reasons[row.id] = paired_reasons[row.content_hash]

    # The stored pairs cover only the images that a command has grouped.
    thumbnails = compaction.thumbnails
    hash_bytes = b"".join(row.perceptual_hash for row in remaining_rows)
    hashes = np.frombuffer(hash_bytes, np.uint64).reshape(-1, HASH_BYTES // 8)
    for erased_row in erased_rows:
        if not thumbnails.get(erased_row.array):
            continue
        signature = (erased_row.perceptual_hash, thumbnails[erased_row.array][erased_row.index])
        distances = np.bitwise_count(hashes ^ np.frombuffer(erased_row.perceptual_hash, np.uint64)).sum(
            axis=1
        )
        for index in np.flatnonzero(distances <= MAX_HASH_DISTANCE):
            row = remaining_rows[index]
            if is_near_duplicate(signature, (row.perceptual_hash, thumbnails[row.array][row.index])):
                reasons[row.id] = "near-duplicate"
    return reasons


def _read_model_directory(location: Location) -> ModelRecord:
    """Build the record of an output directory from the image IDs in its tables."""
    directory = Path(location).expanduser().resolve()
    paths = [directory / name for name in _MODEL_ID_TABLES if (directory / name).is_file()]
    try:
        ids = pd.concat(pd.read_csv(path, usecols=["id"], dtype=str, na_filter=False) for path in paths)["id"]
    except (OSError, ValueError) as error:
        raise ModelError(
            f"--model {location}: cannot read the id column of {' or '.join(_MODEL_ID_TABLES)}. "
            "Name a directory that jobs.train or jobs.evaluate wrote."
        ) from error
    # CSV output has an apostrophe before an ID that a spreadsheet would evaluate.
    image_ids = sorted({*ids, *ids.str.removeprefix("'")})
    command = "train" if (directory / "model.skops").exists() else "evaluate"
    return ModelRecord(str(directory), command, directory.stat().st_mtime, image_ids)


def _find_model_traces(records: list[ModelRecord], erased: ErasedImages) -> list[ModelTraces]:
    latest_records = {(record.directory, record.command): record for record in records}
    traces = []
    for (directory, command), record in sorted(latest_records.items()):
        if image_count := record.erased_count + sum(map(erased.contains_id, record.image_ids)):
            exists = Path(directory).exists()
            traces.append(
                ModelTraces(directory=directory, command=command, images=image_count, exists=exists)
            )
    return traces
