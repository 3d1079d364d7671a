"""The training and test rows of each evaluation protocol, validated before anything is fitted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.errors import ConfigError, UserError
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.io.types import Location
from jobs.learning.covariates import Covariate, append_covariates
from jobs.learning.data.cohort import Cohort
from jobs.learning.data.holdout import HoldoutSplit, compute_holdout_split
from jobs.learning.data.split_file import read_split_file
from jobs.learning.model import Model
from jobs.learning.splits import RowLabels, Split, assign_folds, count_classes_by_group, make_cv_splits
from jobs.schema.results.metrics import EvaluationProtocol
from jobs.schema.targets import Target
from jobs.settings.training import TrainSettings

MAX_SOURCE_FOLDS = 10
_OVERLAP_PHRASE = "share a patient, a lesion or a photograph"
_TEST_SET_REMEDY = "The test set needs images of at least two classes."


@dataclass(frozen=True)
class SplitPlan:
    """Which rows are trained on and which are tested. Row indices run through the cohorts in order.

    Attributes
    ----------
    protocol : EvaluationProtocol
        How the test rows were selected.
    cohorts : list of Cohort
        The training store's cohort, followed by that of `--test-store` if there is one.
    outer_splits : list of Split
        For each, model selection sees only the training rows, and its result is scored on the test rows.
    final_train_rows : int ndarray
        The rows that the saved model is selected and fitted on. All are in the first cohort.
    warnings : sequence of str
        Problems to report.
    holdout_split : HoldoutSplit or None
        Under the holdout protocol, the split that the store must record.
    """

    protocol: EvaluationProtocol
    cohorts: list[Cohort]
    outer_splits: list[Split]
    final_train_rows: np.ndarray
    warnings: Sequence[str] = ()
    holdout_split: HoldoutSplit | None = None

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows of all cohorts, with `lesion` and `patient` renumbered to be distinct between stores."""
        frames = [cohort.rows.assign(cohort=index) for index, cohort in enumerate(self.cohorts)]
        rows = pd.concat(frames, ignore_index=True)
        return rows.assign(
            **{name: rows.groupby(["cohort", name]).ngroup() for name in ("lesion", "patient")}
        )

    @cached_property
    def groups(self) -> np.ndarray:
        """Group index of each row. Two stores may use one name for unrelated groups."""
        return self.rows.groupby(["cohort", "group"]).ngroup().to_numpy()

    @cached_property
    def y(self) -> np.ndarray:
        return self.rows["label"].to_numpy(int)

    @cached_property
    def sources(self) -> np.ndarray:
        """Source index of each row."""
        return pd.factorize(self.rows["source"])[0]

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """The text cells of all rows. A missing value is an empty string."""
        return pd.concat([cohort.metadata for cohort in self.cohorts], ignore_index=True).fillna("")

    @property
    def target(self) -> Target:
        return self.cohorts[0].target

    @property
    def labels(self) -> RowLabels:
        return RowLabels(
            self.y,
            self.groups,
            self.sources,
            self.target.class_count,
            self.rows["diagnosis_index"].to_numpy(),
        )

    @property
    def test_rows(self) -> np.ndarray:
        return np.concatenate([split.test_rows for split in self.outer_splits])

    @property
    def dropped_counts(self) -> Counter[str]:
        return sum((cohort.dropped_counts for cohort in self.cohorts), Counter())

    def read_matrix(self, covariates: Sequence[Covariate] = ()) -> NDArray[np.float32]:
        """Read the features of all rows, followed by the columns of `covariates`."""
        matrices = [
            append_covariates(cohort.read_matrix(), covariates, cohort.metadata) for cohort in self.cohorts
        ]
        return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)


