"""The `demo` command."""

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.report.demo_text import format_demo_result
from jobs.schema.results.demo import DemoResult


def demo(
    *,
    out: Location = "demo",
    count: int = 150,
    config: Config = "quick",
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> DemoResult:
    """Generate labeled synthetic lesions, extract their features and train on them, offline.

    Parameters
    ----------
    out : str or path-like
        Local directory for the lesions, the store and the model.
    count : int
        Number of lesions to generate.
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
        The results of `extract` and `train`, under those keys.

    Raises
    ------
    UserError
        If `out` holds other images, another store, or files that may not be overwritten.
    """
    from jobs.workflows.demo import run_demo

    return run_demo(
        out=out,
        count=count,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )


command = build_command(
    demo,
    format_demo_result,
    [
        click.Option(
            ["--out"], metavar="DIR", help="Directory for the lesions, store and model. Default: demo."
        ),
        click.Option(["--count"], type=int, metavar="N", help="Number of lesions to generate. Default: 150."),
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
