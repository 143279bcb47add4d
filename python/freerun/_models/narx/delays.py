"""Finding a dead time that is longer than the lags that a search would try."""

import math
from collections.abc import Iterable

import numpy as np

from ..lagged import Lag, Training
from .frols import FROLS, forward_path
from .own_terms import OwnTerms
from .problem import Fit, Problem
from .terms import Library, Term, Vocabulary

_LONGEST_DELAY, _OUTPUT_LAGS = 300, 8
# In noise variances: a one-step gain that leaves no doubt.
_CLEAR = 200


def likely_delays(training: Training, threads: int | None) -> list[int]:
    """For each input, the lag that adds most to what the past outputs foretell; zero if none clearly does."""
    outputs, inputs = len(training.outputs), len(training.inputs)
    longest = min(max(training.lengths) // 8, _LONGEST_DELAY)
    if longest < 3 or not inputs:
        return [0] * inputs
    words = Vocabulary(training.outputs, training.inputs, tuple(training.signals.mean(axis=0)), OwnTerms())
    past = [Lag(output, lag) for output in range(outputs) for lag in range(1, min(_OUTPUT_LAGS, longest) + 1)]
    each = [[Lag(outputs + channel, lag) for lag in range(longest + 1)] for channel in range(inputs)]
    library = Library(words, [*past, *(lag for lags in each for lag in lags)], [])
    known = [[library.number(Term(output)), *library.products(output, past, [1])] for output in range(outputs)]
    tried = [[library.products(output, lags, [1]) for lags in each] for output in range(outputs)]
    problem = Problem(library, training, True, threads)
    samples, best = problem.samples // outputs, [(0.0, 0)] * inputs
    for output, channel in ((output, channel) for output in range(outputs) for channel in range(inputs)):
        path = forward_path(problem.one_step, output, tried[output][channel], samples, FROLS(), 1, first=known[output])
        if len(path.terms) > len(known[output]) and path.costs[-2] > 0:
            gain = samples * (1 - path.costs[-1] / path.costs[-2])
            if gain > 2 * math.log(longest) + 6:
                best[channel] = max(best[channel], (gain, library.term(path.terms[-1]).factors[0].lag))
    delays = [lag for _, lag in best]
    return [
        _as_first_order(problem, delays, channel, longest) if gain < _CLEAR else lag
        for channel, (gain, lag) in enumerate(best)
    ]


def _as_first_order(problem: Problem, delays: list[int], channel: int, longest: int) -> int:
    """The delay with which a first-order lag runs best. Noise hides it from a one-step fit to a slow output."""
    library, outputs = problem.library, problem.outputs
    costs: dict[int, float] = {}

    def attempt(tried: Iterable[int]) -> int:
        fresh, guesses = [delay for delay in tried if 0 <= delay <= longest and delay not in costs], []
        for delay in fresh:
            lags = [Lag(outputs + other, delay if other == channel else own) for other, own in enumerate(delays)]
            each = [Term(o, factors) for o in range(outputs) for factors in [(Lag(o, 1),), (), *zip(lags)]]
            poles = [0.9 * (term.factors == (Lag(term.output, 1),)) for term in each]
            guesses.append([Fit([*map(library.number, each)], poles, problem.no_starts)])
        costs.update(zip(fresh, (cost for _, cost in problem.refined(guesses, 15, 1e-3)), strict=True))
        return min(costs, key=costs.__getitem__)

    best = attempt({delays[channel], 0, *np.geomspace(1, longest, 12).astype(int).tolist()})
    for step in (best // 4, best // 8, best // 16, 1, 1):
        best = attempt([best - step, best + step])
    # A first-order lag that explains little says nothing of the delay.
    return best if costs[best] < min(0.3, 0.9 * costs[delays[channel]]) else delays[channel]
