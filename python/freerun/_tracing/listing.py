"""A graph as a list of nodes, in which each refers only to earlier ones."""

from typing import Any, TypeAlias

from .._errors import FreerunError

Node: TypeAlias = tuple[str, Any]
"""`("number", 1.5)`, `("param", name)`, `("state", name)`, `("input", name)`, or `(operation, places)`."""

MOST_NODES = 200_000


class Listing:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._places: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        """The node's place, which an equal node shares."""
        place = self._places.setdefault(node, len(self.nodes))
        if place == len(self.nodes):
            if place == MOST_NODES:
                raise FreerunError(
                    f"The equations take more than {MOST_NODES:,} operations. Shorten their loops or tables; "
                    "a long table against time is better passed as an input."
                )
            self.nodes.append(node)
        return place
