"""Imports point one way, as docs/architecture.md says."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "python" / "freerun"
# From the bottom up. Whatever is not named is the shared core, below them all.
LAYERS = [
    {"_models", "narx"},
    {"catalog", "datasets", "export", "plots", "_validation", "_excitation", "_workflows", "_report"},
    {"_cli", "__main__"},
]


def imports(node):
    """All but those that only a type checker makes."""
    if isinstance(node, ast.ImportFrom):
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def graph():
    edges = {}
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in (node for node in imports(ast.parse(path.read_bytes())) if node.level == len(parts)):
            targets = {node.module.partition(".")[0]} if node.module else {alias.name for alias in node.names}
            edges.setdefault(parts[0], set()).update(targets - {parts[0]})
    return edges


def height(name):
    return next((place for place, layer in enumerate(LAYERS, 1) if name in layer), 0)


def test_nothing_imports_from_a_higher_layer():
    assert [(name, used) for name, own in graph().items() for used in own if height(used) > height(name)] == []


def test_no_packages_import_each_other():
    order = list(TopologicalSorter(graph()).static_order())
    assert order.index("_engine") < order.index("_models") < order.index("_cli")
