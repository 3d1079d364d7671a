"""The labeled rows of a store, with their groups."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.errors import UserError
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.learning.data.sources import assign_sources
from jobs.learning.splits import RowLabels
from jobs.schema.cells import normalize_label
from jobs.schema.diagnosis_classes import DIAGNOSIS_CLASSES, sort_class_names
from jobs.schema.results.metrics import CohortCounts
from jobs.schema.targets import DIAGNOSIS_TASK, TARGETS, Target
from jobs.store.label_conflicts import get_labels
from jobs.table.feature_table import FeatureTable
from jobs.table.filters import evaluate_filter
from jobs.table.grouping import Grouping, assign_groups

log = logging.getLogger("dermascale.train")

MAX_STALE_FRACTION = 0.1
"""Up to this fraction of a store may be waiting for extraction, as happens while the store grows."""
_LARGE_GROUP_FRACTION = 0.1
_LARGE_GROUP_MIN_SIZE = 20


@dataclass(frozen=True)
class Cohort:
    """A selection of one store's rows.

    Attributes
    ----------
    table : FeatureTable
        All current rows of the store.
    grouping : Grouping
        Groups of all those rows. They are assigned before any row is dropped, so a dropped row still links
        the rows that it is related to.
    matches_filter : bool ndarray of shape (len(table.rows),)
        Whether each table row satisfies `--where`.
    target : Target
        The task, and the classes that `label` indexes.
    rows : DataFrame
        The selected rows, indexed as in the table, with the columns of `grouping.labels`, `source`, and
        `diagnosis_index` as in `RowLabels`.
    dropped_counts : Counter of str
        Number of other images, by reason.
    warnings : tuple of str
        Problems to report.
    """

    table: FeatureTable
    grouping: Grouping
    matches_filter: NDArray[np.bool_]
    target: Target
    rows: pd.DataFrame
    dropped_counts: Counter[str]
    warnings: tuple[str, ...]

    @property
    def store_url(self) -> str:
        return self.table.store.url

    @property
    def metadata(self) -> pd.DataFrame:
        return self.table.metadata.iloc[self.table_indices]

    @property
    def table_indices(self) -> np.ndarray:
        return self.rows.index.to_numpy()

    @property
    def y(self) -> np.ndarray:
        return self.rows["label"].to_numpy(int)

    @property
    def groups(self) -> np.ndarray:
        return self.rows["group"].to_numpy()

    @property
    def labels(self) -> RowLabels:
        sources = pd.factorize(self.rows["source"])[0]
        return RowLabels(
            self.y,
            pd.factorize(self.groups)[0],
            sources,
            self.target.class_count,
            self.rows["diagnosis_index"].to_numpy(),
        )

    def drop_rows(self, is_dropped: np.ndarray, reason: str) -> Cohort:
        """Return the cohort without the rows where `is_dropped` is true, and count those under `reason`."""
        dropped_counts = self.dropped_counts + Counter({reason: int(is_dropped.sum())})
        return replace(self, rows=self.rows[~is_dropped], dropped_counts=dropped_counts)

    def relabel_rows(self, target: Target, reason: str) -> Cohort:
        """Return the cohort with the labels of `target`. Rows of other classes are counted under `reason`."""
        labels_by_name = {normalize_label(name): label for label, name in enumerate(target.class_names)}
        new_labels = [labels_by_name.get(normalize_label(name), -1) for name in self.target.class_names]
        y = np.array(new_labels, int)[self.y]
        return replace(self, target=target, rows=self.rows.assign(label=y)).drop_rows(y < 0, reason)

    def apply_filter(self) -> Cohort:
        """Return the rows that satisfy `--where`. Raises `UserError` if there are none."""
        filtered = self.drop_rows(~self.matches_filter[self.table_indices], "filtered")
        if filtered.rows.empty:
            raise UserError(
                f"--where matches none of the {len(self.rows)} labelled images of {self.store_url}. "
                "Use a less restrictive filter."
            )
        return filtered

    def read_matrix(self) -> NDArray[np.float32]:
        """Read the features of the selected rows, with shape (len(rows), len(table.columns))."""
        return self.table.read_matrix(self.rows.index)

    def suggest_other_task(self) -> str | None:
        """Return advice to switch to a task for which the filtered table has both classes, if any."""
        image_ids = self.table.rows["id"][self.matches_filter]
        for target in TARGETS.values():
            labels = get_labels(self.table.store.state.get_included_rows(), target.name)
            if target != self.target and image_ids.map(labels).nunique() > 1:
                return (
                    f"The store has both {' and '.join(target.class_names)} images: train with "
                    f"--set task={target.name}."
                )
        return None


def select_labeled_rows(table: FeatureTable, where: str | None, pool: LazyWorkerPool | None = None) -> Cohort:
    """Group a table's rows and select those with a label.

    Parameters
    ----------
    table : FeatureTable
        The store's current rows, unfiltered.
    where : str or None
        Filter expression. It is evaluated here, and applied by `Cohort.apply_filter`.
    pool : LazyWorkerPool, optional
        Workers for the detection of duplicates.

    Returns
    -------
    Cohort

    Raises
    ------
    UserError
        If no image has a label, or more than `MAX_STALE_FRACTION` of the images have stale features.
    """
    dropped_counts: Counter[str] = Counter(map(str, table.left_out.values()))
    warnings = _check_stale_rows(table, dropped_counts["stale"])
    is_unlabeled = table.rows["label"].isna().to_numpy()
    grouping = assign_groups(table, pool)
    rows = table.rows.assign(**grouping.labels, source=assign_sources(table.rows, table.metadata))
    class_settings = table.settings.labels.model_copy(update={"classes": ()})
    diagnoses = get_labels(table.store.state.get_included_rows(), DIAGNOSIS_TASK, class_settings)
    rows["diagnosis_index"] = pd.Index(DIAGNOSIS_CLASSES).get_indexer(
        rows["id"].map(diagnoses).astype(object)
    )
    target = TARGETS.get(table.settings.task)
    if target is None:
        target = Target(table.settings.task, sort_class_names(rows["label"].dropna().unique().tolist()))
        rows["label"] = pd.Index(target.class_names).get_indexer(rows["label"])
    matches_filter = np.ones(len(rows), bool)
    if where:
        matches_filter = evaluate_filter(where, table.rows, table.metadata).to_numpy()
    cohort = Cohort(table, grouping, matches_filter, target, rows, dropped_counts, warnings)
    if is_unlabeled.all():
        remedy = f"Add labels with: python -m jobs.ingest --store {cohort.store_url} --labels FILE"
        if not target.has_positive_class:
            remedy += ", or name your own class column with --set labels.classes=NAME"
        raise UserError(
            f"None of the {len(rows)} images in {cohort.store_url} has a label for "
            f"task={cohort.target.name}. {cohort.suggest_other_task() or remedy}"
        )
    return cohort.drop_rows(is_unlabeled, "unlabelled")


def _check_stale_rows(table: FeatureTable, stale_count: int) -> tuple[str, ...]:
    """Return the warnings about a few stale rows, and raise `UserError` for many."""
    store_url = table.store.url
    total_count = stale_count + len(table.rows)
    if not total_count:
        raise UserError(
            f"{store_url} holds no usable image. See why with: python -m jobs.status --store {store_url}"
        )
    if not stale_count:
        return ()
    problem = f"{stale_count} of the {total_count} images in {store_url} have stale or missing features"
    command = f"python -m jobs.extract --store {store_url} --families {','.join(table.settings.families)}"
    if stale_count > MAX_STALE_FRACTION * total_count:
        raise UserError(f"{problem} under these settings. Run, with the same settings: {command}")
    warning = f"{problem}, and are left out. Run: {command}"
    log.warning("%s", warning)
    return (warning,)


def count_cohort(rows: pd.DataFrame) -> CohortCounts:
    """Count the images, lesions, patients and groups among the rows of a cohort."""
    group_sizes = rows["group"].value_counts()
    return CohortCounts(
        images=len(rows),
        positives=count_positives(rows["label"].to_numpy(int)),
        lesions=rows["lesion"].nunique(),
        patients=rows["patient"].nunique(),
        groups=len(group_sizes),
        largest_group=int(group_sizes.max()),
        largest_group_name=group_sizes.idxmax(),
        without_patient_or_lesion_id=int((~rows["has_patient_or_lesion_id"]).sum()),
    )


def count_positives(y: np.ndarray) -> int:
    """Count the rows with label 1 or, among more than two classes, those outside the largest class."""
    class_sizes = np.bincount(y, minlength=2)
    return int(class_sizes[1] if len(class_sizes) == 2 else len(y) - class_sizes.max())


def build_group_warnings(counts: CohortCounts) -> list[str]:
    """Warn about missing IDs, and about a group so large that its ID may be a placeholder."""
    warnings = []
    image_count = counts["images"]
    if unidentified_count := counts["without_patient_or_lesion_id"]:
        warnings.append(
            f"{unidentified_count} of {image_count} images have no patient or lesion id. Copies and most "
            "second photographs of a lesion are still detected, but two lesions of one patient may be on "
            "both sides of a split."
        )
    if counts["largest_group"] > max(_LARGE_GROUP_FRACTION * image_count, _LARGE_GROUP_MIN_SIZE):
        warnings.append(
            f"The group of {counts['largest_group_name']} holds {counts['largest_group']} of {image_count} "
            "images. Check that a placeholder is not being used as a patient or lesion id."
        )
    return warnings
