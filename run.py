"""Creates `.venv` with the pinned versions, then runs the demo, the tests or the linters in it.

python run.py demo [options of jobs.demo]
python run.py test [options of pytest]
python run.py lint
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT / ".venv"
PROGRAM_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
REQUIREMENT_BY_TASK = {"demo": ".", "test": ".[test]", "lint": ".[lint]"}
# pyftpdlib, which only the tests use, is pure Python and has no wheel.
WHEELS_ONLY = ["--only-binary", ":all:", "--no-binary", "pyftpdlib"]
COMMANDS_BY_TASK = {
    "demo": [["python", "-m", "jobs.demo"]],
    "test": [["python", "-m", "pytest", "--numprocesses=2", "--dist=loadfile"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
}


def run_program(program: str, *arguments: str) -> None:
    """Run a program from `.venv`, and exit with its status if it fails."""
    if exit_status := subprocess.call([str(PROGRAM_DIRECTORY / program), *arguments], cwd=ROOT):
        sys.exit(exit_status)


def install_requirement(requirement: str) -> None:
    """Install `requirement` into `.venv`, unless it was installed with the current dependency files."""
    dependency_files = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(dependency_files + requirement.encode()).hexdigest()
    marker_path = VENV_DIRECTORY / f"installed-{digest[:12]}"
    if marker_path.exists():
        return
    print("Installing into .venv, which takes a minute or two the first time.", file=sys.stderr)
    venv.create(VENV_DIRECTORY, with_pip=True, symlinks=os.name != "nt")
    install_arguments = ["-m", "pip", "install", "--quiet", "-e", requirement, *WHEELS_ONLY]
    pinned_command = [
        str(PROGRAM_DIRECTORY / "python"),
        *install_arguments,
        "--constraint",
        "constraints.txt",
    ]
    if subprocess.call(pinned_command, cwd=ROOT):
        print("The pinned versions have no wheels here, so the newest that do are used.", file=sys.stderr)
        run_program("python", *install_arguments)
    marker_path.touch()


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Dermascale needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS_BY_TASK:
        sys.exit(__doc__)
    install_requirement(REQUIREMENT_BY_TASK[sys.argv[1]])
    for command in COMMANDS_BY_TASK[sys.argv[1]]:
        run_program(*command, *sys.argv[2:])
