"""Estimates of how a newly trained model will score beyond its one test set."""

import logging
from collections.abc import Sequence

import numpy as np

from jobs.errors import UserError
from jobs.learning.data.split_plan import SplitPlan
from jobs.learning.evaluation.predictions import Predictions, select_fields
from jobs.learning.metrics import (
    WeightedScores,
    average_scores,
    compare_aucs,
    compute_weighted_scores,
    estimate_intervals,
)
from jobs.learning.model import Classifier, Model
from jobs.learning.search_report import SearchReport
from jobs.learning.splits import Split, assign_folds, make_cv_splits, make_source_splits, sample_groups
from jobs.schema.results.metrics import (
    BriefScores,
    EvaluationProtocol,
    Generalization,
    LeftOutSourceScores,
    PerturbedScores,
    Scores,
)
from jobs.settings.training import TrainSettings

log = logging.getLogger("dermascale.train")

MAX_REFITTED_ROWS = 1000
"""Up to this size, the cross-validated estimate uses new folds, since selection overfits the search's."""
MIN_SCORE_DROP = 0.05
_NEW_FOLDS_STREAM = 2**31


def estimate_generalization(
    plan: SplitPlan,
    test: Predictions,
    classifiers: Sequence[Classifier],
    model: Model,
    settings: TrainSettings,
    search: SearchReport,
) -> tuple[Generalization, list[str]]:
    """Score the model on sources that were left out or else on perturbed images, and by cross-validation.

    Parameters
    ----------
    plan : SplitPlan
        The rows and their outer splits.
    test : Predictions
        The predictions for `plan.test_rows`.
    classifiers : sequence of Classifier
        One for each outer split.
    model : Model
        The saved model.
    settings : TrainSettings
    search : SearchReport
        Refits the selected candidate, and supplies the workers.

    Returns
    -------
    generalization : Generalization
    notes : list of str
        Why an estimate is missing.
    """
    generalization = Generalization()
    notes = []
    source_splits = list(make_source_splits(plan.labels, plan.final_train_rows).values())
    if source_splits:
        parts = _predict_splits(plan, source_splits, model.classifier, search)
        names = [plan.rows["source"][split.test_rows[0]] for split in source_splits]
        generalization["leave_one_source_out"] = score_sources(dict(zip(names, parts, strict=True)), settings)
    elif settings.perturbed_images:
        try:
            generalization["perturbed"] = _score_perturbed_images(
                plan, test, classifiers, model, settings, search
            )
        except UserError as error:
            notes.append(f"There is no score under simulated changes of acquisition. {error}")
    if len(plan.outer_splits) == 1:
        predictions = _cross_validate(plan, test, model.classifier, settings, search)
        generalization["cross_validated"] = predictions.compute_brief_scores(settings)
    return generalization, notes


def _predict_splits(
    plan: SplitPlan, splits: Sequence[Split], classifier: Classifier, search: SearchReport
) -> list[Predictions]:
    return [
        Predictions.from_probabilities(plan, split.test_rows, probabilities, classifier)
        for split, probabilities in zip(splits, search.predict_splits(splits), strict=True)
    ]


def score_sources(sources: dict[str, Predictions], settings: TrainSettings) -> LeftOutSourceScores:
    """Score each source, and average each score over the sources in which it is defined."""
    pooled = Predictions.concatenate(list(sources.values()))
    boundaries = np.cumsum([len(part.y) for part in sources.values()])[:-1]

    def compute_means(weights: np.ndarray) -> WeightedScores:
        pairs = zip(sources.values(), np.hsplit(weights, boundaries), strict=True)
        return average_scores(
            [
                compute_weighted_scores(part.y, part.probabilities, part.y_pred, part_weights)
                for part, part_weights in pairs
            ]
        )

    means = estimate_intervals(compute_means, pooled.groups, settings.bootstraps, settings.seed)
    scores = {name: part.compute_brief_scores(settings) for name, part in sources.items()}
    return select_fields({**pooled.count_images(), **means, "sources": scores}, LeftOutSourceScores)


def _cross_validate(
    plan: SplitPlan, test: Predictions, classifier: Classifier, settings: TrainSettings, search: SearchReport
) -> Predictions:
    """Predict each row without fitting on it. A test set that the user chose is not mixed in."""
    includes_test = plan.protocol == EvaluationProtocol.HOLDOUT
    rows = np.arange(len(plan.y)) if includes_test else plan.final_train_rows
    if len(rows) <= MAX_REFITTED_ROWS:
        seed = (settings.seed, _NEW_FOLDS_STREAM)
        folds = make_cv_splits(assign_folds(plan.y[rows], plan.groups[rows], settings.folds, seed))
        splits = [Split(rows[fold.train_rows], rows[fold.test_rows]) for fold in folds]
        return Predictions.concatenate(_predict_splits(plan, splits, classifier, search))
    training = Predictions.from_probabilities(
        plan, plan.final_train_rows, search.out_of_fold_probabilities, classifier
    )
    return Predictions.concatenate([training, test]) if includes_test else training


