"""What a search found, and whether its independent attempts agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._base.arrays import Array, Mask
from .control import Control

AGREEMENT = 0.01
"""Costs within this share of each other count as the same minimum: closer fits are as good to a user."""
NEGLIGIBLE_SHARE = 1e-10
"""Of a run's whole descent, the only scale that a cost near zero has. It is a little above rounding."""
_HALTS = {
    "evaluations": "used up its evaluations",
    "time": "ran out of time",
    "effort": "reached its limit of work",
    "interrupted": "was interrupted",
}


class History(NamedTuple):
    """A value for each generation, the random first one included; for a default search, each round."""

    best: Array
    """The least cost so far."""
    mean: Array
    """The mean cost of the population, less those that failed. A swarm's is of its particles' best places."""


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of a search. Where it had several runs, the counts are their totals and the rest is the best's."""

    x: Array
    cost: float
    status: str
    """Why it stopped: "converged", "stalled", "generations", "evaluations", "time", "effort" or "interrupted"."""
    message: str
    """The same in words, with whether independent runs agreed."""
    evaluations: int
    failures: int
    """How many evaluations gave NaN or infinity."""
    seed: int
    """Passing this again repeats the search."""
    history: History = field(repr=False)
    population: Array = field(repr=False)
    """The final members, one to a row; for a default search, where each attempt ended."""
    population_costs: Array = field(repr=False)
    _runs: tuple["Result", ...] = field(default=(), repr=False)

    @property
    def runs(self) -> tuple["Result", ...]:
        """Each independent run's own result."""
        return self._runs or (self,)

    @staticmethod
    def of_runs(runs: Sequence["Result"]) -> "Result":
        best = min(runs, key=lambda run: run.cost)
        if len(runs) == 1:
            return best
        costs = np.array([run.cost for run in runs])
        alike = int(agrees(costs, best.cost, NEGLIGIBLE_SHARE * descent_of(best)).sum())
        verdict = f"the runs disagree: {alike} of {len(runs)} found this minimum, and the worst cost {costs.max():.4g}"
        if alike == len(runs):
            verdict = f"all {len(runs)} runs agree"
        total = replace(best, evaluations=sum(r.evaluations for r in runs), failures=sum(r.failures for r in runs))
        return replace(total, message=f"{best.message}; {verdict}", _runs=tuple(runs))

    def mapped(self, convert: Callable[[Array], Array]) -> Self:
        """With every point converted. `convert` takes rows."""
        runs = tuple(run.mapped(convert) for run in self._runs)
        return replace(self, x=convert(self.x[None])[0], population=convert(self.population), _runs=runs)


def agrees(costs: Array, best: float, negligible: float) -> Mask:
    """`negligible` is a difference that does not count even when the best cost is zero."""
    return costs <= best + AGREEMENT * abs(best) + negligible


def descent_of(run: Result) -> float:
    """How far the best cost has come down from the first finite one."""
    first = run.history.best[np.isfinite(run.history.best)][:1]
    return float((first - run.cost).sum())


class Minima:
    """Where each of a default search's attempts has ended, and the work that they took."""

    def __init__(self, first: Array, control: Control, negligible: float = 0.0) -> None:
        """`first` is the answer for as long as nothing has a finite cost."""
        self._first, self._control = first, control
        self.points, self.costs = np.empty((0, len(first))), np.empty(0)
        self.evaluations = self.failures = 0
        self.negligible = negligible
        """A difference in cost that does not count, even when the best cost is zero."""

    def add(self, point: Array, cost: float) -> None:
        self.points, self.costs = np.vstack([self.points, point]), np.r_[self.costs, cost]

    def count(self, costs: Array, evaluations: int) -> None:
        self.evaluations += evaluations
        self.failures += int(np.isinf(costs).sum())

    @property
    def evaluations_left(self) -> float:
        return self._control.budget - self.evaluations

    @property
    def best_cost(self) -> float:
        return float(self.costs.min(initial=math.inf))

    @property
    def hits(self) -> int:
        """How many attempts ended at the best cost."""
        return int(np.sum(agrees(self.costs, self.best_cost, self.negligible) & np.isfinite(self.costs)))

    def result(self, status: str) -> Result:
        tally = f"{self.hits} of {len(self.costs)} attempts found this minimum"
        message = tally if status == "converged" else f"the search {_HALTS[status]}; {tally}"
        if status != "converged" and self.hits < len(self.costs):
            message += ", so the attempts disagree and a better one may exist"
        x = self.points[np.argmin(self.costs)] if self.best_cost < math.inf else self._first
        history = History(np.minimum.accumulate(self.costs), self.costs)
        counts = self.evaluations, self.failures
        return Result(x, self.best_cost, status, message, *counts, self._control.seed, history, self.points, self.costs)
