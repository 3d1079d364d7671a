"""How well lesion area, image size and source predict the label without the model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from jobs.learning.covariates import COVARIATE_FAMILY
from jobs.learning.data.cohort import count_positives
from jobs.learning.data.split_plan import SplitPlan
from jobs.learning.evaluation.predictions import Predictions, select_scored_columns
from jobs.learning.metrics import bootstrap_auc, compare_aucs, compute_auc
from jobs.learning.splits import assign_folds, make_cv_splits
from jobs.schema.results.metrics import (
    AucEstimate,
    Baseline,
    ConfounderScores,
    ConfoundingScores,
    SourceScore,
    WithinSourceScores,
)
from jobs.settings.training import TrainSettings

CONFOUNDER_AUC_THRESHOLD = 0.65
"""A source or an image size that alone reaches this AUC, significantly above chance, gets a warning."""
WITHIN_SOURCE_DROP_THRESHOLD = 0.05
"""If the model's AUC drops by this much within sources, any AUC significantly above chance gets one."""
AREA_GAIN_THRESHOLD = 0.75
"""Lesion area gets a warning if it alone gives this fraction of the model's gain over chance."""
_MIN_SIGNIFICANT_LOWER_BOUND = 0.52
_FOLD_COUNT = 5
_MAX_LISTED_SOURCES = 50


def score_confounders(
    plan: SplitPlan, predictions: Predictions, settings: TrainSettings
) -> ConfoundingScores:
    """Compute each confounder's AUC on the test rows and on all rows, and the model's AUC within sources.

    Parameters
    ----------
    plan : SplitPlan
        Supplies the rows, labels and groups.
    predictions : Predictions
        The model's predictions for `plan.test_rows`.
    settings : TrainSettings
        Supplies the seed and the number of bootstrap resamples.

    Returns
    -------
    ConfoundingScores
    """
    rows = plan.rows
    y = plan.y
    fold_indices = assign_folds(y, plan.groups, _FOLD_COUNT, settings.seed)
    # Sources are numbered by size, so that the tree pools the rare ones.
    source_indices = rows["source"].value_counts().index.get_indexer(rows["source"])

    def estimate_auc(scores: np.ndarray, indices: np.ndarray) -> AucEstimate:
        return bootstrap_auc(
            y[indices], scores[indices], plan.groups[indices], settings.bootstraps, settings.seed
        )

    def score_confounder(scores: np.ndarray) -> ConfounderScores:
        return {**estimate_auc(scores, plan.test_rows), "all_rows": estimate_auc(scores, np.arange(len(y)))}

    return ConfoundingScores(
        area=score_confounder(_orient_area(plan)),
        image_size=score_confounder(
            _predict_out_of_fold(rows[["width", "height"]].to_numpy(), plan, fold_indices)
        ),
        source=score_confounder(_predict_out_of_fold(source_indices[:, None], plan, fold_indices)),
        within_source=_score_within_sources(rows["source"].iloc[plan.test_rows], predictions),
    )


def compare_with_baselines(
    plan: SplitPlan,
    predictions: Predictions,
    family_scores: Mapping[str, np.ndarray],
    settings: TrainSettings,
) -> dict[str, Baseline]:
    """Test the model's AUC against that of lesion area alone and, in training, that of covariates alone."""
    baselines = {"area": _orient_area(plan)[plan.test_rows]}
    if COVARIATE_FAMILY in family_scores:
        baselines[COVARIATE_FAMILY] = family_scores[COVARIATE_FAMILY]
    resampling = (predictions.groups, settings.bootstraps, settings.seed)
    return {
        name: {
            **bootstrap_auc(predictions.y, scores, *resampling),
            **compare_aucs(predictions.y, predictions.probabilities, scores, *resampling),
        }
        for name, scores in baselines.items()
    }


def _orient_area(plan: SplitPlan) -> np.ndarray:
    """Return lesion area as a score for each class, negated for a class whose lesions are small."""
    area = plan.rows["area"].to_numpy()
    signs = [
        -1 if compute_auc(plan.y == label, area) < 0.5 else 1 for label in range(plan.target.class_count)
    ]
    return select_scored_columns(np.outer(area, signs), plan.target)


