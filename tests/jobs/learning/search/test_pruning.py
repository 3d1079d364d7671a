import numpy as np
import pytest

from jobs.learning.estimators.candidate import Candidate
from jobs.learning.metrics import compute_auc
from jobs.learning.search.grid_search import Trial
from jobs.learning.search.grids import list_prunable_models
from jobs.learning.search.pruning import _compute_influences, search_in_rounds
from jobs.learning.search.selector import select_best_trial
from jobs.learning.splits import make_cv_splits
from jobs.settings.loading import PRESET_DIRECTORY, load_settings

Y = (np.arange(1000) % 4 == 0).astype(int)
SPLITS = make_cv_splits(np.arange(1000) % 5)
FOLD_LABELS = [Y[split.test_rows] for split in SPLITS]


def make_trial(candidate, splits=SPLITS):
    """Score rows by the label times `signal`, plus noise that depends on `seed`."""
    scores = candidate.parameters["signal"] * Y + np.random.default_rng(candidate.seed).standard_normal(1000)
    aucs = [compute_auc(Y[split.test_rows], scores[split.test_rows]) for split in splits]
    return Trial(candidate, aucs, [scores[split.test_rows] for split in splits])


def make_candidate(model_name, signal, seed=0):
    return Candidate(model_name, {"signal": signal}, "all", np.arange(1), np.arange(1), seed)


@pytest.mark.parametrize(
    ("prunable_models", "expected"), [(["a", "b"], [5, 5, 1, 1, 5]), (["b"], [5, 5, 5, 1, 5])]
)
def test_search_stops_only_for_candidates_that_cannot_win_or_represent_their_model(prunable_models, expected):
    candidates = [make_candidate(*pair) for pair in [("a", 2), ("a", 2), ("a", 0.5), ("b", 0), ("b", 0.5)]]
    trials = search_in_rounds(
        lambda splits, active: [make_trial(candidate, splits) for candidate in active],
        candidates,
        SPLITS,
        Y,
        prunable_models,
    )
    assert [len(trial.fold_aucs) for trial in trials] == expected
    assert trials[0].fold_aucs == make_trial(candidates[0]).fold_aucs


def test_standard_error_matches_spread_of_auc():
    trials = [make_trial(make_candidate("a", 1, seed)) for seed in range(60)]
    standard_error = np.linalg.norm(_compute_influences(trials[0], FOLD_LABELS))
    assert standard_error == pytest.approx(np.std([trial.auc for trial in trials]), rel=0.2)


@pytest.mark.parametrize(("auc_gap", "expected"), [(0.005, "stack"), (0.05, "knn")])
def test_stack_wins_within_one_standard_error(auc_gap, expected):
    stack = make_trial(make_candidate("stack", 1))
    other = make_trial(make_candidate("knn", 1, seed=1))
    leader = Trial(other.candidate, [auc + auc_gap for auc in stack.fold_aucs], other.fold_scores)
    pruned = Trial(make_candidate("mlp", 1), [1.0], other.fold_scores[:1])
    assert select_best_trial([pruned, leader, stack], FOLD_LABELS).candidate.model_name == expected


def test_only_default_grids_are_pruned():
    assert len(list_prunable_models(load_settings().train)) == 12
    assert list_prunable_models(load_settings(None, ["train.prune=false"]).train) == []
    presets = sorted((PRESET_DIRECTORY / "papers").glob("*.toml"))
    assert [list_prunable_models(load_settings(preset).train) for preset in presets] == [[]] * 4


@pytest.mark.parametrize(("auc_gap", "expected"), [(0.008, "stack"), (0.012, "knn")])
def test_stack_wins_against_a_small_but_certain_lead(auc_gap, expected):
    stack = make_trial(make_candidate("stack", 1))
    leader = Trial(make_candidate("knn", 1), [auc + auc_gap for auc in stack.fold_aucs], stack.fold_scores)
    assert select_best_trial([leader, stack], FOLD_LABELS).candidate.model_name == expected
