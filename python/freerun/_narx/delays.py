"""Finding a dead time that is longer than the lags that a search would try."""

import math

from .._lagged import Lag, Training
from .frols import FROLS, forward_path
from .own_terms import OwnTerms
from .problem import Problem
from .terms import Library, Term, Vocabulary

_LONGEST_DELAY, _OUTPUT_LAGS = 300, 8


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
    return [lag for _, lag in best]
