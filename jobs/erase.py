"""The `erase` command."""

from collections.abc import Sequence

import click

from jobs.cli import options
from jobs.cli.runner import build_command, run_command
from jobs.io.types import Location, Locations, to_string_list
from jobs.report.erasure_text import format_erasure_result
from jobs.schema.results.erasure import ErasureResult


def erase(
    ids: str | Sequence[str] = (),
    *,
    store: Location,
    where: str | None = None,
    models: Locations = (),
    dry_run: bool = False,
) -> ErasureResult:
    """Permanently remove images from a store, and keep later runs from ingesting them again.

    Parameters
    ----------
    ids : str or sequence of str, optional
        IDs of the images to erase.
    store : str or path-like
        Path or fsspec URL of the store.
    where : str, optional
        Filter expression that selects the images to erase.
    models : str, path-like or sequence of them, optional
        Model or evaluation directories to check, in addition to those that the store has recorded.
    dry_run : bool
        Report what would be erased and change nothing.

    Returns
    -------
    dict
        The erased IDs, related images that were kept, and the saved models that hold traces.

    Raises
    ------
    UserError
        If the selection is invalid, or another run is writing to the store.
    """
    from jobs.workflows.erasure import run_erasure

    image_ids = [ids] if isinstance(ids, str) else ids
    return run_erasure(image_ids, store=store, where=where, models=to_string_list(models), dry_run=dry_run)


command = build_command(
    erase,
    format_erasure_result,
    [
        click.Argument(["ids"], nargs=-1, metavar="[ID]..."),
        options.STORE,
        options.WHERE,
        click.Option(
            ["--model", "models"],
            multiple=True,
            metavar="DIR",
            help="Also check this model or evaluation directory for traces. Repeatable.",
        ),
        options.make_flag("--dry-run", "Print what would be erased, and change nothing."),
    ],
)

if __name__ == "__main__":
    run_command(command)
