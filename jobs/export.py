"""The `export` command."""

from collections.abc import Sequence

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Config, Location, Overrides
from jobs.report.output_text import format_export_result
from jobs.schema.results.outputs import ExportResult


def export(
    *,
    store: Location,
    out: Location,
    families: str | Sequence[str] | None = None,
    where: str | None = None,
    config: Config = None,
    overrides: Overrides = (),
    overwrite: bool = False,
) -> ExportResult:
    """Write a store's labels, metadata and features as one table.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    out : str or path-like
        Local path that ends in `.csv`, `.parquet` or `.zarr`.
    families : str or sequence of str, optional
        Feature families to use. The default is the `families` setting.
    where : str, optional
        Filter expression that selects rows.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.
    overwrite : bool
        Replace files that are not this command's unmodified output.

    Returns
    -------
    dict
        The numbers of rows and features written, and of images left out.

    Raises
    ------
    UserError
        If no image has current features, or `out` may not be overwritten.
    """
    from jobs.workflows.export import run_export

    return run_export(
        store=store,
        out=out,
        families=families,
        where=where,
        config=config,
        overrides=overrides,
        overwrite=overwrite,
    )


command = build_command(
    export,
    format_export_result,
    [
        options.STORE,
        options.make_out_option("PATH", "The .csv, .parquet or .zarr to write."),
        options.FAMILIES,
        options.WHERE,
        options.OVERWRITE,
        *options.SETTINGS_OPTIONS,
    ],
)

if __name__ == "__main__":
    run_command(command)
