"""Imports point one way, as docs/architecture.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import freerun as fr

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


TOOLS = ["export", "plots", "_validation", "_workflows", "_report", "_excitation", "_cli"]
# A named tuple's own methods.
NOT_PRIVATE = {"_replace", "_asdict", "_fields"}


def nodes_of(package):
    for path in sorted((PACKAGE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            yield path.name, node


def families(kind=fr.Model):
    """Every class below `Model`, those between it and the public ones included."""
    own = [each for each in kind.__subclasses__() if each.__module__.startswith("freerun.")]
    return {each.__name__ for each in own}.union(*map(families, own))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_never_asks_which_family_a_model_has(tool):
    public = [getattr(fr, name) for name in fr.__all__]
    models = [kind for kind in public if isinstance(kind, type) and issubclass(kind, fr.Model)]
    names = families()
    # Asking whether a model has what only some families have is the same question.
    special = {name for kind in models for name in dir(kind)} - set(dir(fr.Model))
    assert {"ODE", "WhiteBox", "Lagged", "GreyBox"} <= names
    assert {"blocks", "posterior"} <= special
    found = []
    for file, node in nodes_of(tool):
        is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if is_call and node.func.id in ("hasattr", "getattr") and getattr(node.args[1], "value", None) in special:
            found.append((file, ast.unparse(node)))
        is_test = is_call and node.func.id in ("isinstance", "issubclass")
        if (is_test or isinstance(node, ast.Compare | ast.MatchClass)) and names & set(
            re.findall(r"\w+", ast.unparse(node))
        ):
            found.append((file, ast.unparse(node)))
    assert found == []


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_reads_no_private_attribute_but_its_own(tool):
    own = NOT_PRIVATE | {"_repr_html_"}
    for _, node in nodes_of(tool):
        if isinstance(node, ast.ClassDef):
            own |= {member.name for member in node.body if isinstance(member, ast.FunctionDef)}
            own |= {member.target.id for member in node.body if isinstance(member, ast.AnnAssign)}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            own.add(node.attr)
    read = ((file, node.attr) for file, node in nodes_of(tool) if isinstance(node, ast.Attribute))
    assert [(file, name) for file, name in read if re.fullmatch(r"_[^_].*", name) and name not in own] == []


def test_the_engine_knows_no_family():
    edges = graph()
    assert not {"_models", "_estimation"} & edges["_engine"]
    assert "_models" not in edges["_estimation"]
