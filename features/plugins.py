"""The source of a plug-in module that is not installed, in a form that can be sent to a worker."""

import ast
import hashlib
import importlib.util
import os
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from features.errors import Unavailable
from features.kernels import get_cache_directory


@dataclass(frozen=True)
class PluginSource:
    """A family's name, and the content and absolute path of its Python file."""

    name: str
    content: bytes
    path: str

    def compute_code_hash(self) -> str:
        """Hash the code. Comments and formatting do not count."""
        return hashlib.sha256(ast.unparse(ast.parse(self.content)).encode()).hexdigest()[:16]


def read_plugin_source(module: ModuleType | str | os.PathLike[str], name: str | None) -> PluginSource:
    """Read the file of `module`. The default `name` is the file's stem."""
    if isinstance(module, ModuleType):
        if module.__name__ == "__main__" or not getattr(module, "__file__", None):
            raise Unavailable(f"plug-in module {module.__name__!r} needs a Python file of its own")
        module = str(module.__file__)
    path = Path(module).expanduser().absolute()
    if path.suffix != ".py" or not path.is_file():
        raise Unavailable(f"plug-in {os.fspath(module)!r} is not an existing file with the extension .py")
    name = name or path.stem
    if not name.isidentifier() or name.startswith("_"):
        raise Unavailable(
            f"invalid feature family name {name!r} for {path}: expected a letter, then letters, digits or _"
        )
    return PluginSource(name, path.read_bytes(), str(path))


def execute_plugin_source(source: PluginSource) -> ModuleType:
    """Run the source as a module, under a name that is the same in every process."""
    module_name = f"dermascale_plugin_{source.name}_{hashlib.sha256(source.content).hexdigest()[:16]}"
    if module_name in sys.modules:
        return sys.modules[module_name]
    path = Path(source.path)
    if not (os.path.isfile(path) and path.read_bytes() == source.content):
        path = _write_copy(source, module_name)
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        # The import system's bytecode cache would miss an edit within the same second.
        exec(compile(source.content, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[module_name]
        raise Unavailable(f"plug-in {source.path} cannot be imported ({error!r})") from error
    return module


def _write_copy(source: PluginSource, module_name: str) -> Path:
    """Give the source a file on this machine, which numba needs to compile a kernel."""
    path = get_cache_directory() / f"{module_name}.py"
    if not path.exists():
        temporary_path = path.with_name(f"{uuid.uuid4().hex}.partial")
        temporary_path.write_bytes(source.content)
        temporary_path.replace(path)
    return path
