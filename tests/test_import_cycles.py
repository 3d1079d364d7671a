"""import-linter checks cycles between siblings. This also covers a package and its own modules."""

import ast

import networkx as nx

from tests.support import ROOT


def find_imported_modules(path, module_names):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule_name = f"{node.module}.{alias.name}"
                yield submodule_name if submodule_name in module_names else node.module


def test_modules_have_no_import_cycle():
    paths_by_module = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("jobs", "features", "cluster")
        for path in (ROOT / package).rglob("*.py")
    }
    graph = nx.DiGraph(
        {name: list(find_imported_modules(path, paths_by_module)) for name, path in paths_by_module.items()}
    )
    assert graph.has_edge("jobs.export", "jobs.workflows.export")
    assert next(nx.simple_cycles(graph), None) is None
