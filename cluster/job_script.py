"""Job scripts in which paths stay literal text, and which record their own log and exit status."""

import copy
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import dask.config
from dask_jobqueue.core import Job
from distributed import Status

_VARIABLE_PATTERN = re.compile(r"(\$\w+|\$\{\w+\}|^~(?=/|$))")
_TLS_PATH_ATTRIBUTES = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")
_DIRECTIVE_ARGUMENTS = ("job_name", "queue", "account", "log_directory")


class RecordedJob(Job):
    """Mixin for a dask-jobqueue job class, which writes every value into its script unquoted.

    Parameters
    ----------
    status_directory : Path
        Shared directory in which the job leaves its standard error and its exit status.
    """

    def __init__(self, scheduler: str, name: str, *, status_directory: Path, **arguments: Any) -> None:
        def get_argument(name: str) -> Any:
            return arguments.get(name) or dask.config.get(f"jobqueue.{arguments['config_name']}.{name}", None)

        file_stem = re.sub(r"\W", "-", name)
        self.log_path = status_directory / f"{file_stem}.log"
        self.exit_status_path = status_directory / f"{file_stem}.exit"
        if security := arguments.get("security"):
            arguments["security"] = _quote_tls_paths(security)
        # A user's `python` may be a whole command, such as `apptainer exec image.sif python`.
        python = get_argument("python") or sys.executable
        arguments["python"] = shlex.quote(python) if Path(python).is_file() else python
        if local_directory := get_argument("local_directory"):
            arguments["local_directory"] = quote_except_variables(local_directory)
        if "bash" in get_argument("shebang"):
            arguments["job_script_prologue"] = [
                f"exec 2> >(tee {shlex.quote(str(self.log_path))} >&2)",
                f"exit_status_path={shlex.quote(str(self.exit_status_path))}",
                """trap 'echo $? > "$exit_status_path"' EXIT""",
                *arguments["job_script_prologue"],
            ]
        super().__init__(scheduler, name, **arguments)
        for value in filter(None, map(get_argument, _DIRECTIVE_ARGUMENTS)):
            self.job_header: str = self.job_header.replace(str(value), shlex.quote(str(value)))

    async def close(self) -> None:
        await super().close()
        # dask-jobqueue leaves the status at running, which fails an assertion when the cluster closes.
        self.status = Status.closed


def quote_except_variables(path: str) -> str:
    """Quote `path` for a shell. `$NAME`, `${NAME}` and a leading `~` are still expanded on the node."""
    parts = _VARIABLE_PATTERN.split(path)
    parts[::2] = [shlex.quote(literal) if literal else "" for literal in parts[::2]]
    parts[1::2] = ['"$HOME"' if variable == "~" else f'"{variable}"' for variable in parts[1::2]]
    return "".join(parts)


def _quote_tls_paths(security: Any) -> Any:
    quoted_security = copy.copy(security)
    for attribute in _TLS_PATH_ATTRIBUTES:
        if path := getattr(security, attribute):
            setattr(quoted_security, attribute, shlex.quote(path))
    return quoted_security
