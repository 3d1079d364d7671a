"""A cache of cross-validation scores, which lets an interrupted search resume."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

import joblib
import numpy as np

from jobs.io.atomic import write_atomically
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.search.grid_search import FailedTrial, Trial
from jobs.learning.splits import RowLabels, Split

log = logging.getLogger("dermascale.train")

_LEARNING_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class SearchCache:
    """Stores each model's scores in a file, named by a hash of the code, the data and the candidates."""

    def __init__(self, directory: Path, x: np.ndarray, labels: RowLabels) -> None:
        self._directory = directory
        code_hash = hash_source_files(_LEARNING_PACKAGE_DIRECTORY)
        self._dataset_hash = joblib.hash((code_hash, version("scikit-learn"), x, labels), "sha1")

    def get_or_compute(
        self,
        rows: np.ndarray,
        splits: Sequence[Split],
        candidates: Sequence[Candidate],
        compute_trials: Callable[[list[Candidate]], list[Trial | FailedTrial]],
    ) -> list[Trial | FailedTrial]:
        """Return a trial for each candidate, calling `compute_trials` once for those that are not cached.

        Failures are never cached, because their cause may be transient, such as a `MemoryError`. Nor is a
        user's estimator, whose code may have changed.
        """
        candidates_by_model = defaultdict(list)
        for candidate in candidates:
            if candidate.estimator is None:
                candidates_by_model[candidate.model_name].append(candidate)
        candidates_by_path = {}
        trials: dict[Candidate, Trial | FailedTrial] = {}
        for model_name, model_candidates in candidates_by_model.items():
            search_hash = joblib.hash((self._dataset_hash, rows, splits, model_candidates), "sha1")
            path = self._directory / f"{model_name}-{search_hash}.npz"
            candidates_by_path[path] = model_candidates
            trials.update((trial.candidate, trial) for trial in _read_trials(path, model_candidates, splits))
        missing_candidates = [candidate for candidate in candidates if candidate not in trials]
        if trials:
            log.info("Reusing the scores of an earlier run for %d candidates", len(trials))
        if missing_candidates:
            trials.update(zip(missing_candidates, compute_trials(missing_candidates), strict=True))
            for path, model_candidates in candidates_by_path.items():
                _write_trials(path, [trials[candidate] for candidate in model_candidates])
        return [trials[candidate] for candidate in candidates]


def _read_trials(path: Path, candidates: Sequence[Candidate], splits: Sequence[Split]) -> list[Trial]:
    if not path.exists():
        return []
    fold_starts = np.cumsum([len(split.test_rows) for split in splits[:-1]], dtype=int)
    with np.load(path) as arrays:
        return [
            Trial(candidates[index], aucs.tolist(), np.split(scores, fold_starts))
            for index, aucs, scores in zip(arrays["indices"], arrays["aucs"], arrays["scores"], strict=True)
        ]


def _write_trials(path: Path, trials: Sequence[Trial | FailedTrial]) -> None:
    successes = {index: trial for index, trial in enumerate(trials) if isinstance(trial, Trial)}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file,
            indices=list(successes),
            aucs=[trial.fold_aucs for trial in successes.values()],
            scores=[np.concatenate(trial.fold_scores) for trial in successes.values()],
        )


def hash_source_files(directory: Path) -> str:
    """Hash every Python file in `directory` and its subdirectories."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py")))).hexdigest()
