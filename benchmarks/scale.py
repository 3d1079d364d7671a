"""Measure time, memory and file counts for many tiny synthetic images, and for a hundredth of that number.

python -m benchmarks.scale IMAGE_COUNT [options of jobs.extract]

A child's peak memory includes its parent's at the fork, so figures of about 220 MB are upper bounds.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.commands import Measurement, list_files, run_command
from benchmarks.coordination import measure_coordination
from benchmarks.tiny_source import IMAGE_WIDTH, write_tiny_source

_APPENDED_COUNT = 10


def measure_first_run(source: Path, store: Path, extract_options: Sequence[str]) -> dict[str, float]:
    run = run_command("extract", source, "--store", store, "--set", f"size={IMAGE_WIDTH}", *extract_options)
    return _summarize(run) | {"files": len(list_files(store))}


def measure_later_runs(source: Path, store: Path) -> dict[str, Any]:
    """Measure `status`, a run with nothing new, and a run after a few images have been added to `source`."""
    status = run_command("status", "--store", store)
    idle_run = run_command("extract", "--store", store)
    assert not idle_run.result["ingested"]
    image_count = status.result["images"]
    write_tiny_source(source / "appended", range(image_count, image_count + _APPENDED_COUNT))
    append = run_command("extract", "--store", store)
    assert append.result["ingested"] == _APPENDED_COUNT
    return {"status": _summarize(status), "idle_run": _summarize(idle_run), "append": _summarize(append)}


def measure_exports(store: Path, work_directory: Path) -> dict[str, Any]:
    """Measure each format. The first export also searches for duplicates."""
    return {
        name: _summarize(run_command("export", "--store", store, "--out", work_directory / name))
        for name in ("first.parquet", "table.parquet", "table.csv", "table.zarr")
    }


def _summarize(run: Measurement) -> dict[str, float]:
    return {
        "s": round(run.wall_seconds, 2),
        "cpu_s": round(run.cpu_seconds, 2),
        "peak_mb": round(run.peak_mb),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("image_count", type=int)
    arguments, extract_options = parser.parse_known_args()
    small_count = arguments.image_count // 100
    with tempfile.TemporaryDirectory(prefix="dermascale-benchmark-") as temporary_directory:
        work_directory = Path(temporary_directory)
        for image_count in (small_count, arguments.image_count):
            source = write_tiny_source(work_directory / str(image_count), range(image_count))
            store = source.with_suffix(".zarr")
            results: dict[str, Any] = {"first_run": measure_first_run(source, store, extract_options)}
            results |= measure_later_runs(source, store)
            if image_count == small_count:
                results |= measure_exports(store, work_directory)
                results |= measure_coordination(store, work_directory)
            print(json.dumps({image_count: results}, indent=2), flush=True)


if __name__ == "__main__":
    main()
