"""A system's equations as one graph on named signals, for SymPy and LaTeX to print."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._tracing import Listing, Node, Traced, replayed
from .system import System, TrainingSummary

LEAVES = ("number", "symbol", "clock", "signal", "rate", "function")
USUAL_DIGITS = 6
# In nodes. A repeated part longer than about a line, and any part longer than about a page, gets a name of its own.
_LARGEST_REPEATED, _LARGEST = 14, 3000


class Signal(NamedTuple):
    name: str
    lag: int | float | str = 0
    """How far back: in samples, in time, or by a parameter's name."""


class Function(NamedTuple):
    """Something with no compact formula, which is shown by what it reads."""

    name: str
    arguments: tuple[Signal, ...]
    meaning: str
    """Such as "the mean of a Gaussian process"."""
    advice: str
    """For a user who asks for its formula."""


class Formulas:
    """Beside operations, a node is a number, a "symbol", the "clock", a "signal", its "rate" or a "function"."""

    def __init__(self, is_discrete: bool, names: Iterable[str], digits: int = USUAL_DIGITS) -> None:
        self.listing, self.is_discrete, self._taken = Listing(is_limited=False), is_discrete, set(names)
        self.digits = digits
        """How many significant digits its numbers need."""
        self.clock = self.fresh(["k", "n", "j"] if is_discrete else ["t", "tau"])
        self.equations: list[tuple[int, int]] = []
        self.limits: list[tuple[float, int, float]] = []
        self.values: dict[str, float] = {}

    def fresh(self, wanted: list[str]) -> str:
        """The first of these names that nothing else has."""
        primed = (wanted[0] + "'" * count for count in itertools.count(1))
        name = next(name for name in itertools.chain(wanted, primed) if name not in self._taken)
        self._taken.add(name)
        return name

    def leaf(self, kind: str, detail: Any) -> Traced:
        return Traced(self.listing, self.listing.add((kind, detail)))

    def signal(self, name: str, lag: int | float | str = 0) -> Traced:
        return self.leaf("signal", Signal(name, lag))

    def equate(self, left: Traced, right: Any) -> None:
        self.equations.append((left.place, Traced.of(right, self.listing).place))

    def plan(self) -> tuple[list[int], dict[int, Signal]]:
        """The nodes to print, and a name for each that would otherwise make the text grow without bound."""
        nodes = self.listing.nodes
        uses = Counter([*itertools.chain(*self.equations), *(place for _, place, _ in self.limits)])
        for place in reversed(range(len(nodes))):
            if uses[place] and nodes[place][0] not in LEAVES:
                uses.update(nodes[place][1])
        needed, sizes, named = sorted(uses), dict[int, int](), dict[int, Signal]()
        for place in needed:
            kind, detail = nodes[place]
            sizes[place] = 1 if kind in LEAVES else 1 + sum(sizes[argument] for argument in detail)
            if sizes[place] > (_LARGEST_REPEATED if uses[place] > 1 else _LARGEST):
                named[place] = Signal(self.fresh([f"w{len(named) + 1}"]))
                sizes[place] = 1
        return needed, named


def digits_for(training: TrainingSummary | None, degree: int = 1, gain: float = 1.0) -> int:
    """The significant digits that printed values need to be the model.

    Terms in a signal with an offset are larger than their sum by (offset / swing)^degree, and feedback multiplies
    their rounding by its gain.
    """
    ranges = training.ranges.values() if training else ()
    offsets = [abs(low + high) / (high - low) for low, high in ranges if high > low]
    lost = degree * math.log10(max([1.0, *offsets])) + math.log10(min(max(gain, 1.0), 1e20))
    return USUAL_DIGITS + int(lost)


def total(terms: Sequence[Any]) -> Any:
    """A sum that does not begin with a zero."""
    return sum(terms[1:], terms[0]) if terms else 0.0


def formulas_of(system: System, numeric: bool) -> Formulas:
    """With `numeric`, the parameters are given by value."""
    if system.formulas:
        return system.formulas(numeric)
    graph = system.graph
    values = {name: system.values[name] for name in graph.params if name in system.values}
    names = [*graph.values, *graph.inputs, *graph.output_names, *dict(graph.hidden)]
    found = Formulas(graph.is_discrete, names, digits_for(system.training))
    if numeric:
        system.require({*values, *graph.states})
    else:
        found.values = values
    # States, inputs and outputs each have names of their own, which can meet on the page.
    inputs = {name: found.fresh([f"{name}_in"]) if name in graph.values else name for name in graph.inputs}

    def leaf(_: int, node: Node) -> Any:
        kind, name = node
        if kind == "param":
            return values[name] if numeric else found.leaf("symbol", name)
        if kind == "time":
            clock = found.leaf("clock", found.clock)
            return system.dt * clock if graph.is_discrete and system.dt else clock
        if kind == "state":
            past = system.past.get(name)
            return found.signal(past.signal, past.lag) if past else found.signal(name)
        if kind == "lag":
            return found.signal(inputs[name.input], name.lag)
        delay = graph.delays.get(name)
        return found.signal(inputs[name], 0 if delay is None else values[delay] if numeric else delay)

    nodes = replayed(graph.nodes, found.listing, leaf)
    for name, place in zip(graph.states, graph.updates, strict=True):
        low, high = graph.limits.get(name, (-math.inf, math.inf))
        if not graph.is_discrete:
            found.equate(found.leaf("rate", Signal(name)), nodes[place])
            if math.isfinite(low) or math.isfinite(high):
                found.limits.append((low, found.signal(name).place, high))
        elif name not in system.past:
            ends = (end if math.isfinite(end) else None for end in (low, high))
            found.equate(found.signal(name, -1), nodes[place].clip(*ends))
    for name, place in (*graph.outputs, *graph.hidden):
        if graph.nodes[place] != ("state", name):
            is_taken = name in graph.values or name in graph.inputs
            found.equate(found.signal(found.fresh([f"{name}_out"]) if is_taken else name), nodes[place])
    return found
