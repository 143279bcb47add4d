"""A graph as a list of nodes, in which each refers only to earlier ones."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._base.errors import FreerunError

Node: TypeAlias = tuple[str, Any]
"""`("number", 1.5)`, `("param", name)`, `("state", name)`, `("input", name)`, or `(operation, places)`."""

MOST_NODES = 200_000
# Each of these is compiled into dozens of operations.
_FUNCTIONS = frozenset(["exp", "expm1", "log", "log1p", "pow", "sin", "cos", "tanh", "atan2"])
_MOST_FUNCTIONS = 20_000


class Listing:
    def __init__(self, is_limited: bool = True) -> None:
        """The limit on its size is for a user's own function."""
        self._is_limited = is_limited
        self.nodes: list[Node] = []
        self._places: dict[Node, int] = {}
        self._functions = 0

    def add(self, node: Node) -> int:
        """The node's place, which an equal node shares."""
        place = self._places.setdefault(node, len(self.nodes))
        if place == len(self.nodes):
            self.nodes.append(node)
            if self._is_limited:
                self._functions += _is_function(node, self.nodes)
                _check_counts(len(self.nodes), self._functions)
        return place


def check_size(nodes: Sequence[Node]) -> None:
    """For a graph that was read, and so has not been through a `Listing`."""
    _check_counts(len(nodes), sum(_is_function(node, nodes) for node in nodes))


def _is_function(node: Node, nodes: Sequence[Node]) -> bool:
    kind, detail = node
    if kind == "pow" and (exponent := nodes[detail[1]])[0] == "number":
        # Small whole and half powers are compiled as products.
        return not (abs(exponent[1]) <= 32 and 2 * exponent[1] % 1 == 0)
    return kind in _FUNCTIONS


def _check_counts(nodes: int, functions: int) -> None:
    if nodes > MOST_NODES or functions > _MOST_FUNCTIONS:
        limit = f"{MOST_NODES:,} operations" if nodes > MOST_NODES else f"{_MOST_FUNCTIONS:,} functions such as exp"
        raise FreerunError(
            f"The equations take more than {limit}. Shorten their loops or tables; "
            "a long table against time is better passed as an input."
        )
