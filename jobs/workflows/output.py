"""The `--out` directory of `jobs.train` and `jobs.evaluate`."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from jobs.errors import UserError
from jobs.io.json_types import convert_to_json_types
from jobs.io.output_directory import make_output_directory
from jobs.io.overwrite import OutputGuard
from jobs.io.spreadsheet import escape_formulas
from jobs.io.types import Location
from jobs.learning.data.cohort import Cohort
from jobs.learning.evaluation.scoring import Evaluation
from jobs.learning.model_file import MODEL_FILENAME, save_model
from jobs.report.figures import FIGURE_NAMES, draw_figures
from jobs.report.html import render_methods, render_report
from jobs.schema.results.metrics import NOTICE, MetricsResult
from jobs.store.errors import StoreError
from jobs.store.model_records import record_model

log = logging.getLogger("dermascale.train")

_EVALUATION_FILENAMES = [
    "report.html",
    "methods.md",
    *(f"figures/{name}.svg" for name in FIGURE_NAMES),
    "predictions.csv",
    "metrics.json",
]
_FILENAMES_BY_COMMAND = {
    "evaluate": _EVALUATION_FILENAMES,
    "train": ["search.csv", "split.csv", MODEL_FILENAME, *_EVALUATION_FILENAMES],
}


@dataclass(frozen=True)
class TrainingArtifacts:
    """What training writes in addition to the files of an evaluation."""

    search_table: pd.DataFrame
    split_table: pd.DataFrame


class OutputDirectory:
    """Checks, creates and fills `--out`. The constructor refuses a file that must not be replaced."""

    def __init__(
        self,
        out: Location,
        command: Literal["train", "evaluate"],
        *,
        overwrite: bool,
        inputs: Sequence[Location | None],
    ) -> None:
        self._guard = OutputGuard(command, overwrite=overwrite, inputs=inputs)
        for filename in _FILENAMES_BY_COMMAND[command]:
            self._guard.check(os.path.join(out, filename))
        self._command = command
        self._path = Path(out).expanduser()
        self.cache_directory = self._path / f".dermascale-{command}"

    def create(self) -> None:
        """Create the directory, and fail now if it is not writable."""
        make_output_directory(self._path)
        try:
            self.cache_directory.mkdir(exist_ok=True)
            os.utime(self.cache_directory)
        except OSError as error:
            raise UserError(
                f"Cannot write in {self._path}: {error.strerror}. Choose another --out."
            ) from error

    def publish(
        self, evaluation: Evaluation, cohorts: Sequence[Cohort], artifacts: TrainingArtifacts | None = None
    ) -> MetricsResult:
        """Write every file under a temporary name, and rename them once all are complete.

        Parameters
        ----------
        evaluation : Evaluation
            Metrics, test predictions and the model.
        cohorts : sequence of Cohort
            The rows that were used. The last cohort holds the test images.
        artifacts : TrainingArtifacts, optional
            Required for the command `train`.

        Returns
        -------
        MetricsResult
            The content of metrics.json, with `out`.
        """
        metrics = convert_to_json_types(evaluation.metrics)
        search_table = artifacts.search_table if artifacts else None
        figures = draw_figures(metrics, evaluation.predictions, evaluation.model.target)
        documents = {
            "metrics.json": (json.dumps(metrics, indent=1) + "\n").encode(),
            "report.html": render_report(
                metrics, evaluation, figures, search_table, cohorts[-1].table
            ).encode(),
            "methods.md": render_methods(metrics, evaluation, search_table).encode(),
            **{f"figures/{name}.svg": svg for name, svg in figures.items()},
        }
        tables = {"predictions.csv": evaluation.prediction_table.sort_values("id").assign(notice=NOTICE)}
        with ExitStack() as stack:
            temporary_paths = {
                filename: stack.enter_context(self._guard.write(self._path / filename))
                for filename in _FILENAMES_BY_COMMAND[self._command]
            }
            for filename, content in documents.items():
                temporary_paths[filename].write_bytes(content)
            if artifacts:
                save_model(evaluation.model, temporary_paths[MODEL_FILENAME])
                tables |= {"search.csv": artifacts.search_table, "split.csv": artifacts.split_table}
            for filename, table in tables.items():
                escape_formulas(table).to_csv(temporary_paths[filename], index=False)
            (self.cache_directory / "published").touch()
        for cohort in cohorts:
            self._record_in_store(cohort)
        return {**metrics, "out": str(self._path.absolute())}

    def _record_in_store(self, cohort: Cohort) -> None:
        # A group is named after its earliest image, which may be unlabeled or filtered out.
        image_ids = sorted({*cohort.rows["id"], *cohort.rows["group"]})
        try:
            record_model(cohort.store_url, self._path, image_ids, command=self._command)
        except StoreError:
            log.warning(
                "Cannot write to %s, so jobs.erase will not list %s unless it is given with --model.",
                cohort.store_url,
                self._path,
            )
