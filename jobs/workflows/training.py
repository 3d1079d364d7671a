"""The body of `jobs.train`: plan the split, select a model, test it and write the outputs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from distributed.system import MEMORY_LIMIT

from cluster.client import count_local_workers
from features.image.settings import PreparationSettings
from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.learning.compatibility import check_recipes
from jobs.learning.covariates import Covariate, build_covariate_warnings
from jobs.learning.data.cohort import Cohort, select_labeled_rows
from jobs.learning.data.holdout import save_holdout_split
from jobs.learning.data.leakage import fit_covariates
from jobs.learning.data.split_plan import SplitPlan, plan_training
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.evaluation.characteristics import check_subgroup_columns
from jobs.learning.evaluation.dataset_shift import summarize_preprocessing
from jobs.learning.evaluation.importance import rank_features
from jobs.learning.evaluation.scoring import evaluate_classifiers
from jobs.learning.inference.novelty import fit_novelty
from jobs.learning.model import Model, TrainingSummary
from jobs.learning.model_file import TRUSTED_TYPES_VARIABLE, list_untrusted_types
from jobs.learning.search.grids import build_candidates, find_grid_edges, load_grid
from jobs.learning.search.selector import ModelSelector, SelectionResult
from jobs.learning.search.summary import (
    build_leaderboard,
    build_sampling_notes,
    build_search_table,
    convert_to_json,
    describe_grid_edges,
    list_failed_candidates,
    summarize_candidate,
    summarize_cross_validation,
)
from jobs.learning.search_report import SearchReport
from jobs.schema.results.metrics import MetricsResult
from jobs.settings.loading import parse_overrides
from jobs.settings.model import Settings
from jobs.table.feature_table import FeatureTable, read_table
from jobs.workflows.output import OutputDirectory, TrainingArtifacts
from jobs.workflows.provenance import build_provenance

log = logging.getLogger("dermascale.train")

_PROCESS_OVERHEAD_BYTES = 0.7e9
_CLIENT_MATRIX_COPIES = 2
_WORKER_MATRIX_COPIES = 5
"""The matrix, its scaled and its selected form, and the classifier's own copies."""
_RECORDED_OPTIONS = (
    "store",
    "out",
    "test_store",
    "split",
    "families",
    "models",
    "covariates",
    "subgroups",
    "where",
    "config",
)
"""The options that the command in the report repeats."""


@dataclass(frozen=True)
class TrainingOptions:
    """The arguments of `jobs.train.train`, under the same names."""

    store: Location
    out: Location
    test_store: Location | None = None
    split: Location | None = None
    families: str | Sequence[str] | None = None
    models: Any = None
    covariates: str | Sequence[str] | None = None
    subgroups: str | Sequence[str] | None = None
    where: str | None = None
    config: Config = None
    overrides: Overrides = ()
    workers: int | None = None
    cluster: Cluster = None
    overwrite: bool = False


@dataclass(frozen=True)
class _SearchResults:
    outer_selections: list[SelectionResult]
    final_selection: SelectionResult
    family_scores: dict[str, np.ndarray]


