"""The `predict` command."""

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Locations, Overrides
from jobs.report.prediction_text import format_prediction_result
from jobs.schema.results.prediction import PredictionResult


def predict(
    sources: Locations = (),
    *,
    model: Location,
    out: Location,
    store: Location | None = None,
    masks: Locations | None = None,
    labels: Locations | None = None,
    where: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    strict: bool = False,
    overwrite: bool = False,
) -> PredictionResult:
    """Score new images, or a store, with a saved model. The output is not a diagnosis.

    Parameters
    ----------
    sources : str, path-like or sequence of them
        Directories, files, globs, zip files, URLs or `isic:` queries.
    model : str or path-like
        Output directory of `train`.
    out : str or path-like
        Local CSV file that gets one row per image.
    store : str or path-like, optional
        Store to score, instead of `sources`.
    masks : str, path-like or sequence of them, optional
        Directories or zip files of masks, in addition to those in the sources.
    labels : str, path-like or sequence of them, optional
        Tables with the model's covariates, in addition to those in the sources.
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
    strict : bool
        Raise `UserError` if any image fails.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        Counts, the decision threshold, the out-of-distribution check, failures and warnings.

    Raises
    ------
    UserError
        If no image can be scored, or `out` may not be overwritten.
    """
    from jobs.workflows.prediction import run_prediction

    return run_prediction(
        sources=sources,
        model=model,
        out=out,
        store=store,
        masks=masks,
        labels=labels,
        where=where,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        strict=strict,
        overwrite=overwrite,
    )


command = build_command(
    predict,
    format_prediction_result,
    [
        options.SOURCES,
        options.MODEL,
        options.make_out_option("FILE", "CSV file for the scores."),
        click.Option(["--store"], metavar="STORE", help="Score this store instead of sources."),
        options.MASKS,
        click.Option(["--labels"], multiple=True, metavar="FILE", help="Table of covariates. Repeatable."),
        options.WHERE,
        options.STRICT,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
