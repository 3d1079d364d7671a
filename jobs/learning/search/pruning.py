"""Cross-validation in rounds, which stops early for candidates that are unlikely to win."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

import numpy as np
from scipy.stats import rankdata

from jobs.learning.estimators.adapters import normalize_scores
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.search.grid_search import FailedTrial, Trial
from jobs.learning.splits import Split

log = logging.getLogger("dermascale.train")

_SINGLE_FOLD_ROUND_COUNT = 2
_FOLDS_PER_ROUND = 5

SearchFunction = Callable[[Sequence[Split], list[Candidate]], list[Trial | FailedTrial]]


def search_in_rounds(
    run_search: SearchFunction,
    candidates: Sequence[Candidate],
    splits: Sequence[Split],
    y: np.ndarray,
    prunable_models: Collection[str],
) -> list[Trial | FailedTrial]:
    """Cross-validate candidates on a few folds at a time. Each model's best one completes all folds.

    Parameters
    ----------
    run_search : callable
        Cross-validates candidates on some of the folds.
    candidates : sequence of Candidate
        What to fit.
    splits : sequence of Split
        All folds.
    y : ndarray of shape (row_count,)
        Labels of the rows that `splits` index.
    prunable_models : collection of str
        The models whose candidates may stop early.

    Returns
    -------
    list of Trial or FailedTrial
        One for each candidate, in order.
    """
    single_folds = range(min(_SINGLE_FOLD_ROUND_COUNT + 1, len(splits))) if prunable_models else ()
    boundaries = sorted({*single_folds, *range(0, len(splits), _FOLDS_PER_ROUND), len(splits)})
    trials: dict[Candidate, Trial | FailedTrial] = {}
    active = [Trial(candidate, [], []) for candidate in candidates]
    for start, stop in pairwise(boundaries):
        start_time = time.monotonic()
        results = run_search(splits[start:stop], [trial.candidate for trial in active])
        continuing = []
        for earlier, result in zip(active, results, strict=True):
            if isinstance(result, Trial):
                fold_scores = earlier.fold_scores + result.fold_scores
                result = Trial(earlier.candidate, earlier.fold_aucs + result.fold_aucs, fold_scores)
                continuing.append(result)
            trials[earlier.candidate] = result
        if not continuing:
            break
        leader = max(continuing, key=lambda trial: trial.auc)
        log.info(
            "%d of %d folds done: %d candidates in %.0f s, best AUC %.3f (%s)",
            *(stop, len(splits), len(active), time.monotonic() - start_time),
            *(leader.auc, leader.candidate.model_name),
        )
        fold_labels = [y[split.test_rows] for split in splits[:stop]]
        active = select_contenders(continuing, fold_labels, prunable_models)
    return [trials[candidate] for candidate in candidates]


def select_contenders(
    trials: Sequence[Trial], fold_labels: Sequence[np.ndarray], prunable_models: Collection[str]
) -> list[Trial]:
    """Return each model's best trial, those close to the best of all, and those that may not be pruned."""
    ranked = sorted(trials, key=lambda trial: -trial.auc)
    best_candidates = {trial.candidate.model_name: trial.candidate for trial in reversed(ranked)}

    def is_contender(trial: Trial) -> bool:
        model_name = trial.candidate.model_name
        if model_name not in prunable_models or trial.candidate is best_candidates[model_name]:
            return True
        return is_within_error(trial, ranked[0], fold_labels)

    return list(filter(is_contender, trials))


def is_within_error(
    trial: Trial, leader: Trial, fold_labels: Sequence[np.ndarray], margin: float = 0.0
) -> bool:
    """Return whether `trial` trails `leader` in AUC by at most `margin` plus the paired error."""
    differences = _compute_influences(trial, fold_labels) - _compute_influences(leader, fold_labels)
    return bool(leader.auc - trial.auc <= np.linalg.norm(differences) + margin)


def _compute_influences(trial: Trial, fold_labels: Sequence[np.ndarray]) -> np.ndarray:
    """Return each test row's term in DeLong's variance of the mean AUC over the folds and the classes."""
    fold_influences = []
    for y, fold_scores in zip(fold_labels, trial.fold_scores, strict=True):
        scores = normalize_scores(fold_scores)
        scores_by_label = {1: scores} if scores.ndim == 1 else {label: scores[:, label] for label in set(y)}
        influences = np.zeros(len(y))
        for label, class_scores in scores_by_label.items():
            ranks = rankdata(class_scores)
            for is_selected, sign in ((y == label, 1), (y != label, -1)):
                lower_counts = ranks[is_selected] - rankdata(class_scores[is_selected])
                pair_count = is_selected.sum() * (~is_selected).sum()
                influences[is_selected] += sign * (lower_counts - lower_counts.mean()) / pair_count
        fold_influences.append(influences / len(scores_by_label))
    return np.concatenate(fold_influences) / len(fold_labels)