def run_training(options: TrainingOptions) -> MetricsResult:
    """Run `jobs.train.train`. The inputs are validated before anything is written."""
    output = OutputDirectory(
        options.out, "train", overwrite=options.overwrite, inputs=[options.split, options.config]
    )
    model_names, estimators = _name_estimators(options.models)
    recorded_options = {name: getattr(options, name) for name in _RECORDED_OPTIONS} | {"models": model_names}
    option_settings = {
        "train.models": model_names,
        "train.covariates": options.covariates,
        "train.subgroups": options.subgroups,
        "families": options.families,
        "train.estimators": estimators,
    }
    overrides = parse_overrides(options.overrides, option_settings)
    table = read_table(options.store, config=options.config, overrides=overrides)
    settings = table.settings.train
    workers = options.workers
    if not options.cluster and not workers:
        workers = limit_worker_count(len(table.rows) * len(table.columns) * np.float32().nbytes)

    with LazyWorkerPool(table.settings, options.cluster, workers) as pool:
        labeled = select_labeled_rows(table, options.where, pool)
        labeled_test = None
        if options.test_store is not None:
            labeled_test = _read_test_cohort(options.test_store, table, options.where, pool)
        plan = plan_training(labeled, labeled_test, options.split, settings, pool)
        check_subgroup_columns(plan, settings.subgroups)
        encodings, warnings = _fit_covariates(plan)
        columns = [*table.columns, *(column for covariate in encodings for column in covariate.columns)]
        candidates = build_candidates(columns, settings, table.recipes)
        x = plan.read_matrix(encodings)

        output.create()
        if plan.holdout_split is not None:
            warnings += save_holdout_split(plan.holdout_split)
        plan = replace(plan, warnings=[*plan.warnings, *warnings])
        notes = build_sampling_notes(len(plan.final_train_rows), settings)
        for note in notes:
            log.info("%s", note)
        # The number of fits, unlike that of images, is always enough for every worker.
        monitor = pool.get_pool(image_count=0).monitor
        selector = ModelSelector(monitor, x, plan.labels, plan.target, settings, output.cache_directory)
        results = _run_searches(selector, plan, candidates, columns)

        selection = results.final_selection
        model = _build_model(plan, selection, x, columns, encodings)
        grids = {name: load_grid(name, settings) for name in settings.model_names}
        train_section = convert_to_json(settings.model_dump() | {"grids": grids})
        provenance = build_provenance(
            "train", recorded_options, options.overrides, model, {"train": train_section}
        )
        edge_notes, edge_warnings = describe_grid_edges(selection.best_trial.candidate, settings)
        search_report = SearchReport(
            family_scores=results.family_scores,
            outer_winners=[
                summarize_candidate(outer.best_trial.candidate) for outer in results.outer_selections
            ],
            failed_candidates=list_failed_candidates(selection.trials),
            notes=[*notes, *edge_notes],
            warnings=[*edge_warnings, *_build_trust_warnings(selection)],
            out_of_fold_probabilities=selection.out_of_fold_probabilities,
            predict_splits=partial(selector.predict_splits, selection),
            pool=pool,
        )
        classifiers = [outer.classifier for outer in results.outer_selections]
        evaluation = evaluate_classifiers(plan, x, classifiers, model, settings, provenance, search_report)
    search_table = build_search_table(selection, plan.target, settings.sensitivity)
    artifacts = TrainingArtifacts(search_table, _build_split_table(plan, selection))
    return output.publish(evaluation, plan.cohorts, artifacts)


def _name_estimators(models: Any) -> tuple[str | list[str] | None, dict[str, Any]]:
    """Return the names in the argument `models`, and its estimator objects by the names of their classes."""
    if models is None or isinstance(models, str):
        return models, {}
    if isinstance(models, Mapping):
        return list(models), dict(models)
    names: list[str] = []
    estimators = {}
    for model in [models] if hasattr(models, "fit") else models:
        name = model
        if not isinstance(model, str):
            name = getattr(model, "__name__", type(model).__name__)
            name = f"{name}_{len(names) + 1}" if name in names else name
            estimators[name] = model
        names.append(name)
    return names, estimators


def _fit_covariates(plan: SplitPlan) -> tuple[tuple[Covariate, ...], list[str]]:
    """Return the encodings, which are learned on the training rows, and warnings about the values."""
    settings = plan.cohorts[0].table.settings
    if not settings.train.covariates:
        return (), []
    rows = plan.final_train_rows
    covariates = fit_covariates(
        settings.train.covariates, plan.metadata.iloc[rows], plan.labels.take(rows), settings.labels
    )
    return covariates, build_covariate_warnings(covariates, plan.metadata)


def _build_trust_warnings(selection: SelectionResult) -> list[str]:
    is_custom = selection.best_trial.candidate.estimator is not None
    type_names = list_untrusted_types(selection.classifier.scorer) if is_custom else []
    if not type_names:
        return []
    return [
        "The model holds types of your own estimator, which are not loaded by default. To use it, set "
        f"the environment variable {TRUSTED_TYPES_VARIABLE}={','.join(type_names)}"
    ]


