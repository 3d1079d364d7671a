"""Running commands as subprocesses and measuring their resource usage."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.isic_directory import FilePair

_ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    cpu_seconds: float
    """Of the process and its descendants."""
    peak_mb: float
    """Peak resident memory of the largest of those processes."""
    stdout: str

    @property
    def result(self) -> Any:
        """`stdout` parsed as JSON."""
        return json.loads(self.stdout)


def compile_bytecode() -> None:
    """Compile the bytecode that an installed package has. Without it, start-up is much slower."""
    for package in ("dermascale", "jobs", "features", "cluster", "configs"):
        compileall.compile_dir(_ROOT / package, quiet=1)


def run_python(*arguments: object, environment: dict[str, str] | None = None) -> Measurement:
    """Run the interpreter with extra environment variables. Raises RuntimeError if it fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=stdout,
            stderr=stderr,
            env=os.environ | (environment or {}),
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} exited with status {process.returncode}:\n{stderr.read()}")
        return Measurement(
            wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, stdout.read()
        )


def run_command(name: str, *arguments: object) -> Measurement:
    """Run ``python -m jobs.<name>`` with ``--json``."""
    return run_python("-m", f"jobs.{name}", *arguments, "--json")


def link_copies(pairs: Sequence[FilePair], directory: Path, copy_count: int = 1) -> Path:
    """Create a source directory with `copy_count` symbolic links to each image and mask, under new IDs."""
    directory.mkdir(parents=True)
    for index, (image, mask) in enumerate([*pairs] * copy_count):
        (directory / f"{index:06d}{image.suffix}").symlink_to(image.resolve())
        (directory / f"{index:06d}_segmentation{mask.suffix}").symlink_to(mask.resolve())
    return directory


def list_files(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file()]
