"""An `--out` directory that receives a fixed set of files."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import pandas as pd

from jobs.io.output_directory import make_output_directory
from jobs.io.overwrite import OutputGuard
from jobs.io.spreadsheet import escape_formulas
from jobs.io.types import Location


class ReportDirectory:
    """Checks and fills `--out`. The constructor refuses a file that must not be replaced."""

    def __init__(
        self,
        out: Location,
        command: str,
        filenames: Sequence[str],
        *,
        overwrite: bool,
        inputs: Sequence[Location | None],
    ) -> None:
        self._out = out
        self._guard = OutputGuard(command, overwrite=overwrite, inputs=inputs)
        for filename in filenames:
            self._guard.check(os.path.join(out, filename))

    def create(self) -> str:
        """Create the directory, and return its absolute path."""
        return str(make_output_directory(self._out))

    def publish(self, contents: Mapping[str, bytes | pd.DataFrame | Mapping[str, object]]) -> None:
        """Write bytes as they are, frames as CSV and mappings as JSON. Rename them once all are complete."""
        with ExitStack() as stack:
            for filename, content in contents.items():
                path = stack.enter_context(self._guard.write(os.path.join(self._out, filename)))
                if isinstance(content, bytes):
                    path.write_bytes(content)
                elif isinstance(content, pd.DataFrame):
                    escape_formulas(content).to_csv(path, index=False, float_format="%.6g")
                else:
                    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
