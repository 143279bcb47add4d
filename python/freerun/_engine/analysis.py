"""What a graph implies without being run: the limits of its states, and the size of its stiff step."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._base.param import Param
from .graph import Graph

# The operations whose extremes lie at the ends of their arguments' ranges.
_MONOTONIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
}


def implied_limits(graph: Graph) -> list[tuple[float, float]]:
    """Each state's limits, with a floor at zero where the equations have no value below it.

    That is so for a state under a bare root, as in `sqrt(2 * g * level)`. A tank that empties would
    otherwise overshoot by a rounding error, and fail.
    """
    limits = {name: graph.limits.get(name, (-math.inf, math.inf)) for name in graph.states}
    for place in [] if graph.is_discrete else _always_evaluated(graph):
        kind, detail = graph.nodes[place]
        if kind == "sqrt" or (kind == "pow" and _is_fraction(graph, detail[1])):
            name = _state_with_same_sign(graph, detail[0])
            if name and _least(graph, name) >= 0 and limits[name][0] < 0 < limits[name][1]:
                limits[name] = (0.0, limits[name][1])
    return list(limits.values())


def output_limits(graph: Graph, values: Mapping[str, float]) -> Array:
    """The least and the greatest that each output can be, by row: interval arithmetic on the states' limits."""
    ranges, anything = list[tuple[float, float]](), (-math.inf, math.inf)
    for kind, detail in graph.nodes:
        if kind == "number" or (kind == "param" and detail in values and detail not in graph.local):
            value = detail if kind == "number" else values[detail]
            ranges.append((value, value))
        elif kind in _MONOTONIC:
            with np.errstate(all="ignore"):
                corners = _MONOTONIC[kind](*np.meshgrid(*(ranges[place] for place in detail)))
            ranges.append(anything if np.isnan(corners).any() else (float(corners.min()), float(corners.max())))
        else:
            ranges.append(graph.limits.get(detail, anything) if kind == "state" else anything)
    return np.array([ranges[place] for _, place in graph.outputs]).T


def _always_evaluated(graph: Graph) -> set[int]:
    """The nodes whose NaN would reach an update, whichever way the switches go."""
    places = set(graph.updates)
    for place in reversed(range(len(graph.nodes))):
        kind, detail = graph.nodes[place]
        if place in places and isinstance(detail, tuple) and kind != "select":
            places.update(() if kind in ("less", "less_equal", "equal", "not_equal") else detail)
    return places


def _least(graph: Graph, name: str) -> float:
    value = graph.values[name]
    return value.low if isinstance(value, Param) else value


def _is_fraction(graph: Graph, place: int) -> bool:
    """Whether an exponent is positive and, but for a chance value, not whole."""
    kind, detail = graph.nodes[place]
    value = graph.params[detail] if kind == "param" else detail if kind == "number" else 0.0
    return value.low >= 0 if isinstance(value, Param) else value > 0 and value % 1 != 0


def _state_with_same_sign(graph: Graph, place: int) -> str | None:
    """The state that a node is a positive multiple of, if any."""
    states: list[str] = []
    factors = [(place, False)]
    # Bounded, since a product of shared products can have exponentially many factors.
    for _ in range(64):
        if not factors:
            return states[0] if len(states) == 1 else None
        place, is_divisor = factors.pop()
        kind, detail = graph.nodes[place]
        if kind in ("mul", "div"):
            factors += [(detail[0], is_divisor), (detail[1], is_divisor or kind == "div")]
        elif kind == "state" and not is_divisor:
            states.append(detail)
        elif not ((kind == "number" and detail > 0) or (kind == "param" and _least(graph, detail) >= 0)):
            return None
    return None


# Beyond this many states, the extension never turns to the stiff step by itself.
_MOST_AUTOMATIC_STATES = 100
_MOST_STATES, _MOST_OPERATIONS = 5000, 5_000_000


def check_stiff_size(graph: Graph) -> None:
    count = len(graph.states)
    if graph.integrator != "rosenbrock" and (graph.integrator or count > _MOST_AUTOMATIC_STATES):
        return
    if count * len(graph.nodes) + count**3 <= _MOST_OPERATIONS:
        return
    if count > _MOST_STATES or any(total > _MOST_OPERATIONS for total in accumulate(_operations(graph))):
        raise FreerunError(
            f"The stiff step takes up to {_MOST_STATES:,} states and {_MOST_OPERATIONS:,} operations, and these "
            f'{count:,} states need more. Give integrator="rk4", or let each equation read fewer states.'
        )


def _operations(graph: Graph) -> Iterator[int]:
    """For the Jacobian and then its factors, neither of which spends any on a zero. A set of states is a bit mask."""
    bits, reads = {name: 1 << place for place, name in enumerate(graph.states)}, list[int]()
    for kind, detail in graph.nodes:
        arguments = detail if isinstance(detail, tuple) else ()
        reads.append(bits[detail] if kind == "state" else reduce(or_, (reads[place] for place in arguments), 0))
        yield reads[-1].bit_count()
    rows = [reads[place] for place in graph.updates]
    for pivot in range(len(rows)):
        rest = rows[pivot] >> pivot << pivot
        for row in (row for row in range(pivot + 1, len(rows)) if rows[row] >> pivot & 1):
            rows[row] |= rest
            yield 2 * rest.bit_count()