def plan_training(
    labeled: Cohort,
    labeled_test: Cohort | None,
    split_file: Location | None,
    settings: TrainSettings,
    pool: LazyWorkerPool | None = None,
) -> SplitPlan:
    """Divide the labeled rows into training and test sets. Nothing is written.

    Parameters
    ----------
    labeled : Cohort
        Labeled rows of `--store`, before `--where` is applied.
    labeled_test : Cohort or None
        The same for `--test-store`.
    split_file : str, path-like or None
        The table of `--split`.
    settings : TrainSettings
        Supplies the protocol, the fold count, the test fraction and the seed.
    pool : LazyWorkerPool, optional
        Workers for finding the overlap with `labeled_test`.

    Returns
    -------
    SplitPlan

    Raises
    ------
    UserError
        If several options select a test set, or a set has too few groups of a class.
    """
    if sum([labeled_test is not None, split_file is not None, settings.protocol != "holdout"]) > 1:
        raise ConfigError("--test-store, --split and train.protocol each select the test set. Give only one.")
    cohort = labeled.apply_filter()
    if problem := find_class_shortage(cohort.y, cohort.groups, cohort.target, min_groups=1):
        remedy = cohort.suggest_other_task() or "Add labelled images of another class."
        raise UserError(f"{cohort.store_url} {problem}. {remedy}")

    if labeled_test is not None:
        plan = _plan_test_store(cohort, labeled_test.apply_filter(), pool)
    elif split_file is not None:
        plan = _plan_split_file(cohort, split_file)
    elif settings.protocol == EvaluationProtocol.HOLDOUT:
        plan = _plan_holdout(cohort, labeled, settings)
    elif settings.protocol == EvaluationProtocol.NESTED:
        splits = make_cv_splits(assign_folds(cohort.y, cohort.groups, settings.folds, settings.seed))
        plan = SplitPlan(EvaluationProtocol.NESTED, [cohort], splits, np.arange(len(cohort.rows)))
    else:
        plan = _plan_leave_one_source_out(cohort)
    if not plan.target.has_positive_class:
        plan = _drop_rare_classes(plan, settings.folds)
    _check_class_counts(plan, settings.folds)
    return plan


def plan_evaluation(labeled: Cohort, model: Model, pool: LazyWorkerPool | None = None) -> SplitPlan:
    """Test on every filtered row that is unrelated to a saved model's training images."""
    cohort, class_warnings = _drop_unknown_classes(labeled.apply_filter(), model.target)
    is_overlap = cohort.grouping.find_overlap(model.training_keys, pool)[cohort.table_indices]
    cohort, warnings = _drop_overlap(cohort, is_overlap, "images", "the model's training images")
    if problem := find_class_shortage(cohort.y, cohort.groups, cohort.target, min_groups=1):
        qualifier = ", without its overlap with training," if is_overlap.any() else ""
        raise UserError(f"{cohort.store_url}{qualifier} {problem}. {_TEST_SET_REMEDY}")
    return _plan_single_split(
        EvaluationProtocol.SAVED_MODEL, [cohort], np.ones(len(cohort.rows), bool), warnings + class_warnings
    )


def find_class_shortage(y: np.ndarray, groups: np.ndarray, target: Target, min_groups: int) -> str | None:
    """Describe the shortage if fewer than two classes occur in `min_groups` groups, or else return None."""
    if not target.has_positive_class and len(np.unique(y)) < 2:
        return f"has fewer than two classes among {len(y)} labelled images"
    class_counts = count_classes_by_group(y, groups, target.class_count)[1]
    group_counts = np.count_nonzero(class_counts, axis=0)
    # The second most frequent class. Of equally frequent ones, name the positive class.
    label = np.argsort(-group_counts, kind="stable")[1]
    class_name = target.class_names[label]
    image_count = class_counts[:, label].sum()
    if not image_count:
        return f"has only one class: no {class_name} among {len(y)} labelled images"
    if group_counts[label] < min_groups:
        return f"has too few {class_name} images: {image_count}, in {group_counts[label]} separate groups"
    return None


