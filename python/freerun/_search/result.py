"""What a search found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from .._base.arrays import Array

AGREEMENT = 0.01
"""Costs within this share of each other count as the same minimum."""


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
        alike = int(agrees(costs, best.cost, 1e-10 * _first_spread(best)).sum())
        verdict = (
            f"all {len(runs)} runs agree"
            if alike == len(runs)
            else f"the runs disagree: {alike} of {len(runs)} found this minimum, and the worst cost {costs.max():.4g}"
        )
        evaluations, failures = sum(run.evaluations for run in runs), sum(run.failures for run in runs)
        return replace(
            best, message=f"{best.message}; {verdict}", evaluations=evaluations, failures=failures, _runs=tuple(runs)
        )

    def mapped(self, convert: Callable[[Array], Array]) -> Self:
        """With every point converted. `convert` takes rows."""
        runs = tuple(run.mapped(convert) for run in self._runs)
        return replace(self, x=convert(self.x[None])[0], population=convert(self.population), _runs=runs)


def agrees(costs: Array, best: float, negligible: float) -> np.ndarray[tuple[int, ...], np.dtype[np.bool_]]:
    """`negligible` is a difference that does not count even when the best cost is zero."""
    return costs <= best + AGREEMENT * abs(best) + negligible


def _first_spread(run: Result) -> float:
    first = run.history.best[np.isfinite(run.history.best)][:1]
    return float((first - run.cost).sum())
