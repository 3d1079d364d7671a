"""Test predictions, and the one function that assembles metrics.json."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jobs.io.json_types import convert_to_json_types
from jobs.learning.data.cohort import build_group_warnings, count_cohort
from jobs.learning.data.split_plan import SplitPlan
from jobs.learning.evaluation.characteristics import Characteristics, read_characteristics
from jobs.learning.evaluation.confounding import (
    build_area_warnings,
    build_confounding_warnings,
    compare_with_baselines,
    score_confounders,
)
from jobs.learning.evaluation.dataset_shift import build_shift_warnings, summarize_preprocessing
from jobs.learning.evaluation.generalization import build_generalization_warnings, estimate_generalization
from jobs.learning.evaluation.importance import add_test_aucs, compute_permutation_importance
from jobs.learning.evaluation.operating_points import score_operating_points
from jobs.learning.evaluation.predictions import Predictions, select_fields
from jobs.learning.evaluation.reliability import build_calibration_warnings, score_calibration
from jobs.learning.evaluation.subgroups import build_subgroup_warnings, score_subgroups
from jobs.learning.metrics import compute_auc
from jobs.learning.model import Classifier, Model, build_prediction_columns
from jobs.learning.search_report import SearchReport
from jobs.schema.results.metrics import (
    NOTICE,
    ClassScores,
    FailedCandidate,
    FamilyImportance,
    HeldOutScores,
    Metrics,
    PartitionSummary,
    Provenance,
)
from jobs.schema.targets import Target
from jobs.settings.training import TrainSettings

SMALL_CLASS_SIZE = 20


@dataclass(frozen=True)
class Evaluation:
    """The result of testing a model.

    Attributes
    ----------
    metrics : Metrics
        The content of metrics.json.
    model : Model
        The tested model. After training, its summary includes `generalization`.
    settings : TrainSettings
        The settings of the test.
    predictions : Predictions
        The predictions for the plan's test rows.
    rows : DataFrame
        The same rows of the plan, with their `diagnosis`.
    prediction_table : DataFrame
        The same rows, with the columns of predictions.csv.
    """

    metrics: Metrics
    model: Model
    settings: TrainSettings
    predictions: Predictions
    rows: pd.DataFrame
    prediction_table: pd.DataFrame


def evaluate_classifiers(
    plan: SplitPlan,
    x: np.ndarray,
    classifiers: Sequence[Classifier],
    model: Model,
    settings: TrainSettings,
    provenance: Provenance,
    search: SearchReport | None = None,
) -> Evaluation:
    """Score the test rows of a plan, and build the metrics.

    Parameters
    ----------
    plan : SplitPlan
        The rows and their outer splits.
    x : float32 ndarray of shape (len(plan.rows), len(model.input_columns))
        Unscaled input matrix.
    classifiers : sequence of Classifier
        One for each outer split, fitted without that split's test rows.
    model : Model
        The saved model, whose training summary the metrics repeat.
    settings : TrainSettings
        Supplies the seed, the number of bootstrap resamples and the requested subgroups.
    provenance : Provenance
        The `repeat` section.
    search : SearchReport, optional
        Given by training.

    Returns
    -------
    Evaluation
    """
    summary = model.training_summary
    target = plan.target
    test_rows = plan.test_rows
    predictions, lesion_predictions, prediction_table = _predict_test_rows(plan, x, classifiers)
    characteristics = read_characteristics(plan, settings.subgroups)
    rows = plan.rows.assign(diagnosis=characteristics.diagnoses).iloc[test_rows]
    test_scores = _score_test_set(rows, predictions, lesion_predictions, target, settings)
    test_levels = {name: levels.iloc[test_rows] for name, levels in characteristics.levels.items()}
    family_scores = search.family_scores if search else {}
    generalization = summary.get("generalization", {})
    notes: list[str] = []
    if search:
        generalization, notes = estimate_generalization(
            plan, predictions, classifiers, model, settings, search
        )

    metrics = Metrics(
        notice=NOTICE,
        task=target.name,
        protocol=plan.protocol,
        model=summary["model"],
        cv=summary["cv"],
        test=test_scores,
        generalization=generalization,
        calibration=score_calibration(predictions),
        operating_points=score_operating_points(plan, predictions, classifiers, model, settings),
        baselines=compare_with_baselines(plan, predictions, family_scores, settings),
        subgroups=score_subgroups(predictions, test_levels, settings),
        data={
            **count_cohort(plan.rows),
            "left_out": dict(plan.dropped_counts),
            "overlap": plan.dropped_counts["overlap"],
        },
        partitions=_summarize_partitions(plan, characteristics),
        confounding={
            **score_confounders(plan, predictions, settings),
            "resampling": {"training": summary["images"], "test": summarize_preprocessing(rows)},
        },
        families=_score_families(plan, x, predictions, classifiers, model, family_scores, settings),
        top_features=add_test_aucs(summary["top_features"], x, plan.y, test_rows, model.input_columns),
        leaderboard=summary["leaderboard"],
        notes=[*search.notes, *notes] if search else [],
        warnings=[],
        repeat=provenance,
    )
    metrics["warnings"] = _build_warnings(metrics, plan, search)
    if search:
        model = replace(
            model, training_summary=summary | {"generalization": convert_to_json_types(generalization)}
        )
        metrics["failed_candidates"] = search.failed_candidates
        if len(search.outer_winners) > 1:
            metrics["outer_winners"] = search.outer_winners
    return Evaluation(metrics, model, settings, predictions, rows, prediction_table)


def _predict_test_rows(
    plan: SplitPlan, x: np.ndarray, classifiers: Sequence[Classifier]
) -> tuple[Predictions, Predictions, pd.DataFrame]:
    """Return the predictions by image and by lesion, and the content of predictions.csv."""
    target = plan.target
    pairs = list(zip(classifiers, plan.outer_splits, strict=True))
    split_probabilities = [
        classifier.predict_probabilities(x, split.test_rows) for classifier, split in pairs
    ]
    # A lesion has the mean probabilities of its images, and is represented by one with the highest label.
    lesions = plan.rows["lesion"].iloc[plan.test_rows]
    lesion_means = (
        pd.DataFrame(np.concatenate(split_probabilities), lesions.index).groupby(lesions).transform("mean")
    )
    representatives = plan.rows["label"].iloc[plan.test_rows].groupby(lesions).idxmax().to_numpy()

    image_parts = []
    lesion_parts = []
    frames = []
    for (classifier, split), probabilities in zip(pairs, split_probabilities, strict=True):
        image_parts.append(Predictions.from_probabilities(plan, split.test_rows, probabilities, classifier))
        lesion_rows = np.intersect1d(split.test_rows, representatives)
        means = lesion_means.loc[lesion_rows].to_numpy()
        lesion_parts.append(Predictions.from_probabilities(plan, lesion_rows, means, classifier))
        rows = plan.rows.iloc[split.test_rows]
        frame = rows[["id", "label"]].assign(**build_prediction_columns(target, classifier, probabilities))
        if target.has_positive_class:
            frame["threshold"] = classifier.threshold
        else:
            frame["label"] = np.array(target.class_names, object)[plan.y[split.test_rows]]
        frames.append(frame.join(rows[["group", "source"]]))
    return Predictions.concatenate(image_parts), Predictions.concatenate(lesion_parts), pd.concat(frames)


def _score_test_set(
    rows: pd.DataFrame,
    predictions: Predictions,
    lesion_predictions: Predictions,
    target: Target,
    settings: TrainSettings,
) -> HeldOutScores:
    names = target.class_names
    confusion_matrix = {
        name: _count_classes(predictions.y_pred[predictions.y == label], target)
        for label, name in enumerate(names)
    }
    scores: HeldOutScores = {
        **count_cohort(rows),
        **predictions.compute_scores(settings),
        "confusion_matrix": confusion_matrix,
    }
    if len(lesion_predictions.y) < len(rows):
        scores["per_lesion"] = lesion_predictions.compute_scores(settings)
    if not target.has_positive_class:
        scores["classes"] = {}
        for label, name in enumerate(names):
            class_scores = predictions.select_class(label).compute_scores(settings)
            image_count = int(np.count_nonzero(predictions.y == label))
            scores["classes"][name] = select_fields({"images": image_count, **class_scores}, ClassScores)
    return scores


def _count_classes(y: np.ndarray, target: Target) -> dict[str, int]:
    return dict(zip(target.class_names, np.bincount(y, minlength=target.class_count).tolist(), strict=True))


def _summarize_partitions(plan: SplitPlan, characteristics: Characteristics) -> dict[str, PartitionSummary]:
    partitions = {"training": plan.final_train_rows, "test": plan.test_rows}
    if len(plan.outer_splits) > 1:
        partitions = {"all": plan.test_rows}
    return {
        name: {
            **count_cohort(plan.rows.iloc[rows]),
            "class_sizes": _count_classes(plan.y[rows], plan.target),
            "characteristics": {
                column: levels.iloc[rows].value_counts(sort=False).to_dict()
                for column, levels in characteristics.levels.items()
            },
        }
        for name, rows in partitions.items()
        if len(rows)
    }


def _score_families(
    plan: SplitPlan,
    x: np.ndarray,
    predictions: Predictions,
    classifiers: Sequence[Classifier],
    model: Model,
    family_scores: Mapping[str, np.ndarray],
    settings: TrainSettings,
) -> dict[str, FamilyImportance]:
    auc_drops = compute_permutation_importance(
        classifiers, plan.outer_splits, x, predictions, model.input_columns, settings.seed
    )
    families = {family: FamilyImportance(auc_lost_when_shuffled=drop) for family, drop in auc_drops.items()}
    for family, scores in family_scores.items():
        families[family]["auc_alone"] = compute_auc(plan.y[plan.test_rows], scores)
    return families


def _build_warnings(metrics: Metrics, plan: SplitPlan, search: SearchReport | None) -> list[str]:
    """List the reasons to doubt the scores, those that matter most first."""
    test = metrics["test"]
    resampling = metrics["confounding"]["resampling"]
    event = plan.target.class_names[1] if plan.target.has_positive_class else "classified correctly"
    return [
        *_build_score_warnings(test, metrics["model"]["target_sensitivity"]),
        *(build_generalization_warnings(metrics["generalization"], test) if search else []),
        *build_calibration_warnings(metrics["calibration"], event),
        *build_confounding_warnings(metrics["confounding"], test["auc"]),
        *build_area_warnings(metrics["baselines"]["area"], test["auc"]),
        *build_shift_warnings(resampling["training"], resampling["test"]),
        *build_subgroup_warnings(metrics["subgroups"]),
        *plan.warnings,
        *(warning for cohort in plan.cohorts for warning in cohort.warnings),
        *build_group_warnings(metrics["data"]),
        *([*search.warnings, *_build_failure_warnings(search.failed_candidates)] if search else []),
    ]


def _build_score_warnings(scores: HeldOutScores, target_sensitivity: float | None) -> list[str]:
    warnings = []
    class_sizes = {name: sum(row.values()) for name, row in scores["confusion_matrix"].items()}
    small_classes = [
        f"{size} test images are {name}" for name, size in class_sizes.items() if 0 < size < SMALL_CLASS_SIZE
    ]
    if small_classes:
        warnings.append(f"Only {', and '.join(small_classes)}, so even the intervals are imprecise.")
    if absent_classes := [name for name, size in class_sizes.items() if not size]:
        warnings.append(
            f"No test image is {' or '.join(absent_classes)}. The scores average the other classes."
        )
    if scores["auc_ci"][0] <= 0.5:
        warnings.append(
            "The confidence interval of the AUC reaches 0.5: this test does not show that the model "
            "is better than chance."
        )
    if target_sensitivity and scores["sensitivity_ci"][1] < target_sensitivity:
        warnings.append(
            f"The threshold was set for {target_sensitivity:.0%} sensitivity, "
            f"but gives {scores['sensitivity']:.0%} here."
        )
    return warnings


def _build_failure_warnings(failures: Sequence[FailedCandidate]) -> list[str]:
    parameters_by_error = defaultdict(list)
    for failure in failures:
        parameters_by_error[failure["name"], failure["error"]].append(failure["parameters"])
    return [
        f"{len(parameters)} of the {model_name} candidates failed, such as {parameters[0]}: {error}"
        for (model_name, error), parameters in parameters_by_error.items()
    ]