def _predict_out_of_fold(x: np.ndarray, plan: SplitPlan, fold_indices: np.ndarray) -> np.ndarray:
    y = plan.y
    class_count = plan.target.class_count
    probabilities = np.full((len(y), class_count), 1 / class_count)
    tree = DecisionTreeClassifier(
        min_samples_leaf=max(3, len(y) // 200), class_weight="balanced", random_state=0
    )
    for split in make_cv_splits(fold_indices):
        if len(np.unique(y[split.train_rows])) > 1:
            tree.fit(x[split.train_rows], y[split.train_rows])
            scale = len(tree.classes_) / class_count
            probabilities[np.ix_(split.test_rows, tree.classes_)] = scale * tree.predict_proba(
                x[split.test_rows]
            )
    # Without rounding, the folds' rounding errors would give a constant input an AUC other than 0.5.
    return select_scored_columns(probabilities.round(6), plan.target)


def _score_within_sources(sources: pd.Series, predictions: Predictions) -> WithinSourceScores:
    """Compute the AUC over the pairs of images that have the same source and different classes."""
    rows_by_source = sources.groupby(sources).indices
    source_scores = []
    for source, rows in rows_by_source.items():
        part = predictions.select_rows(rows)
        auc = compute_auc(part.y, part.probabilities)
        source_scores.append(
            SourceScore(source=source, images=len(rows), positives=count_positives(part.y), auc=auc)
        )
    source_scores.sort(key=lambda source: -source["images"])

    problems = (
        [predictions] if predictions.is_binary else map(predictions.select_class, np.unique(predictions.y))
    )
    class_aucs = []
    for problem in problems:
        parts = [problem.select_rows(rows) for rows in rows_by_source.values()]
        pair_counts = np.array([part.y.sum() * (1 - part.y).sum() for part in parts])
        if pair_counts.any():
            aucs = [compute_auc(part.y, part.probabilities) for part in parts]
            class_aucs.append(np.nansum(pair_counts * aucs) / pair_counts.sum())
    return WithinSourceScores(
        auc=float(np.mean(class_aucs)) if class_aucs else np.nan,
        count=len(source_scores),
        sources=source_scores[:_MAX_LISTED_SOURCES],
    )


def build_confounding_warnings(scores: ConfoundingScores, model_auc: float) -> list[str]:
    """Warn about each confounder that could explain the model's test AUC."""
    within_source_auc = scores["within_source"]["auc"]
    if np.isnan(within_source_auc):
        comparison = (
            "No source has both classes among the test images, so source and label cannot be separated."
        )
    else:
        comparison = (
            f"Within sources the model's AUC is {within_source_auc:.2f}, against {model_auc:.2f} overall."
        )
    drops_within_sources = model_auc - within_source_auc >= WITHIN_SOURCE_DROP_THRESHOLD
    auc_threshold = 0.5 if drops_within_sources else CONFOUNDER_AUC_THRESHOLD

    warnings = []
    for name, confounder in (
        ("the source", scores["source"]),
        ("the original image size", scores["image_size"]),
    ):
        for scope, estimate in (("the test images", confounder), ("all images", confounder["all_rows"])):
            if estimate["auc"] >= auc_threshold and estimate["auc_ci"][0] > _MIN_SIGNIFICANT_LOWER_BOUND:
                warnings.append(
                    f"Confounding: {name} alone predicts the label with AUC {estimate['auc']:.2f} "
                    f"on {scope}, so the model may rely on recognising the camera or the centre. {comparison}"
                )
                break
    return warnings


def build_area_warnings(area: Baseline, model_auc: float) -> list[str]:
    """Warn if lesion area explains most of the model's AUC, or the model is not shown to be better."""
    comparison = f"AUC {area['auc']:.2f}, against the model's {model_auc:.2f} (p = {area['p_value']:#.2g})"
    if area["auc_ci"][0] > 0.5 and area["auc"] - 0.5 >= AREA_GAIN_THRESHOLD * (model_auc - 0.5):
        return [
            f"Confounding: lesion area alone predicts the label with {comparison}. Area in the frame "
            "depends on the zoom as much as on the lesion."
        ]
    if area["difference_ci"][0] <= 0:
        return [f"This test does not show that the model beats lesion area alone, which has {comparison}."]
    return []
