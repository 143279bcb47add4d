"""Refusing equations whose stiff step would be too large to compile."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from operator import or_

from .._base.errors import FreerunError
from .graph import Graph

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
