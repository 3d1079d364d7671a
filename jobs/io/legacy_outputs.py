"""Recognition of outputs without a recorded checksum, as version 0.1.0 wrote them."""

import csv
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jobs.io.checksums import list_files

ZARR_EXPORT_CREATOR = "dermascale export"
MASK_SOFTWARE = "dermascale"

_PREDICTION_HEADER = (
    "id,probability,prediction,reason,mask_source,low_confidence,cut_by_frame,tiny,several_pieces,notice\n"
)
_PUBLISHED_FILENAMES = (
    "report.html",
    "metrics.json",
    "predictions.csv",
    "search.csv",
    "split.csv",
    "model.skops",
)
_ZARR_FILE_PATTERN = re.compile(r"zarr\.json|(?P<array>[^/]+)/(?:zarr\.json|c(?:/\d+)+)")
# A recursive copy gives its files nearly equal modification times, in arbitrary order.
_MTIME_TOLERANCE_SECONDS = 0.25


def is_legacy_output(command: str, path: Path) -> bool:
    """Return whether `path` has the markers of an output of `command` and no sign of a later edit."""
    try:
        return command in _RECOGNIZERS and _RECOGNIZERS[command](path)
    except (OSError, ValueError, KeyError, TypeError, csv.Error):
        return False


def _is_published(command: str, path: Path) -> bool:
    if path.name not in _PUBLISHED_FILENAMES:
        return False
    # The marker is touched after the last file is written.
    return not _is_modified_after(path, (path.parent / f".dermascale-{command}/published").stat().st_mtime)


def _is_prediction_table(path: Path) -> bool:
    with path.open(encoding="utf-8", newline="") as file:
        if file.readline(len(_PREDICTION_HEADER)) != _PREDICTION_HEADER:
            return False
        # Every row has all columns and ends in the same notice.
        row_formats = {(len(row), tuple(row[-1:])) for row in csv.reader(file)}
    return len(row_formats) <= 1


def _is_mask(path: Path) -> bool:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as mask:
        # Image editors drop the tag or add chunks of their own.
        return mask.info.get("Software") == MASK_SOFTWARE and mask.info.keys() <= {"Software", "exif"}


def _is_performance_report(path: Path) -> bool:
    with path.open("rb") as file:
        if b"<title>Dask Performance Report</title>" not in file.read(1024):
            return False
        file.seek(0)
        content = file.read()
    return content.rstrip().endswith(b"</html>") and bool(re.search(b"read_images|extract_features", content))


def _is_zarr_export(path: Path) -> bool:
    metadata = json.loads((path / "zarr.json").read_bytes())
    if metadata["attributes"]["made_by"] != ZARR_EXPORT_CREATOR:
        return False
    array_names = {None, *metadata["consolidated_metadata"]["metadata"]}
    # The feature chunks are written last.
    end_time = max(chunk.stat().st_mtime for chunk in list_files(path / "features" / "c"))
    for file_path in list_files(path):
        match = _ZARR_FILE_PATTERN.fullmatch(file_path.relative_to(path).as_posix())
        if not match or match["array"] not in array_names or _is_modified_after(file_path, end_time):
            return False
    return True


def _is_modified_after(path: Path, timestamp: float) -> bool:
    return path.stat().st_mtime > timestamp + _MTIME_TOLERANCE_SECONDS


_RECOGNIZERS: dict[str, Callable[[Path], bool]] = {
    "train": partial(_is_published, "train"),
    "evaluate": partial(_is_published, "evaluate"),
    "predict": _is_prediction_table,
    "segment": _is_mask,
    "export": _is_zarr_export,
    "performance-report": _is_performance_report,
}
