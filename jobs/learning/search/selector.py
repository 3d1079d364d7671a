"""Model selection on training rows only: the best candidate, its calibration and its decision rule."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cluster.monitor import WorkerMonitor
from jobs.errors import ModelError
from jobs.learning.estimators.adapters import normalize_scores
from jobs.learning.estimators.calibration import calibrate_classifier
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.estimators.registry import STACK
from jobs.learning.estimators.stability import Recipes, find_table_indices
from jobs.learning.model import Classifier
from jobs.learning.search.cache import SearchCache
from jobs.learning.search.grid_search import FailedTrial, Trial
from jobs.learning.search.grids import list_prunable_models
from jobs.learning.search.pruning import is_within_error, search_in_rounds
from jobs.learning.search.remote_fits import RemoteFitter
from jobs.learning.splits import RowLabels, Split, assign_folds, make_cv_splits, sample_groups
from jobs.schema.targets import Target
from jobs.settings.training import TrainSettings
from jobs.table.feature_table import get_column_families

log = logging.getLogger("dermascale.train")

_STACK_AUC_MARGIN = 0.01


@dataclass(frozen=True)
class SelectionResult:
    """The outcome of one search.

    Attributes
    ----------
    trials : list of Trial or FailedTrial
        Every candidate, in the order of `train.models`.
    fold_labels, fold_sources : list of ndarray
        Labels and sources of the test rows of each fold of the search.
    best_trial : Trial
        The selected candidate.
    classifier : Classifier
        That candidate, refitted on all training rows and calibrated.
    fold_indices : ndarray of shape (train_row_count,)
        Each training row's calibration fold.
    out_of_fold_probabilities : ndarray of shape (train_row_count, class_count)
        Each training row's probabilities from the fit without its fold.
    searched_row_count : int
        Number of rows on which the candidates were compared.
    """

    trials: list[Trial | FailedTrial]
    fold_labels: list[np.ndarray]
    fold_sources: list[np.ndarray]
    best_trial: Trial
    classifier: Classifier
    fold_indices: np.ndarray
    out_of_fold_probabilities: np.ndarray
    searched_row_count: int


class ModelSelector:
    """Runs searches on subsets of the rows of one feature matrix."""

    def __init__(
        self,
        monitor: WorkerMonitor,
        x: np.ndarray,
        labels: RowLabels,
        target: Target,
        settings: TrainSettings,
        cache_directory: Path,
    ) -> None:
        self._labels = labels
        self._target = target
        self._settings = settings
        self._fitter = RemoteFitter(monitor, x, labels)
        self._cache = SearchCache(cache_directory, x, labels)

    def select_classifier(
        self, rows: np.ndarray, candidates: Mapping[str, list[Candidate]]
    ) -> SelectionResult:
        """Search, refit and calibrate, using only the given rows.

        Parameters
        ----------
        rows : int ndarray
            Indices of the training rows.
        candidates : mapping of str to list of Candidate
            The candidates of each model.

        Returns
        -------
        SelectionResult

        Raises
        ------
        ModelError
            If no candidate can be fitted, or the best one fails when it is refitted.
        """
        settings = self._settings
        search_rows = self._sample_rows(rows)
        splits = []
        for repeat_index in range(settings.repeats):
            splits += make_cv_splits(self._assign_folds(search_rows, repeat_index))
        trials = self._search_candidates(search_rows, splits, candidates)
        fold_labels = [self._labels.y[search_rows[split.test_rows]] for split in splits]
        best_trial = select_best_trial(trials, fold_labels)
        candidate = best_trial.candidate

        log.info("Calibrating %s and fitting it on %d images", candidate.model_name, len(rows))
        fold_indices = self._assign_folds(rows, repeat_index=0)
        folds = [Split(rows[fold.train_rows], rows[fold.test_rows]) for fold in make_cv_splits(fold_indices)]
        is_sampled = len(search_rows) < len(rows)
        try:
            scorer, fold_scores = self._fitter.fit_scorer(candidate, rows, folds if is_sampled else ())
        except (ValueError, MemoryError) as error:
            raise ModelError(
                f"The selected model {candidate.model_name} could not be refitted: {error!r}. "
                "Try other --models."
            ) from error
        scores = np.concatenate(fold_scores or best_trial.fold_scores[: len(folds)])
        scores = scores[np.argsort(np.argsort(fold_indices, kind="stable"))]
        classifier = calibrate_classifier(
            scorer,
            scores,
            self._labels.y[rows],
            self._target,
            settings.sensitivity,
            settings.operating_points,
            self._labels.sources[rows],
        )
        return SelectionResult(
            trials=trials,
            fold_labels=fold_labels,
            fold_sources=[self._labels.sources[search_rows[split.test_rows]] for split in splits],
            best_trial=best_trial,
            classifier=classifier,
            fold_indices=fold_indices,
            out_of_fold_probabilities=classifier.calibration(scores),
            searched_row_count=len(search_rows),
        )

    def predict_splits(self, selection: SelectionResult, splits: Sequence[Split]) -> list[np.ndarray]:
        """Refit the selected candidate for each split, and return the probabilities of its test rows."""
        pairs = [(selection.best_trial.candidate, self._sample_split(split)) for split in splits]
        return list(map(selection.classifier.calibration, self._fitter.score_splits(pairs)))

    def score_families(self, split: Split, columns: Sequence[str], recipes: Recipes) -> dict[str, np.ndarray]:
        """Return, for each family, the test rows' scores from an untuned stack of that family alone."""
        column_families = get_column_families(columns)
        table_indices = find_table_indices(columns, recipes)
        sampled_split = self._sample_split(split)
        pairs = {}
        for family in dict.fromkeys(column_families.tolist()):
            indices = np.flatnonzero(column_families == family)
            candidate = Candidate(
                STACK.name,
                {},
                family,
                indices,
                np.zeros(len(indices), int),
                self._settings.seed,
                stability_indices=table_indices[indices],
            )
            pairs[family] = (candidate, sampled_split)
        family_scores = self._fitter.score_splits(list(pairs.values()))
        return dict(zip(pairs, map(normalize_scores, family_scores), strict=True))

    def _search_candidates(
        self, rows: np.ndarray, splits: Sequence[Split], candidates: Mapping[str, list[Candidate]]
    ) -> list[Trial | FailedTrial]:
        def run_search(folds: Sequence[Split], active: list[Candidate]) -> list[Trial | FailedTrial]:
            compute_trials = partial(self._fitter.search_candidates, rows, folds)
            return self._cache.get_or_compute(rows, folds, active, compute_trials)

        all_candidates = [candidate for model in candidates.values() for candidate in model]
        prunable_models = list_prunable_models(self._settings)
        return search_in_rounds(run_search, all_candidates, splits, self._labels.y[rows], prunable_models)

    def _sample_rows(self, rows: np.ndarray) -> np.ndarray:
        labels = self._labels.take(rows)
        return rows[sample_groups(labels.y, labels.groups, self._settings.search_rows, self._settings.seed)]

    def _sample_split(self, split: Split) -> Split:
        return Split(self._sample_rows(split.train_rows), split.test_rows)

    def _assign_folds(self, rows: np.ndarray, repeat_index: int) -> np.ndarray:
        labels = self._labels.take(rows)
        return assign_folds(
            labels.y, labels.groups, self._settings.folds, (self._settings.seed, repeat_index)
        )


def select_best_trial(trials: Sequence[Trial | FailedTrial], fold_labels: Sequence[np.ndarray]) -> Trial:
    """Return the complete trial with the highest mean AUC, or the best stack if it is close to that.

    The stack holds best at other sources, and the best of many noisy scores is partly chance.
    """
    fold_count = len(fold_labels)
    complete = [trial for trial in trials if isinstance(trial, Trial) and len(trial.fold_aucs) == fold_count]
    if not complete:
        failure = next(trial for trial in trials if isinstance(trial, FailedTrial))
        raise ModelError(
            f"No candidate could be fitted. The first, {failure.candidate.model_name}: {failure.error}"
        )
    leader, *others = sorted(complete, key=lambda trial: trial.rank_key, reverse=True)
    stack = next((trial for trial in (leader, *others) if trial.candidate.model_name == STACK.name), leader)
    return stack if is_within_error(stack, leader, fold_labels, _STACK_AUC_MARGIN) else leader
