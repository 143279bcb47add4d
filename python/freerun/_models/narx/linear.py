"""Choosing a linear model's order and delays. The other families take their dead times from `likely_delays` too."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..._base.errors import FreerunError
from ..._estimation.training import Training
from ..._search.control import Control
from ..lags import Lag
from .front import Front
from .methods import MOST_TERMS, Path
from .problem import EXACT, FAR_FROM_ZERO, Choice, Fit, Job, Problem
from .terms import MOST_CANDIDATES, Library, OwnTerms, Term, Vocabulary

# Six modes are about the most that one difference equation holds accurately. Each order brings two coefficients, and
# each of those needs several samples.
_HIGHEST_CHOSEN_ORDER, _SAMPLES_PER_ORDER = 12, 12
# Lightly damped modes come in pairs, so an order or two can add nothing before the next adds much.
_PATIENCE = 4
_LONGEST_DELAY = 300  # Each lag up to the delay is a state that every run must shift.
_OUTPUT_LAGS = 8  # Enough for an autoregression to whiten most outputs.
# In noise variances. The best of n lags saves 2 log n by chance, and `_MARGIN` more in one record of about a hundred.
# Below `_CLEAR` the input matters, but a neighbouring lag of a smooth input may save as much.
_MARGIN, _CLEAR = 6, 200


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
    affordable = max(min(_HIGHEST_CHOSEN_ORDER, max(training.lengths) // _SAMPLES_PER_ORDER), 1)
    highest = affordable if form.order is None else form.order
    size = highest * outputs + (highest + 1) * sum(training.moves) + 1
    if form.order is not None and size > MOST_TERMS:
        found = f"Order {highest} takes {size:,} terms for each output"
        raise FreerunError(f"{found}, and the limit is {MOST_TERMS}. Lower order, or use fewer channels.")
    likely = likely_delays(training, job.threads, job.control) if stated is None else stated
    # An estimated delay may be a few samples short. Room for that costs a record at most 1 % of its rows.
    spare = min(max(training.lengths) // 100, 4) if stated is None else 0
    ends = [delay + highest + spare for delay in likely]

    lags = [Lag(output, lag) for output in range(outputs) for lag in range(1, highest + 1)]
    lags += [Lag(outputs + channel, lag) for channel, end in enumerate(ends) for lag in range(end + 1)]
    if (count := outputs * (len(lags) + 1)) > MOST_CANDIDATES:
        found = f"These channels and delays make {count:,} candidate terms"
        raise FreerunError(f"{found}, and the limit is {MOST_CANDIDATES:,}. Fit fewer outputs at a time.")
    library = Library(words, lags)
    numbers = {(o, factors): library.number(Term(o, factors)) for o in range(outputs) for factors in [(), *zip(lags)]}
    # The terms come in a set order, so none is picked from many.
    front = Front(library, job, [1] * len(numbers), least=0 if form.order is None else size * outputs)
    shapes: dict[tuple[int, ...], _Shape] = {}

    def is_allowed(shape: _Shape) -> bool:
        has_order = 0 <= shape.order <= highest if form.order is None else shape.order == highest
        has_delays = stated is None or [window.start for window in shape.windows] == stated
        pairs = zip(shape.windows, ends, strict=True)
        is_within = all(w and w.start >= 0 and w[-1] <= min(end, w.start + highest) for w, end in pairs)
        return has_order and has_delays and is_within and (shape.has_offset or not any(words.centres))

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
        front.try_whole(fresh, ())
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
        found = f"No stable model of order {form.order} was found for these {front.problem.samples} samples."
        advice = 'Lower the order or, if the plant itself is unstable, fit with criterion="one_step".'
        raise FreerunError(f"{found} {advice}")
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


def likely_delays(training: Training, threads: int | None, control: Control | None = None) -> list[int]:
    """For each input, the lag that adds most to an autoregression of the outputs; zero if none clearly does.

    With a `control`, it takes at most half of the time left, and gives the delays so far if it is stopped.
    """
    outputs, inputs = len(training.outputs), len(training.inputs)
    delays = [0] * inputs
    # A delay turns that much of each record into history.
    longest = min(max(training.lengths) // 8, _LONGEST_DELAY)
    if longest < 3 or not inputs:
        return delays
    deadline = time.monotonic() + (control.seconds_left / 2 if control else math.inf)
    words = Vocabulary(training.outputs, training.inputs, tuple(training.signals.mean(axis=0)), OwnTerms())
    past = [Lag(output, lag) for output in range(outputs) for lag in range(1, min(_OUTPUT_LAGS, longest) + 1)]
    each = [[Lag(outputs + channel, lag) for lag in range(longest + 1)] for channel in range(inputs)]
    library = Library(words, [*past, *(lag for lags in each for lag in lags)])
    known = [[library.number(Term(output)), *library.products(output, past, [1])] for output in range(outputs)]
    tried = [[library.products(output, lags, [1]) for lags in each] for output in range(outputs)]
    problem = Problem(library, training, True, threads)
    gains = [0.0] * inputs
    with Job(training, True, threads, control).stoppable() if control else nullcontext():
        for output, channel in np.ndindex(outputs, inputs):
            path = Path(problem.one_step, output, tried[output][channel], known[output])
            forward, before = path.forward, path.costs[-1]
            chosen = forward.add_best(_seconds_until(deadline))
            gain = problem.samples // outputs * (1 - forward.cost / before) if before > 0 else 0
            if chosen is not None and gain > max(2 * math.log(longest) + _MARGIN, gains[channel]):
                gains[channel] = gain
                delays[channel] = library.term(chosen).factors[0].lag
        one_step = delays.copy()
        for channel in range(inputs):
            if gains[channel] < _CLEAR:
                delays[channel] = _as_first_order(problem, one_step, channel, longest, deadline)
    return delays


def _seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _as_first_order(problem: Problem, delays: list[int], channel: int, longest: int, deadline: float) -> int:
    """The delay of the best output-error model of first order. Noise hides it from a one-step fit to a slow output."""
    outputs = problem.outputs
    costs: dict[int, float] = {}

    def best_with(tried: Iterable[int]) -> int:
        fresh = [delay for delay in tried if 0 <= delay <= longest and delay not in costs]
        guesses = []
        for delay in fresh:
            lags = [Lag(outputs + other, delay if other == channel else own) for other, own in enumerate(delays)]
            terms = [Term(o, factors) for o in range(outputs) for factors in [(Lag(o, 1),), (), *zip(lags)]]
            # A time constant of ten samples, since only a slow output gets here.
            poles = [0.9 if term.factors == (Lag(term.output, 1),) else 0.0 for term in terms]
            guesses.append([Fit([*map(problem.library.number, terms)], poles, problem.no_starts)])
        # Rough fits are enough to rank the delays.
        refined = problem.refined(guesses, 15, 1e-3, _seconds_until(deadline))
        _seconds_until(deadline)
        costs.update(zip(fresh, (member.cost for member in refined), strict=True))
        return min(costs, key=costs.__getitem__)

    # A geometric grid, whose gaps of about half the delay are then bisected.
    best = best_with({delays[channel], 0, *np.geomspace(1, longest, 12).astype(int).tolist()})
    for step in (best // 4, best // 8, best // 16, 1, 1):
        best = best_with([best - step, best + step])
    # A model that leaves 30 % of the variance, or gains under 10 %, says more of its own faults than of the delay.
    return best if costs[best] < min(0.3, 0.9 * costs[delays[channel]]) else delays[channel]
