"""`make lint` sees import statements. These tests see the modules that are loaded by name too."""

import ast
import graphlib
import re
from pathlib import Path

import fmatic

ROOT = Path(fmatic.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
}


def imported(text):
    nodes = list(ast.walk(ast.parse(text)))
    statements = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{alias.name}" for node in statements for alias in node.names}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {node.module for node in statements}


def test_each_late_module_is_imported_for_the_type_checker_too():
    for name, path in FILES.items():
        text = path.read_text("utf-8")
        if name != "fmatic.late" and (late := re.findall(r'Late\("([\w.]+)"\)', text)):
            assert imported(text).issuperset(late), name


def test_the_api_has_no_circle():
    graph = {}
    for name in (name for name in FILES if name.startswith("fmatic.api.")):
        text = FILES[name].read_text("utf-8")
        # A name that is put together at run time stands for every module that starts alike.
        starts = tuple(f"fmatic.{start}" for start in re.findall(r'"(api\.[\w.]+)[:{]', text))
        named = {other for other in FILES if other.startswith(starts) and other != name}
        graph[name] = imported(text) | named
    assert "fmatic.api.loading.wasm" in graph["fmatic.api.loading.load"]
    graphlib.TopologicalSorter(graph).prepare()
