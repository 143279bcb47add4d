"""The arithmetic of the families that have no traced equations of their own, as graphs."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._engine.simulator import Simulator
from .._models.greybox import GreyBox
from .._models.greybox.correction import _FADE, _FREE, Correction
from .._models.greybox.physics import output_limits
from .._models.lagged import Lag
from .._models.narx.equation import Equation
from .._models.whitebox.model import WhiteBox
from .._tracing import Listing, Node, Traced


def static(count: int, function: Callable[[list[Traced]], Iterable[Any]]) -> _core.Equations:
    """A function of `count` numbers, as equations that have only inputs and outputs."""
    listing = Listing()
    results = function([Traced(listing, listing.add(("variable", index))) for index in range(count)])
    places = [Traced.of(result, listing).place for result in results]
    return _core.Equations((0, 0, count), listing.nodes, [], places, [])


def replayed(nodes: Sequence[Node], listing: Listing, leaf: Callable[[int, Node], Any]) -> list[Traced]:
    """Each node as a member of `listing`. `leaf` gives a value for any that is neither a number nor an operation."""
    values: list[Traced] = []
    for place, (kind, detail) in enumerate(nodes):
        if kind in ("param", "state", "input", "time", "y", "u", "number"):
            values.append(Traced.of(detail if kind == "number" else leaf(place, (kind, detail)), listing))
        else:
            values.append(values[detail[0]].apply(kind, *(values[other] for other in detail[1:])))
    return values


def narx_lags(equation: Equation) -> list[Lag]:
    """What it reads. An output at lag zero only marks a term of the denominator."""
    return [lag for lag in equation.library.lags if lag.lag or lag.signal >= len(equation.words.outputs)]


def narx_outputs(equation: Equation, listing: Listing, past: Callable[[Lag], Any]) -> list[Any]:
    """Each output, from the lagged signals that `past` gives."""
    words, count = equation.words, len(equation.words.outputs)
    used = [term.own for term in equation.coefficients if term.own is not None]
    leaves = words.own.lags(used, words.outputs, words.inputs)
    own = replayed(words.own.nodes, listing, lambda place, _: past(leaves[place]) if place in leaves else 0.0)

    def centred(lag: Lag) -> Any:
        centre = words.centres[lag.signal] if lag.signal < len(words.centres) else 0.0
        return past(lag) - centre if centre else past(lag)

    above, below = [list[Any]() for _ in range(count)], [list[Any]([1.0]) for _ in range(count)]
    for term, coefficient in equation.coefficients.items():
        factors = [centred(lag) for lag in term.factors if lag != Lag(term.output, 0)]
        factors += [] if term.own is None else [own[words.own.results[term.own][1]]]
        product = math.prod(factors, start=-coefficient if term.is_below else coefficient)
        (below if term.is_below else above)[term.output].append(product)
    ratios = (total(a) / total(b) if len(b) > 1 else total(a) for a, b in zip(above, below, strict=True))
    return [ratio + centre if centre else ratio for ratio, centre in zip(ratios, words.centres, strict=False)]


def narx_graph(equation: Equation) -> _core.Equations:
    """From `narx_lags` to the outputs. One more input, which it does not read, lets it have no lags."""
    lags = narx_lags(equation)
    return static(len(lags) + 1, lambda v: narx_outputs(equation, v[0].listing, dict(zip(lags, v, strict=False)).get))


def total(terms: Sequence[Any]) -> Any:
    return sum(terms[1:], terms[0]) if terms else 0.0


def observer(model: WhiteBox, states: Sequence[str]) -> Simulator:
    """The model's equations, with some states or hidden signals as further outputs."""
    graph = model._graph
    places = dict([*graph.state_places, *graph.hidden])
    return Simulator(graph.observing([*graph.outputs, *((name, places[name]) for name in states)]))


def known_signals(model: GreyBox) -> list[str]:
    """What a black part can read: the inputs, then the white box's outputs and states."""
    return [*model.inputs, *(f"white {name}" for name in model.outputs), *(f"state {name}" for name in model._states)]


def _held(model: GreyBox, correction: Correction, known: Sequence[Traced]) -> tuple[list[Any], Any]:
    """A black part's inputs, held near their training range, and its weight."""
    count, by_name = len(model.outputs), dict(zip(known_signals(model), known, strict=True))
    held, excess = list[Any](), 0.0
    lows, highs = correction.trust.lows[count:], correction.trust.highs[count:]
    for name, low, high in zip(correction.black.inputs, lows, highs, strict=True):
        held.append(by_name[name].clip(low - _FREE * (high - low), high + _FREE * (high - low)))
        excess = np.maximum(excess, abs(by_name[name] - held[-1]) / (high - low)) if high > low else excess
    return held, np.exp(-np.square(np.minimum(excess / _FADE, 30)))


def black_inputs(model: GreyBox, correction: Correction) -> _core.Equations:
    """From the `known_signals`."""
    return static(len(known_signals(model)), lambda known: _held(model, correction, known)[0])


def blend(model: GreyBox) -> _core.Equations:
    """From the `known_signals` and then each black part's outputs, which may be NaN, to the grey box's."""
    count, first = len(model.outputs), len(known_signals(model))

    def outputs(values: list[Any]) -> list[Any]:
        whites = values[len(model.inputs) :][:count]
        sums = list(whites)
        for place, correction in enumerate(model._corrections):
            weight = correction.trust.share * _held(model, correction, values[:first])[1]
            for output, run in enumerate(values[first + place * count :][:count]):
                low, high = correction.trust.lows[output], correction.trust.highs[output]
                change = run - whites[output] if correction.mode == "feature" else run
                sums[output] += weight * np.nan_to_num(change.clip(low - (high - low) / 2, high + (high - low) / 2))
        limits = [[end if math.isfinite(end) else None for end in ends] for ends in output_limits(model._white).T]
        return [value.clip(*ends) for value, ends in zip(sums, limits, strict=True)]

    return static(first + count * len(model._corrections), outputs)
