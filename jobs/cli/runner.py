"""Runs a command function from the command line: logging, signals, output and exit status."""

import inspect
import io
import json
import logging
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, cast

import click
from click.core import ParameterSource

from cluster.garbage_collection import defer_full_collections
from jobs.cli import options
from jobs.errors import UserError
from jobs.io.urls import redact_secrets

Result = TypeVar("Result", bound=Mapping[str, Any])

CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def build_command(
    function: Callable[..., Result],
    format_result: Callable[[Result], str],
    parameters: Sequence[click.Parameter],
    *,
    requires_sources: bool = False,
) -> click.Command:
    """Wrap a command function as a click command with a `--json` option.

    Parameters
    ----------
    function : callable
        Receives only the parameters that the user gave, so its own defaults apply. The first line of
        its docstring is the help text.
    format_result : callable
        Converts the result to text.
    parameters : sequence of click.Parameter
        Named like the keyword parameters of `function`.
    requires_sources : bool
        Whether a command line without a source is a usage error.
    """

    @click.pass_context
    def run_function(context: click.Context, /, as_json: bool, **values: Any) -> None:
        arguments = {
            name: value
            for name, value in values.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        if options.SOURCES in parameters:
            arguments = _move_source_from_cluster(arguments)
        if requires_sources and not arguments.get("sources"):
            raise click.UsageError("Missing argument 'SOURCE'.")
        _configure_process()
        try:
            result = function(**arguments)
        except UserError as error:
            message = redact_secrets(str(error))
            if as_json:
                print(json.dumps(error.result | {"error": message}))
            elif error.result:
                print(format_result(cast(Result, error.result)))
            print(f"error: {message}", file=sys.stderr)
            context.exit(1)
        except KeyboardInterrupt as interrupt:
            print("Stopped. Finished work is kept; run the same command to continue.", file=sys.stderr)
            context.exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))
        print(json.dumps(result) if as_json else format_result(result))

    summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
    return click.Command(
        function.__name__,
        callback=run_function,
        params=[*parameters, options.JSON],
        help=summary,
        short_help=summary,
        epilog=options.SOURCE_HELP if options.SOURCES in parameters else None,
        context_settings=CONTEXT_SETTINGS,
    )


def run_command(command: click.Command, arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `command` on `arguments`, or on those of the process, and exit with its status."""
    try:
        # Globs are expanded by the source scanner, on every run of a schedule.
        status = command.main(arguments, standalone_mode=False, windows_expand_args=False)
    except click.ClickException as error:
        # A usage error quotes the offending argument, which may be a URL with a password.
        buffer = io.StringIO()
        error.show(buffer)
        sys.stderr.write(redact_secrets(buffer.getvalue()))
        status = error.exit_code
    except click.Abort:
        status = 128 + signal.SIGINT
    sys.exit(status or 0)


def _move_source_from_cluster(arguments: dict[str, Any]) -> dict[str, Any]:
    # Imports the settings, which --help does not need.
    from jobs.cli.cluster_argument import is_source

    value = arguments.get("cluster")
    if isinstance(value, str) and is_source(value):
        return arguments | {"sources": (*arguments.get("sources", ()), value), "cluster": True}
    return arguments


def _configure_process() -> None:
    """Log progress to stderr, handle SIGTERM like Ctrl-C, and make full garbage collections rare."""
    defer_full_collections()
    handler = logging.StreamHandler()
    if not sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("dermascale")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    signal.signal(signal.SIGTERM, _raise_interrupt)


def _raise_interrupt(signal_number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt(signal_number)
