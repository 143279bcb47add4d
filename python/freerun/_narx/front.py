"""The best model of each size so far, and which size the held-out blocks favour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._arrays import Array
from .problem import EXACT, Fit, Problem

_FOLDS = 8
# A block keeps this share of its say when it is held out. Without that, a step test, where one block has all
# the dynamics, would favour a model with none.
_KEPT_SHARE = 0.1
# On very long records any term is significant. It must also save this share of the error.
_LEAST_CHARGE = 0.002
_ITERATIONS = 25
_LONGEST_TRIAL = 50_000
GAMMA = 0.5


@dataclass(eq=False)
class Member:
    problem: Problem
    fit: Fit
    cost: float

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
        """How many samples of its residual hold as much news as one independent sample would."""
        if self.cost <= EXACT:
            return 1.0
        residuals = (self.problem.residuals(self.fit) / np.sqrt(self.problem.training.variances))[:_LONGEST_TRIAL]
        length = 1 << (2 * len(residuals)).bit_length()
        spectrum = (np.abs(np.fft.rfft(residuals, length, axis=0)) ** 2).sum(axis=1)
        covariances = np.fft.irfft(spectrum)[: len(residuals) // 8 + 2]
        correlations = covariances[1:] / max(covariances[0], 1e-300)
        return 1 + 2 * float(correlations[: np.argmax(np.r_[correlations, 0] < 3 / math.sqrt(len(residuals)))].sum())

    @cached_property
    def is_stable(self) -> bool:
        """Whether it stays in range and forgets its start on the training inputs, played forwards and backwards."""
        problem = self.problem
        if not problem.is_free:
            return True
        equation, outputs, spreads = problem.equation(self.fit), problem.outputs, np.sqrt(problem.training.variances)
        longest = int(np.argmax(problem.training.lengths))
        measured = problem.training.split(problem.training.signals)[longest][:_LONGEST_TRIAL]
        start = problem.training.split(self.run)[longest][: problem.library.lead]
        skipped = problem.library.lead - equation.library.lead
        rows = np.concatenate([measured, measured[::-1]] * (2 if len(measured) < _LONGEST_TRIAL / 4 else 1))
        rows[: len(start), :outputs] = start
        rows = rows[skipped:]
        first, second = (
            equation.run(rows[:, :outputs] + nudge * spreads, rows[:, outputs:], False) for nudge in (0, 1e-5)
        )
        with np.errstate(all="ignore"):
            excess = np.abs(first - measured[:, :outputs].mean(axis=0)) / np.ptp(
                problem.training.signals[:, :outputs], axis=0
            )
            gaps = (np.abs(first - second) / spreads).max(axis=1)
        quarter = max(len(gaps) // 4, 1)
        return bool(excess.max() < 10 and gaps[-quarter:].max() <= 2 * max(gaps[:quarter].max(), 1e-5))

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
        self.members: dict[int, Member] = {}
        self.tried: dict[tuple[int, ...], float] = {}
        self.evaluations = self.failures = 0
        self.most_terms = max(min(problem.samples // 3, 150 * problem.outputs), (size or 0) * problem.outputs)
        self._memory, self._least = 1.0, least
        self.consider([[Fit([], [], problem.no_starts)]])

    def charges(self, terms: Sequence[int]) -> Array:
        """The share of the cost that each term has to save."""
        charges = self._surprises[list(terms)] * (self._memory**GAMMA / self.problem.samples)
        return np.maximum(charges, _LEAST_CHARGE * self._surprises[list(terms)] / self._surprises.max())

    def charged(self, cost: float, terms: Sequence[int]) -> float:
        return math.log(max(cost, EXACT)) + float(self.charges(terms).sum())

    def score(self, member: Member) -> float:
        return self.charged(member.held_out, member.fit.terms)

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
        return not rival or self.charged(cost, terms) < self.charged(rival.cost, rival.fit.terms) + slack

    def consider(self, guesses: Sequence[Sequence[Fit]]) -> None:
        """Refines each model from the best of its guesses, and keeps a stable one that is the best of its size."""
        tolerance = max(0.05 / self.problem.samples, 1e-5)
        for fit, cost in sorted(self.problem.refined(guesses, _ITERATIONS, tolerance), key=lambda found: found[1]):
            self.evaluations, self.failures = self.evaluations + 1, self.failures + (cost == math.inf)
            key = tuple(sorted(fit.terms))
            self.tried[key] = min(cost, self.tried.get(key, math.inf))
            if (
                self.would_gain(cost, fit.terms, -10 * tolerance)
                and (member := Member(self.problem, fit, cost)).is_stable
            ):
                self.members[member.size] = member
        if self._least and len(self.members) > 1:
            self.members.pop(0, None)
        self._memory = self.favourite.memory

    def ranked(self) -> list[Member]:
        return sorted(self.members.values(), key=self.score)

    @property
    def favourite(self) -> Member:
        """Whatever its size. No member scores less than its charged training cost, which spares most the test."""
        bounds = {member: self.charged(member.cost, member.fit.terms) for member in self.members.values()}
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
