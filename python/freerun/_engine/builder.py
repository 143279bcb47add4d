"""Making a graph: by tracing a user's functions, or from the traced values that a family lowers itself with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .._base.param import Param, Value
from .._tracing import Listing, Traced, Variables, call_traced
from .graph import DISCRETE, Call, Expansion, Graph, Lagged, as_names
from .system import Past, System, past_name

Equations: TypeAlias = Callable[[Any, Any, Any], Any]
"""`(x, u, p) -> {name: value}`"""


def traced(
    graph: Graph, equations: Equations, outputs: Sequence[str] | Equations | None, hidden: Equations | None
) -> Graph:
    """`graph`, with its nodes filled in."""
    listing = Listing()
    x = Variables(listing, "state", list(graph.states))
    u = Variables(listing, "input", graph.inputs, {"t": "time"})
    arguments = x, u, Variables(listing, "param", list(graph.params))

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
    shown = tuple((name, place(name, value)) for name, value in observed.items())
    unseen = tuple((name, place(name, value)) for name, value in unfitted.items())
    return replace(graph, nodes=tuple(listing.nodes), updates=update_places, outputs=shown, hidden=unseen)


def _call(function: Equations, arguments: tuple[Variables, Variables, Variables]) -> Any:
    return call_traced(function, arguments, "The equations", "(x, u, p)")


UNBOUNDED = Param(-1e300, 1e300)


class Builder:
    """
    >>> build = Builder(["u"])
    >>> y = build.param("a", 0.5) * build.past("y", 1) + build.input("u", lag=2)
    >>> build.feed_back("y", y, output=0)
    >>> build.system({"y": y}).past
    {'past y[k-1]': Past(output=0, lag=1, signal='y', baseline=None)}
    """

    def __init__(self, inputs: Sequence[str]) -> None:
        self.listing = Listing(is_limited=False)
        self._inputs = tuple(inputs)
        self._params: dict[str, Value] = {}
        self._states: dict[str, Value] = {}
        self._values: dict[str, float] = {}
        self._updates: dict[str, Any] = {}
        self._hidden: dict[str, Any] = {}
        self._depths: dict[str, int] = {}
        self._past: dict[str, Past] = {}

    def _leaf(self, kind: str, detail: Any) -> Traced:
        return Traced(self.listing, self.listing.add((kind, detail)))

    def input(self, name: str, lag: int = 0) -> Traced:
        return self._leaf("lag", Lagged(name, lag)) if lag else self._leaf("input", name)

    def param(self, name: str, value: float) -> Traced:
        """A value that can change without a new kernel, as bands need."""
        self._params[name] = UNBOUNDED
        self._values[name] = float(value)
        return self._leaf("param", name)

    def state(self, name: str, value: float, within: Param | None = UNBOUNDED) -> Traced:
        """It starts at `value`. Unless `within` is None, a warm-up may find another start in that range."""
        self._states[name] = within or float(value)
        self._values[name] = float(value)
        return self._leaf("state", name)

    def update(self, state: str, value: Any) -> None:
        self._updates[state] = value

    def hidden(self, name: str, value: Any) -> None:
        self._hidden[name] = value

    def past(self, name: str, lag: int) -> Traced:
        """A signal some samples back. Call `feed_back` once all its lags have been read."""
        self._depths[name] = max(self._depths.get(name, 0), lag)
        return self._leaf("state", past_name(name, lag))

    def has_past(self, name: str) -> bool:
        return name in self._depths

    def feed_back(
        self,
        name: str,
        value: Any,
        output: int,
        start: float = 0.0,
        signal: str | None = None,
        baseline: str | None = None,
    ) -> None:
        """Makes the shift register that `past` reads. See `Past` for what its states stand for."""
        for lag in range(1, self._depths.get(name, 0) + 1):
            state = past_name(name, lag)
            self.update(state, value)
            value = self.state(state, start)
            self._past[state] = Past(output, lag, signal or name, baseline)

    def expansion(self, expansion: Expansion, arguments: Sequence[Any]) -> Traced:
        return self._leaf("expansion", Call(expansion, tuple(map(self._place, arguments))))

    def system(self, outputs: Mapping[str, Any], **fields: Any) -> System:
        """`fields` are further ones of the `System`."""
        updates = tuple(self._place(self._updates[name]) for name in self._states)
        shown = tuple((name, self._place(value)) for name, value in outputs.items())
        hidden = tuple((name, self._place(value)) for name, value in self._hidden.items())
        nodes = tuple(self.listing.nodes)
        graph = Graph(self._params, self._states, self._inputs, {}, DISCRETE, 1, {}, nodes, updates, shown, hidden)
        return System(graph, self._values, past=self._past, **fields)

    def _place(self, value: Any) -> int:
        return Traced.of(value, self.listing).place
