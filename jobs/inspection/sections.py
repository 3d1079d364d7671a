"""Computes the sections of an audit."""

import logging
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from jobs.archive.filenames import split_extension
from jobs.duplicates.pairs import find_cross_pairs, find_pairs
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.inspection.flags import list_doubtful_images
from jobs.inspection.label_errors import LABEL_COLUMNS, predict_out_of_fold, rank_labels
from jobs.inspection.labeled_sample import InsufficientDataError, select_labeled_rows
from jobs.inspection.measurement import MEASUREMENT_DTYPES, SEGMENTATION_COLUMNS, measure_image
from jobs.inspection.relations import (
    assign_clusters,
    list_duplicate_groups,
    list_label_conflicts,
    list_overlap,
    locate_pairs,
)
from jobs.inspection.shortcuts import score_column
from jobs.inspection.stored_images import StoredImages
from jobs.inspection.stored_pixels import map_stored_pixels
from jobs.learning.data.leakage import is_outcome_column
from jobs.learning.data.sources import assign_sources
from jobs.learning.data.split_file import SplitFile
from jobs.learning.estimators.candidate import ConstantFeaturesError
from jobs.learning.metrics import compute_auc
from jobs.schema.results.audit import LabelErrorSummary, OverlapSummary, Shortcut
from jobs.settings.model import Settings
from jobs.table.feature_table import FeatureTable

log = logging.getLogger("dermascale.audit")

_OVERLAP_COLUMNS = ["boundary", "relation", "test_id", "training_id", "test_label", "training_label"]


@dataclass
class Sections:
    """The tables of an audit. Each has the columns of the function that lists it, even if it is empty.

    Attributes
    ----------
    pairs : DataFrame
        The pairs that were matched by their pixels.
    groups, conflicts, doubtful : DataFrame
    measurements : DataFrame
        One row per image, with `id`, `original_size`, `given_mask` and the columns of `measure_image`.
    overlap : DataFrame
        The rows of `list_overlap` for each `boundary`.
    labels : DataFrame
        The result of `rank_labels`.
    skipped : dict of str to str
        Why a section was not computed, by its key in the result.
    """

    pairs: pd.DataFrame
    groups: pd.DataFrame
    conflicts: pd.DataFrame
    measurements: pd.DataFrame
    doubtful: pd.DataFrame
    overlap: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_OVERLAP_COLUMNS))
    overlap_summaries: list[OverlapSummary] = field(default_factory=list)
    labels: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=LABEL_COLUMNS))
    label_summary: LabelErrorSummary | None = None
    shortcuts: list[Shortcut] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def compute_sections(
    images: StoredImages,
    table: FeatureTable,
    test_images: StoredImages | None,
    split: SplitFile | None,
    pool: LazyWorkerPool,
) -> Sections:
    """Run every analysis that the store's contents allow.

    Parameters
    ----------
    images : StoredImages
    table : FeatureTable
        The same store's images that have features, which may be none. Supplies the settings.
    test_images : StoredImages or None
        The store to check for overlap with.
    split : SplitFile or None
        The split to check for overlap across.
    pool : LazyWorkerPool
        Does all work on pixels.
    """
    rows = images.rows
    pairs = find_pairs(images.store, pool)
    located_pairs = locate_pairs(pairs, rows["id"], rows["id"])
    clusters = assign_clusters(rows, located_pairs)
    groups = list_duplicate_groups(rows, clusters)
    measurements = _measure_images(images, table, pool)
    flag_inputs = measurements.assign(mask_hash=rows["mask_hash"], copy_cluster=clusters["copy"])
    sections = Sections(
        pairs=pairs.loc[located_pairs.index, ["first", "second", "score"]],
        groups=groups,
        conflicts=list_label_conflicts(rows, groups),
        measurements=measurements,
        doubtful=list_doubtful_images(flag_inputs),
    )
    if rows["label_name"].isna().all() and sections.conflicts.empty:
        sections.skipped["label_conflicts"] = "No image has a label."

    if split is not None:
        is_test = rows["id"].map(split.is_test_by_id)
        _add_overlap(sections, "split", rows, clusters, is_test.isin([False]), is_test.isin([True]))
    if test_images is not None:
        joint_rows = pd.concat([rows, test_images.rows], ignore_index=True)
        is_test = pd.Series(joint_rows.index >= len(rows))
        test_ids = joint_rows["id"][is_test]
        joint_pairs = [
            located_pairs,
            locate_pairs(find_pairs(test_images.store, pool), test_ids, test_ids),
            locate_pairs(find_cross_pairs(images.store, test_images.store, pool), rows["id"], test_ids),
        ]
        joint_clusters = assign_clusters(joint_rows, pd.concat(joint_pairs))
        _add_overlap(sections, "test_store", joint_rows, joint_clusters, ~is_test, is_test)
    if not sections.overlap_summaries:
        sections.skipped["overlap"] = "Give --split FILE or --test-store STORE to check for overlap."

    try:
        sections.labels, sections.label_summary = _score_labels(images, table, clusters["patient_id"])
    except InsufficientDataError as error:
        sections.skipped["label_errors"] = str(error)
    try:
        sections.shortcuts = _score_shortcuts(images, measurements, clusters["patient_id"], table.settings)
    except InsufficientDataError as error:
        sections.skipped["shortcuts"] = str(error)
    return sections


