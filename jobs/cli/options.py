"""Arguments and options that mean the same in every command.

Each parameter name is a keyword of the command functions.
"""

from collections.abc import Sequence

import click


def make_flag(name: str, help_text: str) -> click.Option:
    """Return a boolean option."""
    return click.Option([name], is_flag=True, help=help_text)


def make_out_option(metavar: str, help_text: str) -> click.Option:
    """Return a required `--out` option."""
    return click.Option(["--out"], metavar=metavar, required=True, help=help_text)


def _make_repeatable_option(declarations: Sequence[str], metavar: str, help_text: str) -> click.Option:
    return click.Option(declarations, multiple=True, metavar=metavar, help=f"{help_text} Repeatable.")


SOURCE_HELP = "A SOURCE is a directory, a file, a glob, a zip file, a URL such as s3://, or an isic: query."

# Never required here, because `--cluster SOURCE` can supply the only source.
SOURCES = click.Argument(["sources"], nargs=-1, metavar="[SOURCE]...")
STORE = click.Option(["--store"], metavar="STORE", required=True, help="Path or fsspec URL of the store.")
MODEL = click.Option(["--model"], metavar="DIR", required=True, help="Output directory of the train command.")
MASKS = _make_repeatable_option(["--masks"], "PATH", "Directory or zip file of masks.")
FAMILIES = click.Option(["--families"], metavar="A,B", help="Use only these feature families.")
WHERE = click.Option(
    ["--where"], metavar="FILTER", help="Select matching rows, as in \"not flagged and sex == 'female'\"."
)
SUBGROUPS = click.Option(["--subgroups"], metavar="A,B", help="Also report the scores by these columns.")
STRICT = make_flag("--strict", "Exit with status 1 if any image fails.")
OVERWRITE = make_flag("--overwrite", "Replace files that are not this command's unmodified output.")
JSON = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object.")

SETTINGS_OPTIONS = (
    click.Option(["--config"], metavar="FILE|PRESET", help="TOML file or preset with settings."),
    _make_repeatable_option(["--set", "overrides"], "KEY=VALUE", "Override one setting."),
)
CLUSTER_OPTIONS = (
    click.Option(
        ["--workers"],
        type=click.IntRange(min=1),
        metavar="N",
        help="Maximum number of worker processes. Default: one per core.",
    ),
    click.Option(
        ["--cluster"],
        is_flag=False,
        flag_value=True,
        type=click.UNPROCESSED,
        metavar="[PRESET|FILE|ADDRESS]",
        help="Run on this Dask cluster. Without a value: the configured cluster, or else a local one "
        "with a dashboard.",
    ),
)
INGEST_OPTIONS = (
    SOURCES,
    STORE,
    MASKS,
    _make_repeatable_option(["--labels"], "FILE", "Label table."),
    _make_repeatable_option(["--forget"], "LOCATION", "Stop reading a source or table saved in the store."),
    make_flag("--prune", "Remove the images that are no longer in any source."),
    make_flag("--accept-replaced", "Give replaced images their previous labels and masks."),
    make_flag("--dry-run", "Print the pending work and the job script, and change nothing."),
    click.Option(["--performance-report"], metavar="FILE", help="Save Dask's performance report as HTML."),
    STRICT,
    OVERWRITE,
    *SETTINGS_OPTIONS,
    *CLUSTER_OPTIONS,
)
