"""The default search: independent attempts on a sketch of the records, until they agree.

Each attempt's best is polished on the records themselves, so a sketch can cost time but not accuracy.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.stepping import search_setup
from ..._engine.task import Task
from ..._search import Control, Halted, Minima, Result
from .noise import NEGLIGIBLE_COST, could_be_noise, is_only_noise
from .polish import Estimate, settle
from .sketch import extended, sketch_of
from .swarm import Swarm

_SWARM_SIZES = [24, 24, 24, 32, 32, 48, 48, 64, 64, 96]
_POOR_COST, _HOPELESS_COST = 10.0, 50.0
_ONLY_NOISE = "nothing but noise is left to explain"

Advice: TypeAlias = Callable[[Minima], Array]
"""Finds a point by other means, and counts its work."""


class DefaultSearch:
    def __init__(
        self, task: Task, setup: Setup, open_holds: list[int], control: Control, run: int, spent: int = 0
    ) -> None:
        self._task, self._open_holds, self._control = task, open_holds, control
        self._random = control.random(run)
        self._minima = Minima(task.point({}), control)
        self._minima.negligible, self._minima.evaluations = NEGLIGIBLE_COST, spent
        self._detail = 0
        self._sketch = sketch_of(task, 0)
        self._polished: list[tuple[float, Estimate]] = []
        """Minima of this sketch, by their cost on it, and where they led."""
        self._swarm = Swarm(self._sketch, setup, self._random, control, self._minima)
        self.best = Estimate(task.point({}), math.inf, setup)

    def run(self, advice: Advice | None = None, attempts: int | None = None) -> tuple[Estimate, Result]:
        """If the first attempt fits poorly, `advice` is asked for a point to try."""
        minima = self._minima
        try:
            for size in _SWARM_SIZES[:attempts]:
                estimate, verdict = self._attempt(size, None if minima.round_count else advice)
                minima.add_round(estimate.point[None], np.array([estimate.cost]))
                if verdict:
                    return self.best, replace(minima.result("converged"), message=verdict)
                # A disagreement, or a poor fit, is reason to think that a minimum has been missed.
                doubts = (len(minima.hits) < minima.round_count) + 2 * (minima.best_cost > _POOR_COST)
                if len(minima.hits) >= 2 + doubts:
                    return self.best, minima.result("converged")
                if minima.round_count >= 2 and minima.best_cost == math.inf:
                    break
            status = "effort"
        except Halted as halt:
            status = str(halt)
        except KeyboardInterrupt:
            self._control.is_interrupted, status = True, "interrupted"
        if status != "effort" and self._swarm.fallback[1] < self.best.cost * 0.99:
            self._keep_unfinished_attempt()
        return self.best, minima.result(status)

    def _attempt(self, size: int, advice: Advice | None) -> tuple[Estimate, str | None]:
        """Also gives the reason, if there is one, why no other attempt is needed."""
        task, sketch, attempt = self._task, self._sketch, self._minima.round_count
        setup = replace(self._swarm.setup, holds=self.best.setup.holds)
        if self._swarm.task is not sketch or not attempt:
            setup = search_setup(sketch, setup, self._random.random((32, len(sketch.unknowns))))
        self._swarm = swarm = Swarm(sketch, setup, self._random, self._control, self._minima)
        size *= max(1, len(sketch.unknowns) // 10)

        swarm.scatter(size // 2, 1 / 32, guesses=sketch.guesses(), is_careful=attempt >= 2)
        # A good model of a long record is often found at the first try, and can be known for it.
        if could_be_noise(task, swarm.best_cost) and self._leaves_only_noise(estimate := self._polish()):
            return estimate, _ONLY_NOISE
        # The start of a record can also mislead, so other members start from more of it.
        swarm.scatter(size // 4, 1 / 8)
        swarm.scatter(size // 4, 1)
        first_cost, first_hits, starts = swarm.best_cost, swarm.hits, len(swarm.costs)
        is_plain = not attempt and first_hits >= max(starts / 3, 8) and first_cost < _POOR_COST
        if not advice or first_cost < _HOPELESS_COST:
            swarm.breed(patience=2 if is_plain else 3)
        if advice and swarm.best_cost > _POOR_COST:
            swarm.scatter(1, 1, guesses=advice(self._minima)[None, : len(sketch.unknowns)])
            swarm.breed(patience=3)

        estimate = self._polish()
        if self._leaves_only_noise(estimate):
            return estimate, _ONLY_NOISE
        if sketch is not task and not _are_alike(swarm.best_cost, estimate.cost):
            self._detail, self._polished = self._detail + 1, []
            self._sketch = sketch_of(task, self._detail)
        elif is_plain and swarm.best_cost > 0.99 * first_cost:
            return (estimate, f"{first_hits} of {starts} independent starts found this minimum, and none a better one")
        return estimate, None

    def _leaves_only_noise(self, estimate: Estimate) -> bool:
        return estimate is self.best and is_only_noise(self._task, estimate)

    def _polish(self) -> Estimate:
        swarm = self._swarm
        if swarm.best_cost == math.inf:
            return Estimate(self.best.point, math.inf, swarm.setup)
        for cost, estimate in self._polished:
            if abs(swarm.best_cost - cost) <= 1e-3 * cost + NEGLIGIBLE_COST:
                return estimate
        setup = replace(swarm.setup, holds=self.best.setup.holds)
        self._control.progress.show("Polishing", best=min(swarm.best_cost, self.best.cost))
        estimate = settle(self._task, *extended(self._task, swarm.task, swarm.best_point, setup), self._open_holds)
        self._polished.append((swarm.best_cost, estimate))
        self.best = estimate if estimate.cost < self.best.cost else self.best
        return estimate

    def _keep_unfinished_attempt(self) -> None:
        swarm = self._swarm
        swarm.points, swarm.costs = swarm.fallback[0][None], np.array([swarm.fallback[1]])
        if self._control.is_interrupted:
            point = np.r_[swarm.best_point, self.best.point[len(swarm.best_point) :]]
            self.best = self.best if self.best.cost < math.inf else Estimate(point, swarm.best_cost, swarm.setup)
        else:
            self._polish()
        self._minima.add_round(self.best.point[None], np.array([self.best.cost]))


def _are_alike(sketch_cost: float, cost: float) -> bool:
    """If not, the sketch either misses what the records show or adds an error of its own."""
    return max(sketch_cost, cost) <= 1.5 * min(sketch_cost, cost) + 0.01