def _drop_unknown_classes(cohort: Cohort, target: Target) -> tuple[Cohort, list[str]]:
    """Return the cohort with the labels of `target`, and a warning about the rows of other classes."""
    known = cohort.relabel_rows(target, "unknown_class")
    dropped_labels = cohort.rows["label"].drop(known.rows.index).to_numpy(int)
    if not len(dropped_labels):
        return known, []
    problem = (
        f"{len(dropped_labels)} of {len(cohort.rows)} test images are of classes that training does not "
        f"have ({_format_class_sizes(dropped_labels, cohort.target)})"
    )
    if known.rows.empty:
        raise UserError(f"{problem}. The training classes are {', '.join(target.class_names)}.")
    return known, [f"{problem}, and are left out."]


def _drop_rare_classes(plan: SplitPlan, fold_count: int) -> SplitPlan:
    """Remove the classes that have fewer training groups than there are folds, if two classes remain."""
    rows = plan.final_train_rows
    class_counts = count_classes_by_group(plan.y[rows], plan.groups[rows], plan.target.class_count)[1]
    is_frequent = np.count_nonzero(class_counts, axis=0) >= fold_count
    if is_frequent.all() or is_frequent.sum() < 2:
        return plan
    target = Target(plan.target.name, tuple(compress(plan.target.class_names, is_frequent)))
    is_kept = is_frequent[plan.y]
    new_indices = np.cumsum(is_kept) - 1

    def renumber_rows(indices: np.ndarray) -> np.ndarray:
        return new_indices[indices[is_kept[indices]]]

    splits = [Split(renumber_rows(old.train_rows), renumber_rows(old.test_rows)) for old in plan.outer_splits]
    warnings = list(plan.warnings)
    if not is_kept.all():
        warnings.append(
            f"Classes with fewer than train.folds={fold_count} separate training groups are left out, and "
            f"the model cannot predict them: {_format_class_sizes(plan.y[~is_kept], plan.target)}."
        )
    return replace(
        plan,
        cohorts=[cohort.relabel_rows(target, "rare_class") for cohort in plan.cohorts],
        outer_splits=[split for split in splits if len(split.test_rows)] or splits,
        final_train_rows=renumber_rows(rows),
        warnings=warnings,
    )


def _format_class_sizes(y: np.ndarray, target: Target) -> str:
    return ", ".join(
        f"{count} {target.class_names[label]}" for label, count in Counter(y.tolist()).most_common()
    )


def _check_class_counts(plan: SplitPlan, fold_count: int) -> None:
    cohort = plan.cohorts[0]
    for split in plan.outer_splits:
        rows = split.train_rows
        if problem := find_class_shortage(plan.y[rows], plan.groups[rows], cohort.target, fold_count):
            subject = f"The training set of {cohort.store_url}"
            if plan.protocol == EvaluationProtocol.LEAVE_ONE_SOURCE_OUT:
                subject += f" without the source {plan.rows['source'][split.test_rows[0]]!r}"
            raise UserError(
                f"{subject} {problem}. {fold_count} folds need {fold_count} groups of each class: "
                "add images, or lower train.folds."
            )
    rows = plan.test_rows
    if problem := find_class_shortage(plan.y[rows], plan.groups[rows], cohort.target, min_groups=1):
        remedy = _TEST_SET_REMEDY
        if plan.protocol == EvaluationProtocol.HOLDOUT:
            remedy = "Add images, raise train.test_share, or use --set train.protocol=nested."
        raise UserError(f"The test set {problem}. {remedy}")


def _plan_single_split(
    protocol: EvaluationProtocol,
    cohorts: list[Cohort],
    is_test: np.ndarray,
    warnings: Sequence[str],
    holdout_split: HoldoutSplit | None = None,
) -> SplitPlan:
    split = Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))
    return SplitPlan(protocol, cohorts, [split], split.train_rows, warnings, holdout_split)


def _drop_overlap(
    cohort: Cohort, is_overlap: np.ndarray, subject: str, other: str
) -> tuple[Cohort, list[str]]:
    """Return the cohort without its overlapping rows, and the warning that counts them."""
    if is_overlap.all():
        raise UserError(
            f"All {len(is_overlap)} {subject} of {cohort.store_url} {_OVERLAP_PHRASE} with {other}. "
            "Test on other images."
        )
    warning = f"{is_overlap.sum()} {subject} {_OVERLAP_PHRASE} with {other}, and are left out."
    return cohort.drop_rows(is_overlap, "overlap"), [warning] if is_overlap.any() else []


