"""The commands. Each is a module to run with `python -m` and a function to import."""

import os
import sys
from importlib.machinery import PathFinder

__version__ = "0.3.0"


def _unshadow_sibling_packages() -> None:
    """Keep a user's `features.py`, `cluster.py` or `configs/` from hiding the packages of those names.

    `python -m` puts the working directory first on `sys.path`. Local workers inherit the corrected path.
    """
    root = os.path.dirname(os.path.dirname(__file__))
    for name in ("cluster", "configs", "features"):
        spec = PathFinder.find_spec(name)
        if spec is not None and spec.origin != os.path.join(root, name, "__init__.py"):
            sys.path.insert(0, root)
            return


_unshadow_sibling_packages()