def _score_perturbed_images(
    plan: SplitPlan,
    test: Predictions,
    classifiers: Sequence[Classifier],
    model: Model,
    settings: TrainSettings,
    search: SearchReport,
) -> PerturbedScores:
    # Imports the feature kernels, which other runs do not need.
    from jobs.learning.evaluation.perturbed_features import compute_perturbed_features

    sample = sample_groups(test.y, np.arange(len(test.y)), settings.perturbed_images, settings.seed)
    image_ids = plan.rows["id"].to_numpy()[plan.test_rows]
    table = plan.cohorts[-1].table
    log.info("Scoring %d test images under simulated changes of acquisition", len(sample))
    features = compute_perturbed_features(
        table.store, image_ids[sample].tolist(), table.settings, settings.seed, search.pool
    )
    measured = sample[[image_id in features for image_id in image_ids[sample]]]
    if not len(measured):
        raise UserError(f"No features could be computed for any of the {len(sample)} perturbed images.")
    parts = []
    for classifier, split in zip(classifiers, plan.outer_splits, strict=True):
        rows = plan.test_rows[measured][np.isin(plan.test_rows[measured], split.test_rows)]
        if len(rows):
            values = np.stack([features[image_id] for image_id in plan.rows["id"][rows]])
            probabilities = classifier.predict_probabilities(
                model.build_inputs(values, plan.metadata.iloc[rows])
            )
            parts.append(Predictions.from_probabilities(plan, rows, probabilities, classifier))
    perturbed = Predictions.concatenate(parts)
    original = test.select_rows(measured)
    auc_change = compare_aucs(
        original.y,
        perturbed.probabilities,
        original.probabilities,
        original.groups,
        settings.bootstraps,
        settings.seed,
    )
    return {
        **perturbed.compute_brief_scores(settings),
        "original": original.compute_brief_scores(settings),
        "auc_change": auc_change,
        "changed_fraction": float(np.mean(perturbed.y_pred != original.y_pred)),
        "failed": len(sample) - len(measured),
    }


def build_generalization_warnings(generalization: Generalization, test: Scores) -> list[str]:
    """Warn about each estimate that is clearly below the score that it is compared with."""
    warnings = []
    is_binary = "confusion" in test
    sources = generalization.get("leave_one_source_out")
    if sources and (drops := _describe_drops(sources, test, is_binary)):
        warnings.append(f"Expect lower scores at another centre: on a source left out of training, {drops}.")
    perturbed = generalization.get("perturbed")
    if perturbed:
        is_auc_lower = perturbed["auc_change"]["difference_ci"][1] < 0
        if drops := _describe_drops(perturbed, perturbed["original"], is_binary, is_auc_lower):
            warnings.append(
                f"Expect lower scores at another centre: under simulated changes of acquisition, {drops}."
            )
    estimate = generalization.get("cross_validated")
    if estimate and test["auc"] - estimate["auc"] >= MIN_SCORE_DROP:
        warnings.append(
            f"The test set may be easy by chance: its AUC is {test['auc']:.2f}, but cross-validation on "
            f"{estimate['images']} images gives {estimate['auc']:.2f}."
        )
    return warnings


def _describe_drops(
    scores: BriefScores, reference: BriefScores | Scores, is_binary: bool, is_auc_lower: bool = False
) -> str:
    """List the scores that are substantially below the reference, and whose interval excludes it."""
    comparisons = [("AUC", scores["auc"], scores["auc_ci"], reference["auc"])]
    if is_binary:
        comparisons += [
            ("sensitivity", scores["sensitivity"], scores["sensitivity_ci"], reference["sensitivity"]),
            ("specificity", scores["specificity"], scores["specificity_ci"], reference["specificity"]),
        ]
    else:
        interval = scores["balanced_accuracy_ci"]
        comparisons += [
            ("balanced accuracy", scores["balanced_accuracy"], interval, reference["balanced_accuracy"])
        ]
    return " and ".join(
        f"{title} falls from {expected:.2f} to {value:.2f}"
        for title, value, (_, upper), expected in comparisons
        if expected - value >= MIN_SCORE_DROP and (upper < expected or (title == "AUC" and is_auc_lower))
    )
