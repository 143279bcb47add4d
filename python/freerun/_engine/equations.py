"""Calls a user's functions once, and records what they compute."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .._tracing import Listing, Traced, Variables, call_traced
from .graph import Graph, as_names

Equations: TypeAlias = Callable[[Any, Any, Any], Any]
"""`(x, u, p) -> {name: value}`"""


def traced(
    graph: Graph, equations: Equations, outputs: Sequence[str] | Equations | None, hidden: Equations | None
) -> Graph:
    """`graph`, with its nodes filled in."""
    listing = Listing()
    x = Variables(listing, "state", list(graph.states))
    arguments = (
        x,
        Variables(listing, "input", graph.inputs, {"t": "time"}),
        Variables(listing, "param", list(graph.params)),
    )

    updates = _call(equations, arguments)
    if isinstance(updates, list | tuple | np.ndarray) and np.size(updates) == len(graph.states):
        updates = dict(zip(graph.states, np.ravel(updates), strict=True))
    if not isinstance(updates, Mapping):
        raise FreerunError(
            f"The equations must return a dict with a value for each of {list(graph.states)}, not {updates!r}."
        )
    for name in updates.keys() - graph.states.keys():
        raise unknown_name("state", name, graph.states)
    if missing := [name for name in graph.states if name not in updates]:
        raise FreerunError(f"The equations return nothing for {missing}. Every state needs an entry in the dict.")

    if callable(outputs):
        observed = _call(outputs, arguments)
    else:
        observed = {name: x[name] for name in as_names(graph.states if outputs is None else outputs, "outputs")}
    if not isinstance(observed, Mapping) or not as_names(observed, "outputs"):
        raise FreerunError(
            f"outputs must be state names, or a function that returns a dict of name to value, not {observed!r}."
        )

    unfitted = _call(hidden, arguments) if callable(hidden) else {} if hidden is None else hidden
    if not isinstance(unfitted, Mapping) or set(as_names(unfitted, "hidden")) & graph.states.keys():
        raise FreerunError("hidden must be a function that returns a dict of name to value, with no state's name.")

    def place(name: str, value: Any) -> int:
        try:
            return Traced.of(value, listing).place
        except FreerunError as error:
            raise FreerunError(f"The value returned for {name!r} cannot be used. {error}") from None

    update_places = tuple(place(name, updates[name]) for name in graph.states)
    output_places, hidden_places = (
        tuple((name, place(name, value)) for name, value in group.items()) for group in (observed, unfitted)
    )
    return replace(
        graph, nodes=tuple(listing.nodes), updates=update_places, outputs=output_places, hidden=hidden_places
    )


def _call(function: Equations, arguments: tuple[Variables, Variables, Variables]) -> Any:
    return call_traced(function, arguments, "The equations", "(x, u, p)")
