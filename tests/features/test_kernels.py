import os
import subprocess
import sys
import tempfile
from enum import IntEnum
from pathlib import Path

import pytest

from features import kernels

CALLER_SOURCE = """
from features.kernels import announce_compiling, kernel
from dependency import OFFSET, get_factor

@kernel
def scale_value(value):
    return value * get_factor() + OFFSET

with announce_compiling():
    print(scale_value(10))
"""
DEPENDENCY_SOURCE = (
    "from features.kernels import kernel\nOFFSET = 1\n@kernel\ndef get_factor():\n    return {}\n"
)


def test_cache_is_transferable_and_invalidated_by_imported_kernel(tmp_path):
    def run_caller(cache_name="cache", setup="", teardown=""):
        """Return the kernel's result and the number of compilation messages."""
        script = f"import ast, pathlib\nfrom features import kernels\n{setup}\nimport caller\n{teardown}"
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(tmp_path / cache_name),
            "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])]),
        }
        command = [sys.executable, "-B", "-c", script]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return int(process.stdout), process.stderr.count("Compiling")

    (tmp_path / "caller.py").write_text(CALLER_SOURCE)
    (tmp_path / "dependency.py").write_text(DEPENDENCY_SOURCE.format(2))
    export_path = f"pathlib.Path({str(tmp_path / 'export')!r})"
    assert run_caller(teardown=f"{export_path}.write_text(repr(kernels.export_cache()))") == (21, 1)
    import_statement = f"kernels.import_cache(ast.literal_eval({export_path}.read_text()))"
    assert run_caller("other-cache", setup=import_statement) == (21, 0)
    (tmp_path / "dependency.py").write_text(DEPENDENCY_SOURCE.format(3))
    assert run_caller() == (31, 1)


def test_cache_key_depends_on_imported_enum(monkeypatch):
    cache_keys = set()
    for members in ("MIN MAX", "MAX MIN"):
        monkeypatch.setitem(globals(), "Statistic", IntEnum("Statistic", members))
        cache_keys.add(kernels._compute_cache_key(lambda: None, False))
    assert len(cache_keys) == 2


@pytest.fixture
def get_fallback_directory(tmp_path, monkeypatch):
    """Uncached `get_cache_directory`, with every candidate under a regular file so that even root fails."""
    regular_file = tmp_path / "file"
    regular_file.touch()
    monkeypatch.setattr(kernels, "_PACKAGE_DIRECTORY", regular_file)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, str(regular_file))
    return kernels.get_cache_directory.__wrapped__


def test_read_only_install_uses_user_cache(get_fallback_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert get_fallback_directory() == tmp_path / "home" / "dermascale" / "kernels"


def test_missing_home_uses_private_temporary_directory(get_fallback_directory, tmp_path):
    directory = get_fallback_directory()
    assert directory.parent == tmp_path
    assert directory.stat().st_mode & 0o777 == 0o700
    assert get_fallback_directory() == directory
    directory.chmod(0o777)
    assert get_fallback_directory().stat().st_mode & 0o777 == 0o700


def test_import_cache_rejects_path_outside_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "get_cache_directory", lambda: tmp_path / "cache")
    with pytest.raises(ValueError, match="outside the kernel cache directory"):
        kernels.import_cache({"../sibling": b""})
    assert not (tmp_path / "sibling").exists()


def test_compilation_is_recorded_per_family(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "get_cache_directory", lambda: tmp_path)
    kernels.mark_compiled(["fractal"])
    assert kernels.is_compiled(["fractal"])
    assert not kernels.is_compiled(["fractal", "graph"])
