"""The `audit` command."""

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Cluster, Config, Location, Overrides
from jobs.report.audit_text import format_audit_result
from jobs.schema.results.audit import AuditResult


def audit(
    *,
    store: Location,
    out: Location,
    test_store: Location | None = None,
    split: Location | None = None,
    config: Config = None,
    overrides: Overrides = (),
    workers: int | None = None,
    cluster: Cluster = None,
    overwrite: bool = False,
) -> AuditResult:
    """Check a store for duplicates, leakage, doubtful images, label errors and shortcuts.

    The store needs neither features nor labels. A section that cannot be computed gives the reason.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    out : str or path-like
        Local directory for `audit.html` and the CSV files.
    test_store : str or path-like, optional
        Another store, to check for images that are related to those of `store`.
    split : str or path-like, optional
        Table that assigns images to train or test, to check for related images on both sides.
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
        The content of `audit.json`: the findings as sentences, and each section's counts.

    Raises
    ------
    UserError
        If a store or the split cannot be read, or a file in `out` may not be overwritten.
    """
    from jobs.workflows.audit import run_audit

    return run_audit(
        store=store,
        out=out,
        test_store=test_store,
        split=split,
        config=config,
        overrides=overrides,
        workers=workers,
        cluster=cluster,
        overwrite=overwrite,
    )


command = build_command(
    audit,
    format_audit_result,
    [
        options.STORE,
        options.make_out_option("DIR", "Directory for the page and the CSV files."),
        click.Option(["--test-store"], metavar="STORE", help="Check for overlap with this store."),
        click.Option(["--split"], metavar="FILE", help="Check for overlap across this train and test split."),
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
        *options.CLUSTER_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
