"""Reading the test predictions of an output directory of `train` or `evaluate`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.archive.labels.parsing import read_rows
from jobs.errors import UserError
from jobs.io.spreadsheet import escape_formula
from jobs.io.types import Location
from jobs.schema.targets import TARGETS

_REMEDY = "Name a local directory that train or evaluate wrote."


@dataclass(frozen=True)
class RunPredictions:
    """One run's test predictions.

    Attributes
    ----------
    directory : Path
    task, model : str
    rows : DataFrame
        Indexed by image ID, with `group`, and the class names `label` and `prediction`.
    probabilities : DataFrame
        With the same index, and one column per class name.
    """

    directory: Path
    task: str
    model: str
    rows: pd.DataFrame
    probabilities: pd.DataFrame


def read_run_predictions(location: Location) -> RunPredictions:
    """Read metrics.json and predictions.csv, and raise `UserError` if either is missing or invalid."""
    if "://" in os.fspath(location):
        raise UserError(f"Cannot compare {location}: it is a URL. {_REMEDY}")
    directory = Path(location).expanduser().absolute()
    for filename in ("metrics.json", "predictions.csv"):
        if not os.path.isfile(directory / filename):
            raise UserError(f"{location} has no {filename}. {_REMEDY}")
    try:
        metrics = json.loads((directory / "metrics.json").read_bytes())
        task = str(metrics["task"])
        model = str(metrics["model"]["name"])
        class_names = TARGETS[task].class_names if task in TARGETS else metrics["model"]["classes"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read {directory / 'metrics.json'}: {error!r}. {_REMEDY}") from error

    path = directory / "predictions.csv"
    header, *records = read_rows(path) or [[]]
    try:
        table = pd.DataFrame(records, columns=header)
        if task in TARGETS:
            names_by_cell = dict(zip("01", class_names, strict=True))
            positive = _parse_probabilities(table["probability"])
            columns = [1 - positive, positive]
        else:
            names_by_cell = {str(escape_formula(name)): name for name in class_names}
            columns = [_parse_probabilities(table[f"probability_{name}"]) for name in class_names]
        rows = table.set_index("id")[["group", "label", "prediction"]]
        for name in ("label", "prediction"):
            if unknown_cells := set(rows[name]) - names_by_cell.keys():
                raise ValueError(f"the column {name} has the unexpected value {unknown_cells.pop()!r}")
            rows = rows.assign(**{name: rows[name].map(names_by_cell)})
        if rows.index.has_duplicates:
            raise ValueError(f"the id {rows.index[rows.index.duplicated()][0]!r} occurs more than once")
    except KeyError as error:
        raise UserError(f"{path} lacks a column: {error.args[0]}. {_REMEDY}") from error
    except ValueError as error:
        raise UserError(f"Cannot read {path}: {error}. {_REMEDY}") from error
    probabilities = pd.DataFrame(np.column_stack(columns), rows.index, list(class_names))
    return RunPredictions(directory, task, model, rows, probabilities)


def _parse_probabilities(cells: pd.Series) -> np.ndarray:
    # A spreadsheet may have saved the file with decimal commas.
    values = np.array([str(cell).replace(",", ".") for cell in cells], float)
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError(f"the column {cells.name} has a value that is not between 0 and 1")
    return values
