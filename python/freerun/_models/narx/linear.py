"""Choosing a linear model's order and delays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..._base.errors import FreerunError
from ..lagged import Lag
from .candidates import MOST_CANDIDATES
from .choice import FAR_FROM_ZERO, Choice, Job, choice_from
from .delays import likely_delays
from .frols import MOST_TERMS
from .front import Front
from .own_terms import OwnTerms
from .problem import EXACT, Problem
from .search import Search
from .terms import Library, Term

_HIGHEST_CHOSEN_ORDER = 12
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
    highest = max(min(_HIGHEST_CHOSEN_ORDER, max(training.lengths) // 12), 1) if form.order is None else form.order
    size = highest * outputs + (highest + 1) * sum(training.moves) + 1
    if form.order is not None and size > MOST_TERMS:
        raise FreerunError(
            f"Order {highest} takes {size:,} terms for each output, and the limit is {MOST_TERMS}. "
            "Lower order, or use fewer channels."
        )
    likely = likely_delays(training, job.threads) if stated is None else stated
    ends = [delay + highest + (stated is None) * min(max(training.lengths) // 100, 4) for delay in likely]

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
    # With the held-out blocks' own charge of two, this is the Bayesian information criterion's.
    front = Front(problem, np.full(len(library), max(math.log(problem.samples) - 2, 2)), least=form.order is not None)
    if form.order is not None:
        front.most_terms = max(front.most_terms, min(size * outputs, problem.samples // 3))
    search, shapes = Search(front, None, job.control.progress), dict[tuple[int, ...], _Shape]()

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

    def attempt(tried: list[_Shape], are_neighbours: bool = False) -> None:
        fresh = {}
        for shape in filter(is_allowed, tried):
            used = [(Lag(o, lag),) for o in range(outputs) for lag in range(1, shape.order + 1)]
            for channel in compress(range(inputs), training.moves):
                used += [(Lag(outputs + channel, lag),) for lag in shape.windows[channel]]
            terms = (numbers[o, factors] for o in range(outputs) for factors in [*used, *[()] * shape.has_offset])
            fresh[tuple(sorted(terms))] = shape
        shapes.update(fresh)
        search.try_whole(list(fresh), are_neighbours)
        job.control.progress.show("Trying orders and delays", best=100 * front.best.cost)

    try:
        for order in range(1, highest + 1) if form.order is None else [highest]:
            firsts = [[max(delay - early, 0) for delay in likely] for early in (0, order, max(ends, default=0))]
            attempt([_Shape(order, tuple(range(d, d + order + 1) for d in first), True) for first in firsts])
            best = shapes.get(tuple(front.best.fit.terms))
            if best and (order >= best.order + _PATIENCE or front.best.cost <= EXACT):
                break
        visited = set[_Shape]()
        while fresh := [s for m in front.ranked()[:2] if (s := shapes.get(tuple(m.fit.terms))) and s not in visited]:
            visited.update(fresh)
            attempt([neighbour for shape in fresh for neighbour in _neighbours(shape)], True)
    except KeyboardInterrupt:
        job.control.is_interrupted = True
    if form.order is not None and not front.best.size and not job.control.is_interrupted:
        raise FreerunError(
            f"No stable model of order {form.order} was found for these {problem.samples} samples. Lower the order or, "
            'if the plant itself is unstable, fit with criterion="one_step".'
        )
    return choice_from(front, "orders and delays")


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