def _plan_test_store(cohort: Cohort, test: Cohort, pool: LazyWorkerPool | None) -> SplitPlan:
    test, class_warnings = _drop_unknown_classes(test, cohort.target)
    test_keys = test.grouping.export_keys(test.grouping.expand_to_groups(test.table_indices))
    is_overlap = cohort.grouping.find_overlap(test_keys, pool)[cohort.table_indices]
    training, warnings = _drop_overlap(cohort, is_overlap, "training images", "the test images")
    is_test = np.repeat([False, True], [len(training.rows), len(test.rows)])
    return _plan_single_split(
        EvaluationProtocol.TEST_STORE, [training, test], is_test, warnings + class_warnings
    )


def _plan_split_file(cohort: Cohort, location: Location) -> SplitPlan:
    split_file = read_split_file(location, [*cohort.table.rows["id"], *cohort.table.left_out])
    is_unlisted = ~cohort.rows["id"].isin(split_file.is_test_by_id).to_numpy()
    listed = cohort.drop_rows(is_unlisted, "not_in_split")
    is_test = listed.rows["id"].map(split_file.is_test_by_id).to_numpy(bool)
    if is_test.all() or not is_test.any():
        raise UserError(
            f"--split names no labelled {'training' if is_test.all() else 'test'} image. It needs both."
        )
    is_in_test_group = cohort.grouping.expand_to_groups(listed.table_indices[is_test])[listed.table_indices]
    is_overlap = is_in_test_group & ~is_test
    remaining, warnings = _drop_overlap(listed, is_overlap, "training images", "the test images")
    if is_unlisted.any():
        warnings.append(f"{is_unlisted.sum()} labelled images are not in the split file, and are left out.")
    if split_file.unmatched_row_count:
        warnings.append(
            f"{split_file.unmatched_row_count} rows of the split file name no image in the store."
        )
    return _plan_single_split(EvaluationProtocol.SPLIT_FILE, [remaining], is_test[~is_overlap], warnings)


def _plan_holdout(cohort: Cohort, labeled: Cohort, settings: TrainSettings) -> SplitPlan:
    holdout = compute_holdout_split(labeled, settings)
    warnings = []
    if holdout.reassigned_count:
        warnings.append(
            f"{holdout.reassigned_count} former training images are now in a group with held-out images, "
            f"and are held out too ({holdout.is_test.mean():.0%} of the store is). "
            "Another train.seed starts a new split."
        )
    is_test = holdout.is_test[labeled.matches_filter[labeled.table_indices]]
    return _plan_single_split(EvaluationProtocol.HOLDOUT, [cohort], is_test, warnings, holdout)


def _plan_leave_one_source_out(cohort: Cohort) -> SplitPlan:
    sources = cohort.rows["source"]
    largest_sources = sources.value_counts().index[: MAX_SOURCE_FOLDS - 1]
    if len(largest_sources) < 2:
        raise UserError(
            f"train.protocol=sources needs two sources, but all images of {cohort.store_url} are from one "
            f"source ({largest_sources[0]}). A source is the centre or data set that a table names, or "
            "else the image size."
        )
    splits = []
    # get_indexer gives -1 to all smaller sources, which so become one fold.
    for source_split in make_cv_splits(largest_sources.get_indexer(sources)):
        test_rows = source_split.test_rows
        is_in_test_group = cohort.grouping.expand_to_groups(cohort.table_indices[test_rows])[
            cohort.table_indices
        ]
        splits.append(Split(np.flatnonzero(~is_in_test_group), test_rows))
    return SplitPlan(EvaluationProtocol.LEAVE_ONE_SOURCE_OUT, [cohort], splits, np.arange(len(sources)))
