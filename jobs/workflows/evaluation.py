"""The body of `jobs.evaluate`: test a saved model on the labeled images of a store."""

from collections.abc import Sequence
from dataclasses import replace

from jobs.execution.lazy_pool import LazyWorkerPool
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.learning.compatibility import load_model_settings, read_compatible_table
from jobs.learning.covariates import build_covariate_warnings
from jobs.learning.data.cohort import select_labeled_rows
from jobs.learning.data.split_plan import plan_evaluation
from jobs.learning.evaluation.characteristics import check_subgroup_columns
from jobs.learning.evaluation.scoring import evaluate_classifiers
from jobs.learning.model_file import find_model_file, load_model
from jobs.schema.results.metrics import MetricsResult
from jobs.settings.loading import parse_overrides
from jobs.workflows.output import OutputDirectory
from jobs.workflows.provenance import build_provenance


def run_evaluation(
    *,
    model: Location,
    store: Location,
    out: Location,
    where: str | None = None,
    subgroups: str | Sequence[str] | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> MetricsResult:
    """Run `jobs.evaluate.evaluate`, which documents the parameters."""
    output = OutputDirectory(out, "evaluate", overwrite=overwrite, inputs=[find_model_file(model), config])
    saved_model = load_model(model)
    settings = load_model_settings(
        saved_model,
        config,
        parse_overrides(overrides, {"train.subgroups": subgroups}),
        applicable_train_settings=("bootstraps", "seed", "subgroups"),
    )
    table = read_compatible_table(saved_model, store, None, config, overrides)
    with LazyWorkerPool(table.settings, cluster, workers) as pool:
        plan = plan_evaluation(select_labeled_rows(table, where, pool), saved_model, pool)
    check_subgroup_columns(plan, settings.train.subgroups)
    x = plan.read_matrix(saved_model.covariates)
    plan = replace(
        plan, warnings=[*plan.warnings, *build_covariate_warnings(saved_model.covariates, plan.metadata)]
    )

    output.create()
    options = {
        "model": model,
        "store": store,
        "out": out,
        "where": where,
        "subgroups": subgroups,
        "config": config,
    }
    provenance = build_provenance("evaluate", options, overrides, saved_model)
    evaluation = evaluate_classifiers(
        plan, x, [saved_model.classifier], saved_model, settings.train, provenance
    )
    return output.publish(evaluation, plan.cohorts)
