"""The commands as separate processes."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, SMALL_FLAGS, run_command

HEAVY_MODULES = {"dask", "matplotlib", "numba", "numpy", "pandas", "pydantic", "sklearn", "torch", "zarr"}
SBATCH_STUB = """#!/bin/sh
# With exec, the job ID is the worker's process ID.
sed 's/^[^#].*dask_worker/exec &/' "$1" > job.sh
bash job.sh > worker.log 2>&1 &
echo "Submitted batch job $!"
"""


def run_python(*arguments, cwd=ROOT, env=None):
    process = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture
def shadowing_directory(tmp_path):
    """A working directory with a user's own modules, named like the top-level packages."""
    directory = tmp_path / "study"
    directory.mkdir()
    for name in ("features", "cluster", "configs"):
        (directory / f"{name}.py").write_text("raise SystemExit('imported the wrong module')")
    return directory


@pytest.mark.parametrize("module", ["dermascale", "jobs", "jobs.extract"])
def test_help_imports_nothing_heavy(shadowing_directory, module):
    # The list of commands imports every command module.
    process = run_python("-X", "importtime", "-m", module, "--help", cwd=shadowing_directory)
    assert f"Usage: python -m {module} " in process.stdout
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & HEAVY_MODULES


@pytest.mark.usefixtures("scheduler")  # Compiles the kernels.
def test_extract_runs_with_local_workers_beside_user_modules(lesions, store, shadowing_directory):
    report = shadowing_directory / "dask.html"
    flags = ["--json", "--workers", "1", "--performance-report", report, *SMALL_FLAGS]
    process = run_command("extract", "--cluster", lesions, "--store", store, *flags, cwd=shadowing_directory)
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert result["images"] == result["ingested"] == 12
    assert result["failed"] == []
    assert result["computed"] == {"fractal": 12, "color": 12}
    assert "Dashboard: http://127.0.0.1:" in process.stderr
    assert "extract: 12 of 12 images" in process.stderr
    assert "extract_features" in report.read_text()
    status_text = run_python("-m", "jobs", "status", "--store", store, cwd=shadowing_directory).stdout
    assert "12 images: 12 labelled, 4 melanomas" in status_text
    assert "extract finished" in status_text


@pytest.mark.slow
def test_ingest_runs_with_job_queue_workers_beside_user_modules(
    lesions, store, shadowing_directory, tmp_path
):
    for name, script in {"sbatch": SBATCH_STUB, "scancel": '#!/bin/sh\nkill "$1"\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    overrides = [
        "size=64",
        "cluster.dashboard=127.0.0.1:0",
        "cluster.wait_seconds=120",
        "cluster.arguments.scheduler_options.host=127.0.0.1",
        'cluster.arguments.worker_extra_args=["--host", "127.0.0.1"]',
    ]
    flags = ["--cluster", "slurm", "--workers", "1", "--json", *(f"--set={text}" for text in overrides)]
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    process = run_python(
        "-m", "jobs", "ingest", lesions, "--store", store, *flags, cwd=shadowing_directory, env=env
    )
    assert json.loads(process.stdout)["ingested"] == 12


def test_script_needs_no_main_guard(lesions, store, shadowing_directory):
    script = shadowing_directory / "study.py"
    call = f"dermascale.ingest({str(lesions)!r}, store={str(store)!r}, overrides={{'size': 64}})"
    script.write_text(f"import dermascale\nprint({call}['ingested'])\n")
    assert run_python(script).stdout == "12\n"
