"""Where a default search's attempts have ended, and whether they agree."""

import math
from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .control import Control
from .result import History, Result, agrees

_HALTS = {
    "evaluations": "used up its evaluations",
    "time": "ran out of time",
    "effort": "reached its limit of work",
    "interrupted": "was interrupted",
}


class Minima:
    def __init__(self, first: Array, control: Control) -> None:
        """`first` is the answer for as long as nothing has a finite cost."""
        self._first, self._control = first, control
        self.points, self.costs = np.empty((0, len(first))), np.empty(0)
        self.rounds = np.empty(0, dtype=int)
        """The round that each attempt belongs to."""
        self.evaluations = self.failures = 0
        self.negligible = 0.0
        """A difference in cost that does not count, even when the best cost is zero."""
        self._history: list[tuple[float, float]] = []

    def add_round(self, points: Array, costs: Array) -> None:
        self.rounds = np.r_[self.rounds, np.full(len(costs), self.round_count)]
        self.points, self.costs = np.vstack([self.points, points]), np.r_[self.costs, costs]
        finite = costs[np.isfinite(costs)]
        self._history.append((self.best_cost, float((finite / len(finite)).sum()) if len(finite) else math.inf))

    def count(self, runs: Sequence[Result]) -> None:
        self.evaluations += sum(run.evaluations for run in runs)
        self.failures += sum(run.failures for run in runs)

    @property
    def round_count(self) -> int:
        return len(self._history)

    @property
    def evaluations_left(self) -> float:
        return self._control.budget - self.evaluations

    @property
    def best_cost(self) -> float:
        return float(self.costs.min(initial=math.inf))

    @property
    def best_point(self) -> Array:
        return self.points[np.argmin(self.costs)] if self.best_cost < math.inf else self._first

    @property
    def hits(self) -> Array:
        """The round of each attempt that ended at the best cost."""
        return self.rounds[agrees(self.costs, self.best_cost, self.negligible) & np.isfinite(self.costs)]

    def result(self, status: str, reason: str = "") -> Result:
        tally = f"{len(self.hits)} of {len(self.costs)} attempts found this minimum"
        message = f"{tally}{reason}" if status == "converged" else f"the search {_HALTS[status]}; {tally}"
        if status != "converged" and len(self.hits) < len(self.costs):
            message += ", so the attempts disagree and a better one may exist"
        return Result(
            x=self.best_point,
            cost=self.best_cost,
            status=status,
            message=message,
            evaluations=self.evaluations,
            failures=self.failures,
            seed=self._control.seed,
            history=History(*np.reshape(self._history, (-1, 2)).T),
            population=self.points,
            population_costs=self.costs,
        )
