"""The body of `jobs.recalibrate`."""

import json
import logging
import os
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.errors import UserError
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.io.overwrite import OutputGuard
from jobs.io.spreadsheet import escape_formulas
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.learning.compatibility import load_model_settings, read_compatible_table
from jobs.learning.covariates import build_covariate_warnings
from jobs.learning.data.cohort import Cohort, select_labeled_rows
from jobs.learning.data.split_plan import SplitPlan, find_class_shortage, plan_evaluation
from jobs.learning.inference.recalibration import (
    FOLD_COUNT,
    IMAGE_COUNT_KEY,
    cross_validate_recalibration,
    recalibrate_classifier,
    summarize_predictions,
)
from jobs.learning.metrics import compute_auc
from jobs.learning.model import Classifier, Model
from jobs.learning.model_file import MODEL_FILENAME, find_model_file, load_model, save_model
from jobs.schema.results.metrics import NOTICE
from jobs.schema.results.prediction import RecalibrationResult
from jobs.store.errors import StoreError
from jobs.store.model_records import read_model_records, record_model
from jobs.table.grouping import merge_keys
from jobs.workflows.training_store import find_training_store

log = logging.getLogger("dermascale.train")

_FILENAMES = (MODEL_FILENAME, "predictions.csv", "recalibration.json")
_RECOMMENDED_POSITIVE_COUNT = 20
_MIN_USEFUL_AUC = 0.7


def run_recalibration(
    *,
    model: Location,
    store: Location,
    out: Location,
    where: str | None,
    config: Config,
    overrides: Overrides,
    workers: int | None,
    cluster: Cluster,
    overwrite: bool,
) -> RecalibrationResult:
    """Run `jobs.recalibrate.recalibrate`, which documents the parameters."""
    guard = OutputGuard("recalibrate", overwrite=overwrite, inputs=[find_model_file(model), config])
    for filename in _FILENAMES:
        guard.check(os.path.join(out, filename))
    directory = Path(out).expanduser().absolute()
    saved_model = load_model(model)
    train_settings = load_model_settings(
        saved_model, config, overrides, applicable_train_settings=("sensitivity", "seed")
    ).train
    sensitivity = saved_model.training_summary["model"]["target_sensitivity"]
    if sensitivity is not None and "sensitivity" in train_settings.model_fields_set:
        sensitivity = train_settings.sensitivity
    table = read_compatible_table(saved_model, store, None, config, overrides)
    with LazyWorkerPool(table.settings, cluster, workers) as pool:
        plan = plan_evaluation(select_labeled_rows(table, where, pool), saved_model, pool)
    (cohort,) = plan.cohorts
    if problem := find_class_shortage(plan.y, plan.groups, plan.target, FOLD_COUNT):
        raise UserError(f"{cohort.store_url} {problem}. Recalibration needs {FOLD_COUNT}: label more images.")

    previous = saved_model.classifier
    scores = previous.compute_scores(plan.read_matrix(saved_model.covariates))
    classifier = recalibrate_classifier(previous, scores, plan.y, sensitivity)
    probabilities, labels = cross_validate_recalibration(
        previous, scores, plan.y, plan.groups, sensitivity, train_settings.seed
    )
    previous_probabilities = previous.calibration(scores)
    class_counts = np.bincount(plan.y, minlength=plan.target.class_count)
    result = RecalibrationResult(
        notice=NOTICE,
        task=plan.target.name,
        images=len(plan.y),
        classes=dict(zip(plan.target.class_names, class_counts.tolist(), strict=True)),
        left_out=dict(plan.dropped_counts),
        target_sensitivity=sensitivity,
        before=summarize_predictions(
            plan.y,
            previous_probabilities,
            previous.predict_labels(previous_probabilities),
            previous.threshold,
        ),
        after=summarize_predictions(plan.y, probabilities, labels, classifier.threshold),
        warnings=_build_warnings(plan, saved_model, scores),
        out=str(directory),
    )
    predictions = _build_prediction_table(plan, probabilities, labels)
    with ExitStack() as stack:
        model_path, table_path, result_path = (
            stack.enter_context(guard.write(directory / filename)) for filename in _FILENAMES
        )
        save_model(_build_model(saved_model, classifier, cohort, sensitivity), model_path)
        escape_formulas(predictions).to_csv(table_path, index=False)
        result_path.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    _record_in_stores(model, cohort, directory)
    return result


def _build_model(model: Model, classifier: Classifier, cohort: Cohort, sensitivity: float | None) -> Model:
    summary = deepcopy(model.training_summary)
    summary["model"]["threshold"] = classifier.threshold
    summary["model"]["target_sensitivity"] = sensitivity
    if sensitivity is not None and "train_settings" in summary:
        summary["train_settings"]["sensitivity"] = sensitivity
    return replace(
        model,
        classifier=classifier,
        training_summary=summary,
        # The threshold is fitted to the local images, so `evaluate` must leave them out.
        training_keys=merge_keys(model.training_keys, cohort.grouping.export_keys(cohort.table_indices)),
        extras=model.extras | {IMAGE_COUNT_KEY: np.array([len(cohort.rows)])},
    )


def _build_prediction_table(plan: SplitPlan, probabilities: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    if plan.target.has_positive_class:
        columns = {"label": plan.y, "probability": probabilities[:, 1], "prediction": labels}
    else:
        names = np.array(plan.target.class_names, object)
        predicted_probabilities = probabilities[np.arange(len(labels)), labels]
        columns = {
            "label": names[plan.y],
            "probability": predicted_probabilities,
            "prediction": names[labels],
        }
    return plan.rows[["id"]].assign(**columns, notice=NOTICE)


def _build_warnings(plan: SplitPlan, model: Model, scores: np.ndarray) -> list[str]:
    warnings = [*plan.cohorts[0].warnings, *plan.warnings]
    warnings += build_covariate_warnings(model.covariates, plan.metadata)
    if not plan.target.has_positive_class:
        if absent_names := [
            name for label, name in enumerate(plan.target.class_names) if label not in plan.y
        ]:
            warnings.append(
                f"The local images lack {', '.join(absent_names)}, whose probabilities will be low."
            )
        return warnings
    if plan.y.sum() < _RECOMMENDED_POSITIVE_COUNT:
        warnings.append(
            f"The threshold rests on {plan.y.sum()} positive images, so the sensitivity on new images is "
            f"uncertain. Use {_RECOMMENDED_POSITIVE_COUNT} or more."
        )
    if (auc := compute_auc(plan.y, scores)) < _MIN_USEFUL_AUC:
        warnings.append(
            f"The model's AUC on these images is {auc:.2f}, and recalibration cannot change it. "
            "Train again with local images among the training images."
        )
    return warnings


def _record_in_stores(model: Location, cohort: Cohort, directory: Path) -> None:
    """Let `erase` name the new model, which holds traces of the local and of the training images."""
    source_directory = str(find_model_file(model).parent.resolve())
    try:
        ids = {*cohort.rows["id"], *cohort.rows["group"]}
        for store in filter(None, [find_training_store(model), cohort.store_url]):
            is_local_store = store == cohort.store_url
            records = [record for record in read_model_records(store) if record.directory == source_directory]
            inherited_ids = {image_id for record in records for image_id in record.image_ids}
            if is_local_store or inherited_ids:
                image_ids = inherited_ids | ids if is_local_store else inherited_ids
                record_model(store, directory, image_ids, command="recalibrate")
    except StoreError as error:
        log.warning("jobs.erase will not list %s, because it cannot be recorded: %s", directory, error)
