"""The default search: stepwise selection that adds, drops and exchanges terms for as long as the free run gains."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ... import _core
from ..._base.arrays import Array
from .equation import table
from .frols import FROLS, forward_paths
from .front import Front, Member
from .moves import proposals, stride
from .problem import EXACT, Fit, Job

# The sizes along a forward regression's path that are refined, with its whole length. They thin out as the stride of
# the moves grows, and stop where one-step selection has mostly added terms that only fit the noise.
_SEED_SIZES, _LONGEST_SEED = (1, 2, 3, 4, 5, 6, 8, 11), 16
_LINEAR_ORDERS = (1, 2, 3, 4, 5)  # Noise hides a higher order from a finely sampled record.
_MOST_VISITS = 80  # A guard: at a quarter more terms a visit, twenty reach the largest model.
_LARGE_MODEL = 20  # From this many terms, visits are slow and sizes near the best differ little from it.
# How much worse than the best of its size a move may be predicted to be, since the prediction is only linear.
_SLACK = 0.02
# The standard deviations of Gaussian low-pass filters, in samples, each 2.5 times the last. One that keeps less than
# `_LEAST_VARIANCE` of an output's variance removes the dynamics along with the noise.
_WIDTHS, _LEAST_VARIANCE = (1.5, 4.0, 10.0, 25.0), 0.7


class Search:
    """Its methods raise `Halted` or TimeoutError when the job's time is up, with the best so far in `front`."""

    def __init__(self, front: Front, job: Job) -> None:
        self._front = front
        self._problem = front.problem
        self._job = job

    def explore(self, candidates: Sequence[int]) -> None:
        """Goes on from the models so far, with more candidates."""
        front, control = self._front, self._job.control
        if front.best.size:
            control.check()
        self._seed(candidates)
        control.check()
        if front.favourite.cost > EXACT and self._prefiltered:
            # No path of single terms need lead to a whole linear model on a finely sampled record.
            lags = {term: lag for term in candidates if (lag := self._problem.library.only_lag(term)) is not None}
            orders = [order for order in _LINEAR_ORDERS if order in lags.values()]
            models = [[term for term, lag in lags.items() if lag <= order] for order in orders]
            front.try_whole(models, self._prefiltered)
        visited: set[Member] = set()
        while len(visited) < _MOST_VISITS:
            control.check()
            control.progress.show(f"{front.best.size} terms", best=100 * front.best.cost)
            member = self._next(visited)
            if member is None:
                break
            visited.add(member)
            self._visit(member, candidates)

    def _seed(self, candidates: Sequence[int]) -> None:
        """Tries the models along a forward regression's path."""
        problem, front = self._problem, self._front
        most = max(_LONGEST_SEED, front.size or 0)
        paths = forward_paths(self._job, problem, problem.one_step, candidates, FROLS(), most=most)
        if front.best.size:
            self._job.control.check()
        longest = max(len(path.terms) for path in paths)
        # Sizes well below the best have been settled among fewer candidates.
        sizes = {longest, front.size or 0, *(size for size in _SEED_SIZES if size >= front.best.size - 2)}
        guesses = []
        for size in sorted(sizes):
            values: dict[int, float] = {}
            for path in paths:
                values |= zip(path.terms, path.forward.coefficients(min(size, len(path.terms))), strict=False)
            terms = sorted(values)
            if 0 < size <= longest and len(terms) <= front.most_terms and self._is_new(terms):
                guesses.append([Fit(terms, [values[term] for term in terms], problem.no_starts)])
        front.consider(guesses)

    def _is_new(self, terms: Sequence[int]) -> bool:
        """Terms that diverged from one start may be tried from another."""
        return self._front.tried.get(tuple(terms), math.inf) == math.inf

    def _next(self, visited: set[Member]) -> Member | None:
        """The most promising member of about the best size that has not been visited."""
        front, best = self._front, self._front.best
        if best.cost <= EXACT and not front.size:
            return None if best in visited else best
        reach = stride(best.size) if best.size < _LARGE_MODEL else 0
        near = (m for m in front.members.values() if abs(m.size - best.size) <= reach and m not in visited)
        return min(near, key=lambda member: (member is not best, front.bound(member)), default=None)

    def _visit(self, member: Member, candidates: Sequence[int]) -> None:
        front, control = self._front, self._job.control
        guesses = {}
        for fit, cost in proposals(self._problem, member.fit, candidates, front.penalties, control.seconds_left):
            # The geometric mean allows for a large change, which is predicted poorly and may well do better.
            hoped = min(cost, math.sqrt(cost * member.cost))
            if self._is_new(fit.terms) and front.would_gain(hoped, fit.terms, _SLACK):
                guesses[tuple(fit.terms)] = [fit, member.fit.with_terms(fit.terms)]
        control.check()
        front.consider(list(guesses.values()))

    @cached_property
    def _prefiltered(self) -> list[tuple[_core.Regression, list[float]]]:
        """Regressions on low-pass filtered signals, each with its starts. There are none unless the outputs are slow.

        Noise swamps the small differences between neighbouring samples, so that least squares finds a false model of
        low order. Filtering the inputs and the outputs alike leaves a linear system's coefficients as they are.
        """
        problem, training = self._problem, self._problem.training
        found = []
        for width in _WIDTHS:
            # The filter spoils four widths at each end of a record, and most of the record should be left.
            if not problem.is_free or 30 * width >= max(training.lengths):
                break
            self._job.control.check()
            reach = int(4 * width)
            window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
            signals = np.concatenate([_filtered(part, window) for part in training.split(training.signals)])
            outputs = signals[:, : problem.outputs]
            if (outputs.var(axis=0) < _LEAST_VARIANCE * training.variances).any():
                break
            is_inside = training.after(problem.library.lead + reach) & np.roll(training.after(reach), -reach)
            weights = np.sqrt(training.shares / training.variances) * is_inside[:, None]
            rows = table(problem.library.words, signals.T, weights, True)
            found.append((problem.compiled(rows), problem.starts_of(outputs)))
        return found


def _filtered(signals: Array, window: Array) -> Array:
    padded = np.pad(signals, ((len(window) // 2,) * 2, (0, 0)), "mean", stat_length=len(window) // 4)
    return np.array([np.convolve(signal, window / window.sum(), "valid") for signal in padded.T]).T
