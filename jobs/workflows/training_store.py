"""Finds the store that a model was trained on, if it is on this machine."""

import json
import shlex
from pathlib import Path

from jobs.io.output_directory import is_store
from jobs.io.types import Location
from jobs.learning.model_file import find_model_file


def find_training_store(model: Location) -> Path | None:
    """Return the local store that the metrics.json beside a model names. A URL is never followed."""
    try:
        metrics = json.loads(find_model_file(model).with_name("metrics.json").read_bytes())
        arguments = shlex.split(metrics["repeat"]["command"])
        path = Path(arguments[arguments.index("--store") + 1]).expanduser()
        return path if is_store(path) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
