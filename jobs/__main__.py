"""The `dermascale` command, which is also `python -m jobs`."""

from importlib import import_module

import click

import jobs
from jobs.cli.runner import CONTEXT_SETTINGS, run_command

COMMAND_NAMES = (
    "demo",
    "ingest",
    "extract",
    "status",
    "audit",
    "export",
    "train",
    "evaluate",
    "compare",
    "predict",
    "recalibrate",
    "segment",
    "explain",
    "erase",
)


class LazyGroup(click.Group):
    """Imports only the module of the requested command."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"jobs.{cmd_name}").command if cmd_name in COMMAND_NAMES else None


@click.group(cls=LazyGroup, context_settings=CONTEXT_SETTINGS)
@click.version_option(jobs.__version__, prog_name="dermascale", message="%(prog)s %(version)s")
def command() -> None:
    """Extract features from dermoscopy images and train classifiers on them.

    Dermascale is a research tool. Its output is not a diagnosis.
    """


def main() -> None:
    """Run the console script."""
    run_command(command)


if __name__ == "__main__":
    main()
