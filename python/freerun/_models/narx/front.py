"""The best stable model of each size so far, and which size the held-out blocks favour."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._estimation.autocorrelation import WHITE, autocorrelation_time
from ..._estimation.holdout import held_out_blocks, size_penalty
from ..._search import Control
from .problem import EXACT, Choice, Fit, Problem, seconds_allowed
from .trials import MOST_GROWTH, Trials

_BLOCKS = 8  # With seven eighths of the data left, one Newton step comes close to a refit.
# A block keeps this share of its weight when it is held out. Without that, a step test, where one block has all
# the dynamics, would favour a model with none.
_KEPT_SHARE = 0.1
_ITERATIONS = 25  # Enough to rank models. The winner is polished afterwards.
_MOST_TERMS = 150  # For each output. A search that grows beyond this takes minutes.
# In ranges of the measured outputs: how far outside them a trial may go without a penalty, since new inputs reach
# a little further, and how far it may go before it is taken to diverge.
_FREE_EXCESS, _MOST_EXCESS = 0.1, 2.0
# A model that keeps a tenth of a perturbation is an integrator, and pays this many noise variances. It lets the
# fitted start stand in for a level, which a new record will not share.
_INTEGRATOR_GROWTH, _INTEGRATOR_PENALTY = 0.1, 20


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
    def run(self) -> Array:
        return self.problem.run(self.fit)

    @cached_property
    def held_out(self) -> float:
        """The cross-validated cost, with one Gauss-Newton step in place of the refit without each block."""
        if self.cost <= EXACT:
            return EXACT
        is_measured = np.logical_or.reduce(self.problem.counts, axis=1)
        cuts = np.searchsorted(held_out_blocks(is_measured, _BLOCKS), range(1, _BLOCKS))
        kept = np.r_[: self.size, -1]
        blocks = np.array(self.problem.judged.products(self.fit, [], cuts.tolist()))[:-1, kept[:, None], kept]
        if not np.isfinite(blocks).all():
            return math.inf
        units = np.r_[1 / np.sqrt(np.maximum(np.einsum("bii->i", blocks)[:-1], 1e-300)), 1]
        blocks = blocks * units * units[:, None]
        hessians, gradients = blocks[:, :-1, :-1], blocks[:, :-1, -1:]
        # The ridge is a little above rounding, and keeps collinear terms solvable.
        rest = hessians.sum(axis=0) - (1 - _KEPT_SHARE) * hessians + 1e-12 * np.eye(self.size)
        steps = np.linalg.solve(rest, gradients)
        return self.cost + float((steps * (2 * gradients + hessians @ steps)).sum())

    @cached_property
    def autocorrelation_time(self) -> float:
        training = self.problem.training
        residuals = np.where(self.problem.counts, training.measured - self.run, 0.0) / np.sqrt(training.variances)
        return autocorrelation_time(residuals) if self.cost > EXACT else 1.0


class Front:
    def __init__(
        self, problem: Problem, control: Control, pools: Sequence[int], size: int | None = None, least: int = 0
    ) -> None:
        """`pools` has, for each term, how many candidates it is picked from.

        `size` is the number of terms that each output must have, if the user has set one. `least` is how many
        terms a stated order needs room for; the model with none then counts only while there is no other.
        """
        self.problem = problem
        self.size = size
        self.members: dict[int, Member] = {}
        self.tried: dict[tuple[int, ...], float] = {}
        self.evaluations = self.failures = 0
        # With fewer than three samples a term, any model fits.
        most = min(problem.samples // 3, max(_MOST_TERMS * problem.outputs, least))
        self.most_terms = max(most, (size or 0) * problem.outputs)
        self._control = control
        self._least = least
        self._pools, self._pool_of = np.unique(pools, return_inverse=True)
        self._trials = Trials(problem) if problem.is_free else None
        self.penalties = np.zeros(len(pools))
        """What each term must save of the logarithm of the cost."""
        self.consider([[Fit([], [], problem.no_starts)]])

    def penalised(self, cost: float, terms: Sequence[int]) -> float:
        return math.log(max(cost, EXACT)) + float(self.penalties.take(terms).sum())

    def bound(self, member: Member) -> float:
        """The least that its score can be, since a held-out cost is never below the training cost."""
        return self.penalised(member.cost + member.penalty, member.fit.terms)

    def score(self, member: Member) -> float:
        return self.penalised(member.held_out + member.penalty, member.fit.terms)

    def would_gain(self, cost: float, terms: Sequence[int], slack: float = 0.0) -> bool:
        """Whether such a model would be the best of its size."""
        problem = self.problem
        if len(terms) > self.most_terms or cost == math.inf:
            return False
        if self.size and len(terms) <= self.size * problem.outputs:
            counts = [len(problem.of_output(terms, output)) for output in range(problem.outputs)]
            if max(counts) > self.size:
                return False
        rival = self.members.get(len(terms))
        return not rival or self.penalised(cost, terms) < self.bound(rival) + slack

    def consider(self, guesses: Sequence[Sequence[Fit]]) -> None:
        """Refines each model from the best of its guesses, and keeps a stable one that is the best of its size."""
        # A twentieth of a noise variance, which is small beside any penalty.
        tolerance = max(0.05 / self.problem.samples, 1e-5)
        refined = self.problem.refined(guesses, _ITERATIONS, tolerance, seconds_allowed(self._control))
        for fit, cost in sorted(refined, key=lambda found: found[1]):
            self.evaluations += 1
            self.failures += cost == math.inf
            key = tuple(sorted(fit.terms))
            self.tried[key] = min(cost, self.tried.get(key, math.inf))
            # A smaller gain may be the same optimum, converged further.
            if self.would_gain(cost, fit.terms, -10 * tolerance):
                member = Member(self.problem, fit, cost)
                member.penalty = self._penalty(member)
                if self.would_gain(cost + member.penalty, fit.terms):
                    self.members[member.size] = member
                    if self._control.halt:
                        break
        # A search that is stopped this early has not shown that no terms are best.
        if (self._least or self._control.halt) and len(self.members) > 1:
            self.members.pop(0, None)
        colour = min(self.members.values(), key=lambda member: member.cost).autocorrelation_time
        each = [size_penalty(self.problem.samples, colour, pool, held_out=True) for pool in self._pools]
        self.penalties = np.array(each)[self._pool_of]
        favourite, *others = sorted(self.members.values(), key=self.bound)
        for member in others:
            if self.bound(member) < self.score(favourite) and self.score(member) < self.score(favourite):
                favourite = member
        self.favourite = favourite
        """The member with the least score, whatever its size."""

    def try_whole(
        self, models: Iterable[Sequence[int]], prefiltered: Sequence[tuple[_core.Regression, list[float]]] = ()
    ) -> None:
        """Refines each new model from the best model so far, and from least squares with and without prefilters."""
        problem = self.problem
        guesses = []
        for terms in dict.fromkeys(tuple(sorted(terms)) for terms in models):
            if terms in self.tried or len(terms) > self.most_terms:
                continue
            for regression, starts in [(problem.one_step, problem.no_starts), *prefiltered]:
                if self.best.size:
                    self._control.check()
                guesses.append([problem.least_squares(terms, regression)._replace(starts=starts)])
            if problem.is_free:
                guesses.append([self.favourite.fit.with_terms(terms)])
        self.consider(guesses)
        self._control.check()

    def _penalty(self, member: Member) -> float:
        """Infinite for a model that is unstable."""
        if not (self._trials and member.size):
            return 0.0
        equation = self.problem.equation(member.fit)
        growth = self._trials.growth(equation, member.run)
        if not growth <= MOST_GROWTH:
            return math.inf
        share = _INTEGRATOR_PENALTY / self.problem.samples if growth > _INTEGRATOR_GROWTH else 0.0
        # A model that leaves only white noise is taken for the system itself, whose range may well be wider.
        if member.autocorrelation_time < WHITE:
            return member.cost * share
        restart_cost, excess = self._trials.restarted(equation, member.run)
        if not excess < _MOST_EXCESS:
            return math.inf
        # Only the coloured part of a residual is an error in the state, which a new record will start with too.
        restart_cost *= 1 - 1 / member.autocorrelation_time
        return restart_cost + member.cost * (share + max(excess - _FREE_EXCESS, 0))

    @property
    def best(self) -> Member:
        """The favourite or, if a size was set, the nearest to it from below."""
        if not self.size:
            return self.favourite
        return self.members[max(size for size in self.members if size <= self.size * self.problem.outputs)]

    def choice(self, what: str, fronts: Sequence["Front"]) -> Choice:
        """`fronts` are all that were searched, and `what` says what their models differ in."""
        problem = self.problem
        evaluations = sum(front.evaluations for front in fronts)
        message = f"{evaluations:,} {what} were compared by {'free run' if problem.is_free else 'one-step error'}"
        members = [member for size, member in sorted(self.members.items()) if size]
        return Choice(
            problem.equation(self.best.fit),
            message if self.size else f"{message}, and the size was chosen on held-out blocks",
            evaluations,
            sum(front.failures for front in fronts),
            problem.training.split(self.best.run) if problem.is_free else (),
            problem.library.lead,
            # Only those that came close enough to be tested have a held-out cost.
            [(problem.equation(member.fit), member.cost, vars(member).get("held_out")) for member in members],
        )
