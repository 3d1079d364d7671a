"""The `compare` command."""

from collections.abc import Sequence

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Config, Location, Overrides
from jobs.report.comparison_text import format_comparison
from jobs.schema.results.comparison import ComparisonResult


def compare(
    directories: Sequence[Location],
    *,
    out: Location | None = None,
    metric: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> ComparisonResult:
    """Test whether models differ, on the test images that they share.

    Parameters
    ----------
    directories : sequence of str or path-like
        Two or more output directories of `train` or `evaluate`.
    out : str or path-like, optional
        Local directory for a page with overlaid curves, the figures and the tables.
    metric : str, optional
        The primary metric. The default is `auc`, or `balanced_accuracy` for `task=diagnosis`.
    config : str or path-like, optional
        TOML file or preset with settings. `train.bootstraps` and `train.seed` apply.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        Each run's scores and each pair's differences. For two directories, `difference` (first minus
        second), `difference_ci` and `p_value` are those of the primary metric.

    Raises
    ------
    UserError
        If a directory cannot be read, or the runs differ in their task or labels, or share no test images.
    """
    from jobs.workflows.comparison import run_comparison

    return run_comparison(
        directories, out=out, metric=metric, config=config, overrides=overrides, overwrite=overwrite
    )


command = build_command(
    compare,
    format_comparison,
    [
        click.Argument(["directories"], nargs=-1, required=True, metavar="DIR DIR..."),
        click.Option(["--out"], metavar="DIR", help="Directory for the page, the curves and the tables."),
        click.Option(
            ["--metric"],
            metavar="NAME",
            help="The primary metric. Default: auc, or balanced_accuracy for task=diagnosis.",
        ),
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
