"""The `train` command."""

from collections.abc import Sequence
from typing import Any

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.report.training_text import format_metrics
from jobs.schema.results.metrics import MetricsResult


def train(
    *,
    store: Location,
    out: Location,
    test_store: Location | None = None,
    split: Location | None = None,
    families: str | Sequence[str] | None = None,
    models: Any = None,
    covariates: str | Sequence[str] | None = None,
    subgroups: str | Sequence[str] | None = None,
    where: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> MetricsResult:
    """Select a classifier by grid search, test it on held-out images, and save it with a report.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    out : str or path-like
        Local directory for the model, the metrics and the report.
    test_store : str or path-like, optional
        Store to test on, instead of a held-out part of `store`.
    split : str or path-like, optional
        Table with the columns `id` and `split` that defines the test set.
    families : str or sequence of str, optional
        Feature families to use. The default is the `families` setting.
    models : str, estimator, sequence of those, or mapping of str to estimator, optional
        Classifiers to search: names of built-in models, or scikit-learn classifiers. The default is the
        `train.models` setting.
    covariates : str or sequence of str, optional
        Metadata columns to use as inputs beside the image features.
    subgroups : str or sequence of str, optional
        Further columns by which to break down the test scores.
    where : str, optional
        Filter expression that selects rows.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    workers : int, optional
        Maximum number of worker processes. The default is one per core.
    cluster : bool, str or path-like, optional
        Cluster preset, file or scheduler address. True selects the configured cluster or a local one.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        The content of `metrics.json`, and the output directory as `out`.

    Raises
    ------
    UserError
        If there are too few labeled images, or a file in `out` may not be overwritten.
    """
    from jobs.workflows.training import TrainingOptions, run_training

    training_options = TrainingOptions(
        store=store,
        out=out,
        test_store=test_store,
        split=split,
        families=families,
        models=models,
        covariates=covariates,
        subgroups=subgroups,
        where=where,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )
    return run_training(training_options)


command = build_command(
    train,
    format_metrics,
    [
        options.STORE,
        options.make_out_option("DIR", "Directory for the model, the metrics and the report."),
        click.Option(
            ["--test-store"], metavar="STORE", help="Test on this store instead of a held-out part."
        ),
        click.Option(
            ["--split"], metavar="FILE", help="Your own split: a table with the columns id and split."
        ),
        options.FAMILIES,
        click.Option(["--models"], metavar="A,B", help="Search only these classifiers."),
        click.Option(["--covariates"], metavar="A,B", help="Add these metadata columns as inputs."),
        options.SUBGROUPS,
        options.WHERE,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
