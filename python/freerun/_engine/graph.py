"""A model's equations as a graph, with its parameters, states and inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.errors import FreerunError, unknown_name, whole_number
from .._base.param import Param, Value, as_value
from .._io.model_file import strict_number
from .._tracing import Node
from .._tracing.listing import check_size

DISCRETE = "discrete"
MOST_SUBSTEPS = 10_000


class Lagged(NamedTuple):
    """What a "lag" node reads: an input, some samples back."""

    input: str
    lag: int


@dataclass(frozen=True, eq=False)
class Expansion:
    """The array-backed operation sum_i w_i profile(|(z - z_i) / lengths|), which is a Gaussian process's mean."""

    profile: str
    """One of "rbf", "matern32" and "matern52"."""
    lengths: Array
    points: Array
    weights: Array

    def value_and_gradient(self, z: Array) -> tuple[float, Array]:
        gaps = (z - self.points) / self.lengths
        squares = np.einsum("ij,ij->i", gaps, gaps)
        # The second of each pair is minus twice the derivative by the squared distance.
        if self.profile == "rbf":
            values = derivatives = np.exp(-squares / 2)
        elif self.profile == "matern32":
            r = np.sqrt(3 * squares)
            values, derivatives = (1 + r) * np.exp(-r), 3 * np.exp(-r)
        else:
            r = np.sqrt(5 * squares)
            values, derivatives = (1 + r + r * r / 3) * np.exp(-r), 5 / 3 * (1 + r) * np.exp(-r)
        return float(self.weights @ values), -(self.weights * derivatives) @ gaps / self.lengths


class Call(NamedTuple):
    """What an "expansion" node holds. No argument may depend on another expansion."""

    expansion: Expansion
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    """Beside a `Listing`'s nodes, a discrete graph may have "lag" and "expansion" nodes, which are never saved."""

    params: dict[str, Value]
    states: dict[str, Value]
    """Each state's initial value."""
    inputs: tuple[str, ...]
    limits: dict[str, tuple[float, float]]
    integrator: str | None
    """None leaves the choice to the engine. Difference equations have `DISCRETE`."""
    substeps: int | None
    delays: dict[str, str]
    """For each input that is late, the parameter that says by how much."""
    nodes: tuple[Node, ...] = ()
    updates: tuple[int, ...] = ()
    """The node for each state's derivative, or its next value."""
    outputs: tuple[tuple[str, int], ...] = ()
    hidden: tuple[tuple[str, int], ...] = ()
    """Signals that can be read back, and are not fitted."""

    @classmethod
    def checked(
        cls, params: Any, states: Any, inputs: Any, limits: Any, integrator: Any, substeps: Any, delays: Any = None
    ) -> Self:
        """Everything but the equations."""
        params, states = _as_values(params, "params", "Parameter"), _as_values(states, "states", "State")
        inputs = as_names(inputs, "inputs")
        for name in params.keys() & states.keys():
            raise FreerunError(f"{name!r} names both a parameter and a state. Rename one.")
        if "t" in inputs:
            raise FreerunError("An input cannot be called 't', since u.t is the time. Rename it.")
        if integrator not in (None, DISCRETE, *_core.integrators()):
            raise unknown_name("integrator", integrator, _core.integrators())
        substeps = None if substeps is None else whole_number(substeps, "substeps", 1, MOST_SUBSTEPS)
        limits = {name: _as_limit(name, limit, states) for name, limit in _as_mapping(limits, "limits").items()}
        states = {name: _within(name, value, limits.get(name)) for name, value in states.items()}
        delays = {name: _as_delay(name, param, inputs, params) for name, param in _as_mapping(delays, "delays").items()}
        return cls(params, states, inputs, limits, integrator, substeps, delays)

    def _rebuilt(self, params: Any, states: Any) -> Self:
        checked = self.checked(params, states, self.inputs, self.limits, self.integrator, self.substeps, self.delays)
        return replace(self, params=checked.params, states=checked.states)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - self.values.keys():
            raise unknown_name("parameter or state", name, self.values)
        return self._rebuilt(*({n: values.get(n, v) for n, v in group.items()} for group in (self.params, self.states)))

    @cached_property
    def values(self) -> dict[str, Value]:
        return self.params | self.states

    @cached_property
    def free(self) -> dict[str, Param]:
        return {name: value for name, value in self.values.items() if isinstance(value, Param)}

    @cached_property
    def local(self) -> list[str]:
        """What is estimated anew for each record."""
        return [name for name, value in self.free.items() if value.per_record or name in self.states]

    @cached_property
    def lags(self) -> list[Lagged]:
        return [detail for kind, detail in self.nodes if kind == "lag"]

    @cached_property
    def calls(self) -> list[Call]:
        return [detail for kind, detail in self.nodes if kind == "expansion"]

    @cached_property
    def uses_time(self) -> bool:
        return any(kind == "time" for kind, _ in self.nodes)

    def showing(self, signals: Sequence[str]) -> Self:
        """With some states or hidden signals as further outputs."""
        places = dict([*self.state_places, *self.hidden])
        return self.observing([*self.outputs, *((name, places[name]) for name in signals)])

    @property
    def state_places(self) -> list[tuple[str, int]]:
        """Where `observing` puts a node for each state."""
        return [(name, len(self.nodes) + index) for index, name in enumerate(self.states)]

    def observing(self, outputs: Sequence[tuple[str, int]]) -> Self:
        return replace(self, nodes=(*self.nodes, *(("state", name) for name in self.states)), outputs=tuple(outputs))

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.outputs)

    @property
    def is_discrete(self) -> bool:
        return self.integrator == DISCRETE

    def describe(self) -> dict[str, Any]:
        def entries(values: Mapping[str, Value]) -> dict[str, Any]:
            return {name: asdict(value) if isinstance(value, Param) else value for name, value in values.items()}

        return {
            "params": entries(self.params),
            "states": entries(self.states),
            "inputs": self.inputs,
            "limits": {name: [strict_number(end) for end in ends] for name, ends in self.limits.items()},
            "integrator": self.integrator,
            "substeps": self.substeps,
            "delays": self.delays,
            "nodes": [(kind, strict_number(detail) if kind == "number" else detail) for kind, detail in self.nodes],
            "updates": dict(zip(self.states, self.updates, strict=True)),
            "outputs": dict(self.outputs),
            "hidden": dict(self.hidden),
        }

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        """The extension checks the nodes, when it reads them."""
        params, states = (
            {name: Param.restore(value) if isinstance(value, dict) else value for name, value in saved[group].items()}
            for group in ("params", "states")
        )
        readers: dict[str, Any] = {"number": float, **dict.fromkeys(["param", "state", "input", "time"], str)}
        nodes = tuple((kind, readers.get(kind, tuple)(detail)) for kind, detail in saved["nodes"])
        check_size(nodes)
        settings = (saved[key] for key in ("inputs", "limits", "integrator", "substeps", "delays"))
        graph, updates = cls.checked(params, states, *settings), tuple(saved["updates"][name] for name in states)
        hidden = tuple((name, range(len(nodes))[place]) for name, place in saved["hidden"].items())
        return replace(graph, nodes=nodes, updates=updates, outputs=tuple(saved["outputs"].items()), hidden=hidden)


