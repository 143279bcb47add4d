"""Choosing a linear model's order and delays."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from ..._base.errors import FreerunError
from ..lags import Lag
from .candidates import MOST_CANDIDATES
from .delays import likely_delays
from .frols import MOST_TERMS
from .front import Front
from .own_terms import OwnTerms
from .problem import EXACT, FAR_FROM_ZERO, Choice, Job, Problem
from .terms import Library, Term

# Six modes are about the most that one difference equation holds accurately. Each order brings two coefficients, and
# each of those needs several samples.
_HIGHEST_CHOSEN_ORDER, _SAMPLES_PER_ORDER = 12, 12
# Lightly damped modes come in pairs, so an order or two can add nothing before the next adds much.
_PATIENCE = 4


@dataclass(frozen=True)
class LinearForm:
    order: int | None
    delay: int | list[int] | None


class _Shape(NamedTuple):
    order: int
    windows: tuple[range, ...]
    """Each input's lags."""
    has_offset: bool


def by_order_and_delay(form: LinearForm, job: Job) -> Choice:
    training, words = job.training, job.words(OwnTerms(), FAR_FROM_ZERO)
    outputs, inputs = len(training.outputs), len(training.inputs)
    stated = [form.delay] * inputs if isinstance(form.delay, int) else form.delay
    if stated is not None and len(stated) != inputs:
        raise FreerunError(f"delay has {len(stated)} entries, but the data has {inputs} input(s). Give one for each.")
    highest = (
        max(min(_HIGHEST_CHOSEN_ORDER, max(training.lengths) // _SAMPLES_PER_ORDER), 1)
        if form.order is None
        else form.order
    )
    size = highest * outputs + (highest + 1) * sum(training.moves) + 1
    if form.order is not None and size > MOST_TERMS:
        raise FreerunError(
            f"Order {highest} takes {size:,} terms for each output, and the limit is {MOST_TERMS}. "
            "Lower order, or use fewer channels."
        )
    likely = likely_delays(training, job.threads, job.control) if stated is None else stated
    # An estimated delay may be a few samples short. Room for that costs a record at most 1 % of its rows.
    spare = min(max(training.lengths) // 100, 4) if stated is None else 0
    ends = [delay + highest + spare for delay in likely]

    lags = [Lag(output, lag) for output in range(outputs) for lag in range(1, highest + 1)]
    lags += [Lag(outputs + channel, lag) for channel, end in enumerate(ends) for lag in range(end + 1)]
    if (count := outputs * (len(lags) + 1)) > MOST_CANDIDATES:
        raise FreerunError(
            f"These channels and delays make {count:,} candidate terms, and the limit is {MOST_CANDIDATES:,}. "
            "Fit fewer outputs at a time."
        )
    library = Library(words, lags, [])
    numbers = {(o, factors): library.number(Term(o, factors)) for o in range(outputs) for factors in [(), *zip(lags)]}
    problem = Problem(library, training, job.is_free, job.threads)
    # The terms come in a set order, so none is picked from many.
    front = Front(problem, job.control, [1] * len(library), least=0 if form.order is None else size * outputs)
    shapes: dict[tuple[int, ...], _Shape] = {}

    def is_allowed(shape: _Shape) -> bool:
        return (
            (0 <= shape.order <= highest if form.order is None else shape.order == highest)
            and all(
                w and w.start >= 0 and w[-1] <= min(end, w.start + highest)
                for w, end in zip(shape.windows, ends, strict=True)
            )
            and (stated is None or [window.start for window in shape.windows] == stated)
            and (shape.has_offset or not any(words.centres))
        )

    def attempt(tried: list[_Shape]) -> None:
        fresh = {}
        for shape in filter(is_allowed, tried):
            used: list[tuple[Lag, ...]] = [(Lag(o, lag),) for o in range(outputs) for lag in range(1, shape.order + 1)]
            for channel in compress(range(inputs), training.moves):
                used += [(Lag(outputs + channel, lag),) for lag in shape.windows[channel]]
            if shape.has_offset:
                used.append(())
            fresh[tuple(sorted(numbers[o, factors] for o in range(outputs) for factors in used))] = shape
        shapes.update(fresh)
        front.try_whole(fresh)
        job.control.progress.show("Trying orders and delays", best=100 * front.best.cost)

    with job.stoppable():
        for order in range(1, highest + 1) if form.order is None else [highest]:
            # Without delays too, since the lag of a slow plant can pass for a dead time.
            firsts = [likely, [0] * inputs]
            attempt([_Shape(order, tuple(range(d, d + order + 1) for d in first), True) for first in firsts])
            best = shapes.get(tuple(front.best.fit.terms))
            if best and (order >= best.order + _PATIENCE or front.best.cost <= EXACT):
                break
        # A local search around the best two, as one change alone may be a step back.
        visited: set[_Shape | None] = {None}
        while True:
            leaders = [tuple(member.fit.terms) for member in sorted(front.members.values(), key=front.score)[:2]]
            fresh = [shapes[terms] for terms in leaders if shapes.get(terms) not in visited]
            if not fresh:
                break
            visited.update(fresh)
            attempt([neighbour for shape in fresh for neighbour in _neighbours(shape)])
    if form.order is not None and not front.best.size and not job.control.status:
        raise FreerunError(
            f"No stable model of order {form.order} was found for these {problem.samples} samples. Lower the order or, "
            'if the plant itself is unstable, fit with criterion="one_step".'
        )
    return front.choice("orders and delays", [front])


def _neighbours(shape: _Shape) -> Iterator[_Shape]:
    yield shape._replace(has_offset=not shape.has_offset)
    for change in (-1, 1):
        yield shape._replace(order=shape.order + change)
        windows = tuple(range(window.start, window.stop + change) for window in shape.windows)
        yield _Shape(shape.order + change, windows, shape.has_offset)
        for place, window in enumerate(shape.windows):
            for start, stop in ((change, 0), (0, change), (change, change)):
                moved = range(window.start + start, window.stop + stop)
                yield shape._replace(windows=(*shape.windows[:place], moved, *shape.windows[place + 1 :]))
