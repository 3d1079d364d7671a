"""The body of `jobs.audit`."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import pandas as pd

from jobs.errors import UserError
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.inspection.findings import summarize_sections
from jobs.inspection.sections import Sections, compute_sections
from jobs.inspection.stored_images import StoredImages, read_stored_images
from jobs.inspection.stored_pixels import map_stored_pixels
from jobs.io.json_types import convert_to_json_types
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.learning.data.split_file import SplitFile, read_split_file
from jobs.report.audit_page import ThumbnailKey, iter_thumbnail_keys, render_audit, select_galleries
from jobs.report.audit_thumbnails import make_thumbnail
from jobs.schema.results.audit import AuditResult, Shortcut
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError
from jobs.store.model_records import record_model
from jobs.table.feature_table import read_table
from jobs.workflows.report_directory import ReportDirectory

log = logging.getLogger("dermascale.audit")

_SECTION_BY_FILENAME = {
    "duplicates.csv": "groups",
    "pairs.csv": "pairs",
    "label_conflicts.csv": "conflicts",
    "overlap.csv": "overlap",
    "doubtful.csv": "doubtful",
    "measurements.csv": "measurements",
    "label_scores.csv": "labels",
}
_FILENAMES = ("audit.html", "audit.json", "shortcuts.csv", *_SECTION_BY_FILENAME)


def run_audit(
    *,
    store: Location,
    out: Location,
    test_store: Location | None,
    split: Location | None,
    config: Config,
    overrides: Overrides,
    workers: int | None,
    cluster: Cluster,
    overwrite: bool,
) -> AuditResult:
    """Run `jobs.audit.audit`, which documents the parameters.

    The inputs are validated before anything is written and before any worker starts.
    """
    output = ReportDirectory(out, "audit", _FILENAMES, overwrite=overwrite, inputs=[split, config])
    table = read_table(store, config=config, overrides=overrides)
    settings = table.settings
    images = read_stored_images(table.store, settings)
    test_images = None if test_store is None else read_stored_images(Store(test_store), settings)
    split_file = None if split is None else _read_split(split, images)

    directory = output.create()
    with LazyWorkerPool(settings, cluster, workers) as pool:
        sections = compute_sections(images, table, test_images, split_file, pool)
        galleries = select_galleries(sections)
        thumbnails = _make_thumbnails(
            iter_thumbnail_keys(galleries), images, test_images, settings.segmenter, pool
        )
    result = convert_to_json_types(summarize_sections(sections, images, settings.task, directory))
    output.publish(
        {
            "audit.html": render_audit(result, sections, galleries, thumbnails).encode(),
            "audit.json": result,
            "shortcuts.csv": _build_shortcut_table(sections.shortcuts),
            **{filename: getattr(sections, name) for filename, name in _SECTION_BY_FILENAME.items()},
        }
    )
    _record_output(sections, images, test_images, directory)
    return result


def _read_split(location: Location, images: StoredImages) -> SplitFile:
    split_file = read_split_file(location, images.store.state.images)
    # A split with one side would report that nothing overlaps.
    sides = set(images.rows["id"].map(split_file.is_test_by_id).dropna())
    if len(sides) < 2:
        raise UserError(f"--split names no {'training' if True in sides else 'test'} image. It needs both.")
    if split_file.unmatched_row_count:
        log.warning("%d rows of the split file name no image in the store.", split_file.unmatched_row_count)
    return split_file


def _make_thumbnails(
    keys: Iterable[ThumbnailKey],
    images: StoredImages,
    test_images: StoredImages | None,
    segmenter: str,
    pool: LazyWorkerPool,
) -> dict[ThumbnailKey, bytes]:
    ids_by_variant = defaultdict(set)
    for key in keys:
        ids_by_variant[key.has_outline, key.is_in_test_store].add(key.image_id)
    thumbnails = {}
    for (has_outline, is_in_test_store), ids in ids_by_variant.items():
        store = test_images.store if test_images and is_in_test_store else images.store
        function = partial(make_thumbnail, segmenter=segmenter if has_outline else None)
        for image_id, jpeg in map_stored_pixels("thumbnails", function, store, ids, pool).items():
            thumbnails[ThumbnailKey(image_id, has_outline, is_in_test_store)] = jpeg
    return thumbnails


def _build_shortcut_table(shortcuts: list[Shortcut]) -> pd.DataFrame:
    table = pd.DataFrame(shortcuts, columns=list(Shortcut.__annotations__))
    position = table.columns.get_loc("auc_ci")
    intervals = table.pop("auc_ci").tolist()
    table.insert(position, "auc_low", [interval[0] for interval in intervals])
    table.insert(position + 1, "auc_high", [interval[1] for interval in intervals])
    return table


def _record_output(
    sections: Sections, images: StoredImages, test_images: StoredImages | None, directory: str
) -> None:
    """Let `erase` name the directory, which holds IDs, labels and thumbnails."""
    ids_by_store = defaultdict(list, {images.store.url: images.rows["id"].tolist()})
    if test_images is not None:
        overlap = sections.overlap
        ids_by_store[test_images.store.url] += overlap["test_id"][
            overlap["boundary"] == "test_store"
        ].tolist()
    for url, image_ids in ids_by_store.items():
        try:
            record_model(url, directory, image_ids, command="audit")
        except StoreError:
            log.warning("Cannot write to %s, so jobs.erase will not list %s.", url, directory)