def limit_worker_count(matrix_bytes: int, memory_bytes: int = MEMORY_LIMIT) -> int:
    """Return how many local workers can each fit a model in the memory that the client leaves free."""
    available_bytes = memory_bytes - _PROCESS_OVERHEAD_BYTES - _CLIENT_MATRIX_COPIES * matrix_bytes
    worker_bytes = _PROCESS_OVERHEAD_BYTES + _WORKER_MATRIX_COPIES * matrix_bytes
    return max(1, min(count_local_workers(), int(available_bytes // worker_bytes)))


def _read_test_cohort(
    test_store: Location, training_table: FeatureTable, where: str | None, pool: LazyWorkerPool
) -> Cohort:
    settings = training_table.settings
    overrides = {"families": settings.families, "task": settings.task, **_get_class_settings(settings)}
    table = read_table(test_store, overrides=overrides)
    check_recipes(
        training_table.recipes, table.recipes, table.store.url, "Extract both stores with the same settings."
    )
    return select_labeled_rows(table, where, pool)


def _get_class_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings by which another store must find its labels, if there are any."""
    return {"labels": {"classes": list(settings.labels.classes)}} if settings.labels.classes else {}


def _run_searches(
    selector: ModelSelector,
    plan: SplitPlan,
    candidates: Mapping[str, list[Candidate]],
    columns: Sequence[str],
) -> _SearchResults:
    split_count = len(plan.outer_splits)
    selections = []
    split_scores = []
    for split_number, split in enumerate(plan.outer_splits, 1):
        if split_count > 1:
            log.info("Outer fold %d of %d", split_number, split_count)
        log.info(
            "Searching on %d images, with %d held out for the test",
            len(split.train_rows),
            len(split.test_rows),
        )
        selections.append(selector.select_classifier(split.train_rows, candidates))
        split_scores.append(selector.score_families(split, columns, plan.cohorts[0].table.recipes))
    final_selection = selections[0]
    if split_count > 1:
        log.info("Searching on all %d images, for the saved model", len(plan.final_train_rows))
        final_selection = selector.select_classifier(plan.final_train_rows, candidates)
    family_scores = {
        family: np.concatenate([scores[family] for scores in split_scores]) for family in split_scores[0]
    }
    return _SearchResults(selections, final_selection, family_scores)


def _build_model(
    plan: SplitPlan,
    selection: SelectionResult,
    x: np.ndarray,
    columns: list[str],
    covariates: tuple[Covariate, ...],
) -> Model:
    cohort = plan.cohorts[0]
    table = cohort.table
    settings = table.settings
    rows = plan.final_train_rows
    candidate = selection.best_trial.candidate
    summary = TrainingSummary(
        model={
            **summarize_candidate(candidate),
            "threshold": selection.classifier.threshold,
            "target_sensitivity": settings.train.sensitivity if plan.target.has_positive_class else None,
            "families": list(settings.families),
            "columns": len(candidate.columns),
            "classes": list(plan.target.class_names),
            "covariates": [covariate.name for covariate in covariates],
            "grid_edges": list(find_grid_edges(candidate, settings.train)),
        },
        cv=summarize_cross_validation(selection, plan.y[rows], settings.train),
        images=summarize_preprocessing(plan.rows.iloc[rows]),
        top_features=rank_features(x, plan.y, rows, candidate.columns, columns, settings.train.ranking),
        leaderboard=build_leaderboard(selection, plan.target, settings.train.sensitivity),
        train_settings=convert_to_json(settings.train.model_dump()),
    )
    extraction_keys = {*PreparationSettings.model_fields, *settings.families, "families", "task"}
    return Model(
        classifier=selection.classifier,
        target=plan.target,
        columns=table.columns,
        extraction_settings=settings.model_dump(mode="json", include=extraction_keys)
        | _get_class_settings(settings),
        recipes=table.recipes,
        training_summary=summary,
        training_keys=cohort.grouping.export_keys(cohort.table_indices[rows]),
        covariates=covariates,
        extras=fit_novelty(x, rows, table.columns, plan.groups),
    )


def _build_split_table(plan: SplitPlan, selection: SelectionResult) -> pd.DataFrame:
    """Return the content of split.csv. Folds are numbered from 1."""
    table = plan.rows[["id", "group", "label"]].assign(split="test")
    if not plan.target.has_positive_class:
        table["label"] = np.array(plan.target.class_names)[plan.y]
    table.loc[plan.final_train_rows, "split"] = "train"
    table["fold"] = pd.Series(selection.fold_indices + 1, plan.final_train_rows, "Int64")
    if len(plan.outer_splits) > 1:
        test_sizes = [len(split.test_rows) for split in plan.outer_splits]
        table["outer_fold"] = pd.Series(np.repeat(np.arange(len(test_sizes)) + 1, test_sizes), plan.test_rows)
    return table
