"""A model's equations as one graph on named signals, for SymPy and LaTeX to print."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._base.errors import FreerunError
from .._models.base import Model
from .._models.blocks.curves import Polynomial, Static
from .._models.blocks.model import BlockModel
from .._models.lagged import Lag
from .._models.narx.model import PolynomialModel
from .._models.whitebox.model import WhiteBox
from .._tracing import Listing, Traced
from ._graphs import narx_outputs, replayed, total

LEAVES = ("number", "symbol", "clock", "signal", "rate")
# In nodes: a part that is used twice gets a name of its own past the first size, and any part past the second.
_LARGEST_REPEATED, _LARGEST = 14, 3000


class Signal(NamedTuple):
    name: str
    lag: int | float | str = 0
    """How far back: in samples, in time, or by a parameter's name."""


class Formulas:
    """Beside operations, a node is a number, a "symbol", the "clock", a "signal" or a signal's "rate" of change."""

    def __init__(self, is_discrete: bool, names: Iterable[str]) -> None:
        self.listing, self.is_discrete, self._taken = Listing(), is_discrete, set(names)
        self.clock = self.fresh(["k", "n", "j"] if is_discrete else ["t", "tau"])
        self.equations: list[tuple[int, int]] = []
        self.limits: list[tuple[float, int, float]] = []
        self.values: dict[str, float] = {}

    def fresh(self, wanted: list[str]) -> str:
        """The first of these names that nothing else has."""
        primed = (wanted[0] + "'" * count for count in itertools.count(1))
        self._taken.add(name := next(n for n in itertools.chain(wanted, primed) if n not in self._taken))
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
            sizes[place] = 1 + sum(sizes[argument] for argument in (() if kind in LEAVES else detail))
            if sizes[place] > (_LARGEST_REPEATED if uses[place] > 1 else _LARGEST):
                named[place], sizes[place] = Signal(self.fresh([f"w{len(named) + 1}"])), 1
        return needed, named


def formulas(model: Model, numeric: bool) -> Formulas:
    if isinstance(model, WhiteBox):
        return _white_box(model, numeric)
    if isinstance(model, PolynomialModel):
        return _narx(model)
    if isinstance(model, BlockModel):
        return _blocks(model)
    raise FreerunError(f"A {type(model).__name__} is not one of freerun's model families, so it has no equations.")


def _white_box(model: WhiteBox, numeric: bool) -> Formulas:
    graph, values = model._graph, model.params
    found = Formulas(graph.is_discrete, [*graph.values, *graph.inputs, *graph.output_names, *dict(graph.hidden)])
    if numeric:
        model._require([*values, *graph.states])
    else:
        found.values = values
    # States, inputs and outputs each have names of their own, which can meet on the page.
    inputs = {name: found.fresh([f"{name}_in"]) if name in graph.values else name for name in graph.inputs}

    def leaf(_: int, node: tuple[str, Any]) -> Any:
        kind, name = node
        if kind == "param":
            return values[name] if numeric else found.leaf("symbol", name)
        if kind == "time":
            clock = found.leaf("clock", found.clock)
            return model._dt * clock if graph.is_discrete and model._dt else clock
        if kind == "state":
            return found.signal(name)
        delay = graph.delays.get(name)
        return found.signal(inputs[name], 0 if delay is None else values[delay] if numeric else delay)

    nodes = replayed(graph.nodes, found.listing, leaf)
    for name, place in zip(graph.states, graph.updates, strict=True):
        low, high = graph.limits.get(name, (-math.inf, math.inf))
        if graph.is_discrete:
            found.equate(
                found.signal(name, -1), nodes[place].clip(*(e if math.isfinite(e) else None for e in (low, high)))
            )
        else:
            found.equate(found.leaf("rate", Signal(name)), nodes[place])
            found.limits += [(low, found.signal(name).place, high)] * (math.isfinite(low) or math.isfinite(high))
    for name, place in (*graph.outputs, *graph.hidden):
        if graph.nodes[place] != ("state", name):
            is_taken = name in graph.values or name in graph.inputs
            found.equate(found.signal(found.fresh([f"{name}_out"]) if is_taken else name), nodes[place])
    return found


def _narx(model: PolynomialModel) -> Formulas:
    equation = model._equation.process.expanded
    names = equation.words.signals
    found = Formulas(True, names)

    def past(lag: Lag) -> Traced:
        return found.signal(names[lag.signal], lag.lag)

    for name, value in zip(model.outputs, narx_outputs(equation, found.listing, past), strict=True):
        found.equate(found.signal(name), value)
    return found


def _blocks(model: BlockModel) -> Formulas:
    chain, found = model._fitted.chain, Formulas(True, model.inputs + model.outputs)
    inner = [found.fresh([f"z{place}"]) for place in range(1, len(chain.blocks) + bool(chain.offset))]
    names, late = [*model.inputs, *inner, *model.outputs], chain.delay
    for block, given, made in zip(chain.blocks, names, names[1:], strict=False):
        if isinstance(block, Static):
            value = _curve(block, found.signal(given, late))
        else:
            terms = [-a * found.signal(made, lag) for lag, a in enumerate(block.denominator.tolist()) if lag and a]
            terms += [b * found.signal(given, late + lag) for lag, b in enumerate(block.numerator.tolist()) if b]
            value = total(terms)
        found.equate(found.signal(made), value)
        late = 0
    if chain.offset:
        found.equate(found.signal(names[-1]), found.signal(names[-2]) + chain.offset)
    return found


def _curve(block: Static, z: Traced) -> Any:
    curve = block.shape.folded(block)
    if isinstance(curve.shape, Polynomial):
        return total([math.prod([z] * power, start=value) for power, value in enumerate(curve.values) if value])
    is_plain = (curve.centre, curve.width, curve.level, curve.height) == (0, 1, 0, 1)
    return curve.shape.value(curve.values, z) if is_plain else curve(z)