def is_users(name: str) -> bool:
    """Derived models start their own names with a character that no user will type."""
    return not name.startswith("\0")


def as_names(names: Any, what: str) -> tuple[str, ...]:
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable | None):
        raise FreerunError(f"{what} must be a list of names, not {names!r}.")
    listed = (names,) if isinstance(names, str) else () if names is None else tuple(names)
    for name in listed:
        if not isinstance(name, str) or not name:
            raise FreerunError(f"The names in {what} must be text, not {name!r}.")
    if len(set(listed)) < len(listed):
        raise FreerunError(f"A name is repeated in {what}: {list(listed)}.")
    return tuple(map(str, listed))


def _as_mapping(given: Any, what: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise FreerunError(f"{what} must be a dict by name, not {given!r}.")
    as_names(given, what)
    return given or {}


def _as_values(given: Any, what: str, kind: str) -> dict[str, Value]:
    return {name: as_value(value, f"{kind} {name!r}") for name, value in _as_mapping(given, what).items()}


def _as_limit(name: str, limit: Sequence[Any], states: Mapping[str, Value]) -> tuple[float, float]:
    if name not in states:
        raise unknown_name("state", name, states)
    try:
        ends = zip(limit, (-math.inf, math.inf), strict=True)
        low, high = (side if end is None else float(end) for end, side in ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise FreerunError(f"The limits of {name!r} must be a rising pair, with None for no limit, not {limit!r}.")
    return low, high


def _as_delay(name: str, param: Any, inputs: Sequence[str], params: Mapping[str, Value]) -> str:
    if name not in inputs:
        raise unknown_name("input", name, inputs)
    if not isinstance(param, str):
        raise FreerunError(
            f"delays names a parameter, as in delays={{{name!r}: 'lag'}} with params={{'lag': {param!r}}}."
        )
    if param not in params:
        raise unknown_name("parameter", param, params)
    if (value.low if isinstance(value := params[param], Param) else value) < 0:
        raise FreerunError(f"The delay {param!r} cannot be negative. Shift the record instead.")
    return param


def _within(name: str, initial: Value, limit: tuple[float, float] | None) -> Value:
    """The part of an initial value or range that its limits allow."""
    low, high = limit or (-math.inf, math.inf)
    if isinstance(initial, Param) and initial.low < high and low < initial.high:
        return replace(initial, low=max(initial.low, low), high=min(initial.high, high))
    if isinstance(initial, Param) or not low <= initial <= high:
        raise FreerunError(f"The initial value of {name!r}, {initial}, is outside its limits ({low:g}, {high:g}).")
    return initial
