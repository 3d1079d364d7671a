"""The marginal cost per image of the commands: a run on several copies of the input, minus a run on one."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

import features
from benchmarks import library_baseline
from benchmarks.commands import Measurement, link_copies, list_files, run_command
from benchmarks.isic_directory import FilePair
from features.kernels import use_one_thread

_MIN_FURTHER_IMAGE_COUNT = 256
"""With fewer, the variation of the start-up time hides the difference of two runs."""
_WORKING_SIZE = 750


def measure_throughput(pairs: Sequence[FilePair], work_directory: Path) -> dict[str, Any]:
    use_one_thread()
    features.warm_up()
    further_copy_count = math.ceil(_MIN_FURTHER_IMAGE_COUNT / len(pairs))
    short_runs = _run_commands(pairs, 1, work_directory / "short")
    baseline_ms = 1000 * sum(library_baseline.measure_cpu_seconds(*pair) for pair in pairs) / len(pairs)
    baseline_load_ms = _measure_mean_cpu_ms(pairs, partial(library_baseline.load_pair, size=_WORKING_SIZE))
    long_runs = _run_commands(pairs, 1 + further_copy_count, work_directory / "long")
    marginal_ms = {
        name: 1000 * (run.cpu_seconds - short_runs[name].cpu_seconds) / (further_copy_count * len(pairs))
        for name, run in long_runs.items()
    }
    store = work_directory / "long" / "from-files.zarr"
    store_bytes = sum(path.stat().st_size for path in list_files(store))
    return {
        "images": len(pairs),
        "baseline_families_ms": baseline_ms,
        "baseline_from_files_ms": baseline_load_ms + baseline_ms,
        **{f"{name}_ms": milliseconds for name, milliseconds in marginal_ms.items()},
        "from_files_times_faster": (baseline_load_ms + baseline_ms) / marginal_ms["from_files"],
        "extract_times_faster": baseline_ms / marginal_ms["extract"],
        "from_files_ms_by_step": _read_step_ms(store),
        "extract_ms_by_step": _read_step_ms(store.with_name("ingested.zarr")),
        "pillow_decode_ms": _measure_mean_cpu_ms(pairs, _decode_with_pillow),
        "python_extract_from_files_ms": _measure_mean_cpu_ms(pairs, features.extract),
        "stored_kb_per_image": store_bytes / 1000 / long_runs["from_files"].result["images"],
    }


def _run_commands(pairs: Sequence[FilePair], copy_count: int, directory: Path) -> dict[str, Measurement]:
    source = link_copies(pairs, directory / "source", copy_count)
    return {
        "from_files": run_command(
            "extract", source, "--store", directory / "from-files.zarr", "--workers", 1
        ),
        "ingest": run_command("ingest", source, "--store", directory / "ingested.zarr", "--workers", 1),
        "extract": run_command("extract", "--store", directory / "ingested.zarr", "--workers", 1),
    }


def _read_step_ms(store: Path) -> dict[str, float]:
    """Return the workers' own CPU time per image in the last run, by step."""
    last_run = run_command("status", "--store", store).result["runs"][-1]
    return {step: 1000 * seconds / last_run["measured"] for step, seconds in last_run["cpu_seconds"].items()}


def _decode_with_pillow(image_path: Path, mask_path: Path) -> None:
    Image.open(image_path).load()
    Image.open(mask_path).load()


def _measure_mean_cpu_ms(pairs: Sequence[FilePair], function: Callable[[Path, Path], object]) -> float:
    start_time = time.process_time()
    for pair in pairs:
        function(pair.image, pair.mask)
    return 1000 * (time.process_time() - start_time) / len(pairs)
