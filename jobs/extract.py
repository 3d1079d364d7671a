"""The `extract` command."""

from collections.abc import Sequence

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Locations, Overrides, to_string_list
from jobs.report.text import format_pipeline_result
from jobs.schema.results.pipeline import DryRunResult, PipelineResult


def extract(
    sources: Locations = (),
    *,
    store: Location,
    masks: Locations = (),
    labels: Locations = (),
    families: str | Sequence[str] | None = None,
    every: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    forget: Locations = (),
    prune: bool = False,
    accept_replaced: bool = False,
    repair: bool = False,
    strict: bool = False,
    dry_run: bool = False,
    performance_report: Location | None = None,
    overwrite: bool = False,
) -> PipelineResult | DryRunResult:
    """Ingest images, then compute the features that are missing or stale.

    Parameters
    ----------
    sources : str, path-like or sequence of them, optional
        Directories, files, globs, zip files, URLs or `isic:` queries. The store saves them for later runs.
    store : str or path-like
        Path or fsspec URL of the store.
    masks : str, path-like or sequence of them, optional
        Directories or zip files of masks, in addition to those in the sources.
    labels : str, path-like or sequence of them, optional
        Label tables, in addition to those in the sources.
    families : str or sequence of str, optional
        Compute only these feature families, and add them to the store's `families` setting.
    every : str, optional
        Repeat at this interval, such as `30m` or `6h`. The function then returns only by an exception.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    workers : int, optional
        Maximum number of worker processes. The default is one per core.
    cluster : bool, str or path-like, optional
        Cluster preset, file or scheduler address. True selects the configured cluster or a local one.
    forget : str, path-like or sequence of them, optional
        Saved sources or tables to stop reading.
    prune : bool
        Remove the images that are no longer in any source.
    accept_replaced : bool
        Give replaced images their previous labels and masks.
    repair : bool
        Verify every array, and rebuild the damaged ones.
    strict : bool
        Raise `UserError` if any image fails.
    dry_run : bool
        Report the pending work and change nothing.
    performance_report : str or path-like, optional
        HTML file for Dask's performance report.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        Counts for this run and for the store.

    Raises
    ------
    UserError
        If the run cannot start, or every image that it tries fails.
    """
    from jobs.pipeline.options import PipelineOptions
    from jobs.pipeline.runner import run_pipeline
    from jobs.pipeline.schedule import run_on_schedule

    pipeline_options = PipelineOptions(
        command="extract",
        store=store,
        sources=to_string_list(sources),
        masks=to_string_list(masks),
        labels=to_string_list(labels),
        forget=to_string_list(forget),
        families=families,
        repair=repair,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        prune=prune,
        accept_replaced=accept_replaced,
        strict=strict,
        dry_run=dry_run,
        performance_report=performance_report,
        overwrite=overwrite,
    )
    if every is None or dry_run:
        return run_pipeline(pipeline_options)
    return run_on_schedule(pipeline_options, every)


command = build_command(
    extract,
    format_pipeline_result,
    [
        *options.INGEST_OPTIONS,
        options.FAMILIES,
        click.Option(
            ["--every"], metavar="INTERVAL", help="Repeat at this interval, such as 30m or 6h, until stopped."
        ),
        options.make_flag("--repair", "Verify every array, and rebuild the damaged ones."),
    ],
)

if __name__ == "__main__":
    run_command(command)
