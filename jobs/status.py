"""The `status` command."""

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Config, Location, Overrides
from jobs.report.status_text import format_status_result
from jobs.schema.results.status import StatusResult


def status(
    *,
    store: Location,
    verify: bool = False,
    config: Config = None,
    overrides: Overrides = (),
) -> StatusResult:
    """Show a store's contents, stale features, failures and runs.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    verify : bool
        Also check the commit log and the checksums of every array.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.

    Returns
    -------
    dict
        Counts, settings, sources and runs of the store.

    Raises
    ------
    UserError
        If the store cannot be opened, or `verify` finds damage.
    """
    from jobs.workflows.status import run_status

    return run_status(store=store, verify=verify, config=config, overrides=overrides)


command = build_command(
    status,
    format_status_result,
    [
        options.STORE,
        options.make_flag("--verify", "Also check the commit log and the checksums of every array."),
        *options.SETTINGS_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
