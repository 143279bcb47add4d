"""Finding a dead time that is longer than the lags that a search would try."""

import math
import time
from collections.abc import Iterable

import numpy as np

from ... import _core
from ..._estimation.training import Training
from ..._search.control import Control, Halted
from ..lags import Lag
from .own_terms import OwnTerms
from .problem import Fit, Problem
from .terms import Library, Term, Vocabulary

_LONGEST_DELAY = 300  # Each lag up to the delay is a state that every run must shift.
_OUTPUT_LAGS = 8  # Enough for an autoregression to whiten most outputs.
# In noise variances. The best of n lags saves 2 log n by chance, and `_MARGIN` more in one record of about a hundred.
# Below `_CLEAR` the input matters, but a neighbouring lag of a smooth input may save as much.
_MARGIN, _CLEAR = 6, 200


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
    library = Library(words, [*past, *(lag for lags in each for lag in lags)], [])
    known = [[library.number(Term(output)), *library.products(output, past, [1])] for output in range(outputs)]
    tried = [[library.products(output, lags, [1]) for lags in each] for output in range(outputs)]
    problem = Problem(library, training, True, threads)
    gains = [0.0] * inputs
    try:
        for output, channel in np.ndindex(outputs, inputs):
            forward = _core.Forward(problem.one_step, output, tried[output][channel])
            for term in known[output]:
                forward.add(term)
            before = forward.cost
            chosen = forward.add_best(_seconds_until(deadline))
            gain = problem.samples // outputs * (1 - forward.cost / before) if before > 0 else 0
            if chosen is not None and gain > max(2 * math.log(longest) + _MARGIN, gains[channel]):
                gains[channel] = gain
                delays[channel] = library.term(chosen).factors[0].lag
        one_step = delays.copy()
        for channel in range(inputs):
            if gains[channel] < _CLEAR:
                delays[channel] = _as_first_order(problem, one_step, channel, longest, deadline)
    except (TimeoutError, KeyboardInterrupt) as stop:
        if control is None:
            raise
        with control.stoppable():
            raise Halted("time") if isinstance(stop, TimeoutError) else stop from None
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
        costs.update(zip(fresh, (cost for _, cost in refined), strict=True))
        return min(costs, key=costs.__getitem__)

    # A geometric grid, whose gaps of about half the delay are then bisected.
    best = best_with({delays[channel], 0, *np.geomspace(1, longest, 12).astype(int).tolist()})
    for step in (best // 4, best // 8, best // 16, 1, 1):
        best = best_with([best - step, best + step])
    # A model that leaves 30 % of the variance, or gains under 10 %, says more of its own faults than of the delay.
    return best if costs[best] < min(0.3, 0.9 * costs[delays[channel]]) else delays[channel]
