"""The best model of each size so far, and which size the held-out blocks favour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._base.arrays import Array
from ..._estimation.autocorrelation import WHITE, autocorrelation_time
from .problem import EXACT, Fit, Problem
from .trials import Trials

_FOLDS = 8
# A block keeps this share of its say when it is held out. Without that, a step test, where one block has all
# the dynamics, would favour a model with none.
_KEPT_SHARE = 0.1
# On very long records any term is significant. It must also save this share of the error.
_LEAST_CHARGE = 0.002
_ITERATIONS = 25
# A coloured residual has fewer independent samples. Charging for all of its memory, on top of the held-out blocks,
# left simulated plants with too few terms, and its square root with too many.
_MEMORY_POWER = 0.75
# In ranges of the measured outputs: how far outside them a trial may go at no charge, and at all.
_FREE_EXCESS, _MOST_EXCESS = 0.1, 2.0
# In noise variances. An integrator lets the fitted start stand in for a level, which a new record will not share.
_INTEGRATOR = 20


@dataclass(eq=False)
class Member:
    problem: Problem
    fit: Fit
    cost: float
    penalty: float = 0.0
    """What is added to its cost for the faults that its trials show."""

    @property
    def size(self) -> int:
        return len(self.fit.terms)

    @cached_property
    def held_out(self) -> float:
        """The cost of each block of the records, with the coefficients refitted to the others by one Newton step."""
        if self.cost <= EXACT:
            return EXACT
        kept = np.r_[: self.size, -1]
        blocks = np.array(self.problem.judged.products(self.fit, [], _FOLDS))[:-1, kept[:, None], kept]
        if not np.isfinite(blocks).all():
            return math.inf
        units = np.r_[1 / np.sqrt(np.maximum(np.einsum("bii->i", blocks)[:-1], 1e-300)), 1]
        blocks = blocks * units * units[:, None]
        curvatures, slopes = blocks[:, :-1, :-1], blocks[:, :-1, -1:]
        rest = curvatures.sum(axis=0) - (1 - _KEPT_SHARE) * curvatures + 1e-12 * np.eye(self.size)
        steps = np.linalg.solve(rest, slopes)
        return self.cost + float((steps * (2 * slopes + curvatures @ steps)).sum())

    @property
    def known_held_out(self) -> float | None:
        return vars(self).get("held_out")

    @cached_property
    def memory(self) -> float:
        training = self.problem.training
        residuals = np.where(self.problem.counts, training.measured - self.run, 0.0) / np.sqrt(training.variances)
        return autocorrelation_time(residuals) if self.cost > EXACT else 1.0

    @property
    def is_white(self) -> bool:
        return self.memory < WHITE

    def is_sound(self, trials: Trials) -> bool:
        """Whether it is stable, and stays in range. This also sets `penalty`.

        A model that leaves only white noise is taken for the system itself, and may have any of its vices.
        """
        verdict = trials.verdict(self.problem.equation(self.fit), self.run)
        self.penalty = self.cost * _INTEGRATOR / self.problem.samples * (verdict.growth > 0.1)
        if self.is_white:
            return verdict.is_stable
        self.penalty += verdict.restart_cost * (1 - 1 / self.memory) + self.cost * max(verdict.excess - _FREE_EXCESS, 0)
        return verdict.is_stable and verdict.excess < _MOST_EXCESS

    @cached_property
    def run(self) -> Array:
        return self.problem.run(self.fit)


class Front:
    def __init__(self, problem: Problem, surprises: Array, size: int | None = None, least: bool = False) -> None:
        """A term's surprise is how many noise variances it may save by chance, having been picked from many.

        `size` is the number of terms that each output must have, if the user has set one. With `least`, the
        model with no terms counts only for as long as there is no other.
        """
        self.problem, self._surprises, self._size = problem, surprises, size
        self._listed, self._least_price = surprises.tolist(), _LEAST_CHARGE / float(surprises.max())
        self._trials = Trials(problem) if problem.is_free else None
        self.members: dict[int, Member] = {}
        self.tried: dict[tuple[int, ...], float] = {}
        self.evaluations = self.failures = 0
        self.most_terms = max(min(problem.samples // 3, 150 * problem.outputs), (size or 0) * problem.outputs)
        self._memory, self._least = 1.0, least
        self.consider([[Fit([], [], problem.no_starts)]])

    def charges(self, terms: Sequence[int]) -> Array:
        """The share of the cost that each term has to save."""
        return self._surprises[list(terms)] * self._price

    @property
    def _price(self) -> float:
        return max(self._memory**_MEMORY_POWER / self.problem.samples, self._least_price)

    def charged(self, cost: float, terms: Sequence[int]) -> float:
        return math.log(max(cost, EXACT)) + self._price * sum(map(self._listed.__getitem__, terms))

    def bound(self, member: Member) -> float:
        """The least that its score can be."""
        return self.charged(member.cost + member.penalty, member.fit.terms)

    def score(self, member: Member) -> float:
        return self.charged(member.held_out + member.penalty, member.fit.terms)

    def would_gain(self, cost: float, terms: Sequence[int], slack: float = 0.0) -> bool:
        """Whether such a model would be the best of its size."""
        if len(terms) > self.most_terms or cost == math.inf:
            return False
        is_lopsided = self._size and len(terms) <= self._size * self.problem.outputs
        if is_lopsided and any(
            len(self.problem.of_output(terms, o)) > (self._size or 0) for o in range(self.problem.outputs)
        ):
            return False
        rival = self.members.get(len(terms))
        return not rival or self.charged(cost, terms) < self.bound(rival) + slack

    def consider(self, guesses: Sequence[Sequence[Fit]]) -> None:
        """Refines each model from the best of its guesses, and keeps a stable one that is the best of its size."""
        tolerance = max(0.05 / self.problem.samples, 1e-5)
        for fit, cost in sorted(self.problem.refined(guesses, _ITERATIONS, tolerance), key=lambda found: found[1]):
            self.evaluations, self.failures = self.evaluations + 1, self.failures + (cost == math.inf)
            key = tuple(sorted(fit.terms))
            self.tried[key] = min(cost, self.tried.get(key, math.inf))
            if self.would_gain(cost, fit.terms, -10 * tolerance):
                member = Member(self.problem, fit, cost)
                is_sound = not (self._trials and fit.terms) or member.is_sound(self._trials)
                if is_sound and self.would_gain(cost + member.penalty, fit.terms):
                    self.members[member.size] = member
        if self._least and len(self.members) > 1:
            self.members.pop(0, None)
        self._memory = min(self.members.values(), key=lambda member: member.cost).memory

    def ranked(self) -> list[Member]:
        return sorted(self.members.values(), key=self.score)

    @property
    def favourite(self) -> Member:
        """Whatever its size. No member scores less than its charged training cost, which spares most the test."""
        bounds = {member: self.bound(member) for member in self.members.values()}
        best, *others = sorted(bounds, key=bounds.__getitem__)
        for member in others:
            if bounds[member] < self.score(best) and self.score(member) < self.score(best):
                best = member
        return best

    @property
    def best(self) -> Member:
        """The favourite or, if a size was set, the nearest to it from below."""
        if not self._size:
            return self.favourite
        return self.members[max(size for size in self.members if size <= self._size * self.problem.outputs)]
