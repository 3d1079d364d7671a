"""Summaries of a search, for metrics.json and search.csv."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jobs.learning.data.cohort import count_positives
from jobs.learning.estimators.calibration import calibrate_classifier
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.estimators.registry import MODEL_SPECS, STACK
from jobs.learning.estimators.stack import DEFAULT_LANDMARK_COUNT, EXACT_ROWS_PER_LANDMARK
from jobs.learning.metrics import compute_point_scores
from jobs.learning.model import Classifier
from jobs.learning.scorers import Chain
from jobs.learning.search.grid_search import FailedTrial, Trial
from jobs.learning.search.grids import find_grid_edges, load_grid
from jobs.learning.search.selector import SelectionResult
from jobs.schema.results.metrics import (
    CandidateSummary,
    CrossValidationSummary,
    FailedCandidate,
    LeaderboardEntry,
    MeanFoldScores,
)
from jobs.schema.targets import Target
from jobs.settings.training import TrainSettings


def summarize_candidate(candidate: Candidate) -> CandidateSummary:
    """Return the model name, the parameters and the subset name of a candidate."""
    parameters = convert_to_json(candidate.parameters)
    return {"name": candidate.model_name, "parameters": parameters, "subset": candidate.subset_name}


def convert_to_json(value: object) -> Any:
    """Convert settings to JSON types. An object, such as a user's estimator, becomes its text form."""
    return json.loads(
        json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    )


def summarize_cross_validation(
    selection: SelectionResult, y: np.ndarray, settings: TrainSettings
) -> CrossValidationSummary:
    """Return the `cv` section of the metrics. `y` holds the labels of the training rows."""
    scores = _score_probabilities(y, selection.out_of_fold_probabilities, selection.classifier)
    return CrossValidationSummary(
        auc=selection.best_trial.auc,
        auc_sd=float(np.std(selection.best_trial.fold_aucs, ddof=1)),
        sensitivity=scores["sensitivity"],
        specificity=scores["specificity"],
        balanced_accuracy=scores["balanced_accuracy"],
        folds=settings.folds,
        repeats=settings.repeats,
        images=len(y),
        positives=count_positives(y),
        images_searched=selection.searched_row_count,
    )


def summarize_trial(
    trial: Trial, selection: SelectionResult, target: Target, sensitivity: float
) -> MeanFoldScores:
    """Score a trial's pooled folds, with the calibration and the decision rule that a winner would get."""
    scores = np.concatenate(trial.fold_scores)
    y = np.concatenate(selection.fold_labels)[: len(scores)]
    sources = np.concatenate(selection.fold_sources)[: len(scores)]
    classifier = calibrate_classifier(Chain(()), scores, y, target, sensitivity, sources=sources)
    pooled_scores = _score_probabilities(y, classifier.calibration(scores), classifier)
    return MeanFoldScores(
        auc=trial.auc,
        average_precision=pooled_scores["average_precision"],
        accuracy=pooled_scores["accuracy"],
        balanced_accuracy=pooled_scores["balanced_accuracy"],
        sensitivity=pooled_scores["sensitivity"],
        specificity=pooled_scores["specificity"],
        f1=pooled_scores["f1"],
        auc_sd=float(np.std(trial.fold_aucs, ddof=1)) if len(trial.fold_aucs) > 1 else np.nan,
    )


def _score_probabilities(
    y: np.ndarray, probabilities: np.ndarray, classifier: Classifier
) -> dict[str, float]:
    ranking_scores = probabilities if classifier.threshold is None else probabilities[:, 1]
    return compute_point_scores(y, ranking_scores, classifier.predict_labels(probabilities))


def build_leaderboard(
    selection: SelectionResult, target: Target, sensitivity: float
) -> list[LeaderboardEntry]:
    """Return each model's best complete candidate: the selected one, and then by descending AUC."""
    best_trials = {selection.best_trial.candidate.model_name: selection.best_trial}
    successes = [trial for trial in selection.trials if isinstance(trial, Trial)]
    for trial in sorted(successes, key=lambda trial: trial.rank_key, reverse=True):
        if len(trial.fold_aucs) == len(selection.fold_labels):
            best_trials.setdefault(trial.candidate.model_name, trial)
    return [
        {
            **summarize_candidate(trial.candidate),
            **summarize_trial(trial, selection, target, sensitivity),
        }
        for trial in best_trials.values()
    ]


def list_failed_candidates(trials: Sequence[Trial | FailedTrial]) -> list[FailedCandidate]:
    """Return each failed candidate with its error."""
    failures = [trial for trial in trials if isinstance(trial, FailedTrial)]
    return [{**summarize_candidate(trial.candidate), "error": trial.error} for trial in failures]


def build_search_table(selection: SelectionResult, target: Target, sensitivity: float) -> pd.DataFrame:
    """Return the content of search.csv: one row for each candidate."""
    records = []
    for trial in selection.trials:
        record: dict[str, object] = {
            "model": trial.candidate.model_name,
            "subset": trial.candidate.subset_name,
            "parameters": json.dumps(convert_to_json(trial.candidate.parameters)),
            "error": trial.error if isinstance(trial, FailedTrial) else None,
        }
        if isinstance(trial, Trial):
            record.update(summarize_trial(trial, selection, target, sensitivity))
            record["folds"] = len(trial.fold_aucs)
            record.update({f"auc_fold_{fold}": auc for fold, auc in enumerate(trial.fold_aucs, 1)})
        records.append(record)
    return pd.DataFrame(records)


def build_sampling_notes(row_count: int, settings: TrainSettings) -> list[str]:
    """Describe each row limit that applies to a training set of `row_count` images."""
    notes = []
    if row_count > settings.search_rows:
        notes.append(
            f"Candidates are compared on a sample of about {settings.search_rows} of {row_count} "
            "training images (train.search_rows). The selected model is calibrated and fitted on all of them."
        )
    subsampled_models = [
        name for name, spec in MODEL_SPECS.items() if name in settings.models and spec.is_subsampled
    ]
    if row_count > settings.kernel_rows and subsampled_models:
        notes.append(
            f"{', '.join(subsampled_models)} fit a subsample of at most {settings.kernel_rows} images "
            "(train.kernel_rows)."
        )
    if STACK.name in settings.models:
        grid_values = load_grid(STACK.name, settings).get("landmarks", [DEFAULT_LANDMARK_COUNT])
        landmark_count = min((value for value in grid_values if isinstance(value, int)), default=row_count)
        if row_count > EXACT_ROWS_PER_LANDMARK * landmark_count:
            notes.append(
                f"The stack is fitted on every image, with a Nystroem kernel approximation on "
                f"{landmark_count} of them."
            )
    return notes


def describe_grid_edges(candidate: Candidate, settings: TrainSettings) -> tuple[list[str], list[str]]:
    """Return notes and warnings about parameters at the edge of their grid. Two values give only a note."""
    notes: list[str] = []
    warnings: list[str] = []
    for parameter, values in find_grid_edges(candidate, settings).items():
        value = candidate.parameters[parameter]
        (warnings if len(values) > 2 else notes).append(
            f"The selected {parameter}={value:g} is at the edge of its grid ({values[0]:g} to "
            f"{values[-1]:g}), so a {'lower' if value == values[0] else 'higher'} value may be better. "
            f"Extend train.grids.{candidate.model_name}.{parameter} to try one."
        )
    return notes, warnings