def _measure_images(images: StoredImages, table: FeatureTable, pool: LazyWorkerPool) -> pd.DataFrame:
    rows = images.rows
    # Extraction has already segmented and measured the images that have no given mask.
    segmented = table.rows[table.rows["id"].isin(rows["id"][~rows["given_mask"]])].set_index("id")
    unsegmented_ids = rows["id"][~rows["id"].isin(segmented.index)]
    values = {}
    for ids, segmenter in ((segmented.index, None), (unsegmented_ids, table.settings.segmenter)):
        function = partial(measure_image, segmenter=segmenter)
        values.update(map_stored_pixels("measure", function, images.store, ids, pool))
    records = [values[image_id] for image_id in rows["id"]]
    measurements = pd.DataFrame(records, rows["id"], list(MEASUREMENT_DTYPES)).astype(MEASUREMENT_DTYPES)
    measurements = measurements.fillna(segmented[SEGMENTATION_COLUMNS]).reset_index(drop=True)
    return rows[["id", "original_size", "given_mask"]].join(measurements)


def _add_overlap(
    sections: Sections,
    boundary: str,
    rows: pd.DataFrame,
    clusters: pd.DataFrame,
    is_training: pd.Series,
    is_test: pd.Series,
) -> None:
    overlap = list_overlap(rows, clusters, is_training.to_numpy(), is_test.to_numpy())
    groups = clusters["patient_id"]
    sections.overlap = pd.concat([sections.overlap, overlap.assign(boundary=boundary)], ignore_index=True)
    summary = OverlapSummary(
        boundary=boundary,
        test_images=int(is_test.sum()),
        overlapping_test_images=len(overlap),
        overlapping_training_images=int(groups[is_training].isin(groups[is_test]).sum()),
        relations=overlap["relation"].value_counts(sort=False).to_dict(),
    )
    sections.overlap_summaries.append(summary)


def _score_labels(
    images: StoredImages, table: FeatureTable, groups: pd.Series
) -> tuple[pd.DataFrame, LabelErrorSummary]:
    if table.rows.empty:
        raise InsufficientDataError(
            f"No image has current features. Run: dermascale extract --store {images.store.url}"
        )
    ids = table.rows["id"]
    positions = pd.Index(images.rows["id"]).get_indexer(ids)
    labeled = select_labeled_rows(
        images.rows["label_name"].iloc[positions].set_axis(ids.index),
        groups.iloc[positions].set_axis(ids.index),
        table.settings.train,
    )
    log.info("Cross-validating on %d labelled images", len(labeled.sample))
    try:
        probabilities = predict_out_of_fold(table, labeled)
    except ConstantFeaturesError as error:
        raise InsufficientDataError(f"No model can be fitted: {error}.") from error
    labels = rank_labels(ids[labeled.index], labeled, probabilities)
    summary = LabelErrorSummary(
        scored=len(labels),
        suspected=int(np.sum(labels["suspected"])),
        auc=compute_auc(labeled.y, probabilities),
    )
    return labels, summary


def _score_shortcuts(
    images: StoredImages, measurements: pd.DataFrame, groups: pd.Series, settings: Settings
) -> list[Shortcut]:
    rows = images.rows
    labeled = select_labeled_rows(rows["label_name"], groups, settings.train)
    properties = {
        # Without a hospital or metadata, a source is a cluster of similar image sizes.
        "image size": assign_sources(rows.assign(centre=""), images.metadata[[]]),
        "file extension": rows["url"].map(lambda url: split_extension(url)[1]),
        "has a given mask": rows["given_mask"],
        "lesion area": measurements["area"].round(3),
        "brightness": measurements["brightness"].round(),
        "sharpness": measurements["sharpness"].round(2),
    }
    columns = [(name, "image", values) for name, values in properties.items() if values.nunique() > 1]
    for name, values in images.metadata.items():
        columns.append((name, "outcome" if is_outcome_column(name, settings.labels) else "metadata", values))
    shortcuts = [score_column(*column, labeled, settings.train) for column in columns]
    return sorted(shortcuts, key=lambda shortcut: -shortcut["auc"])
