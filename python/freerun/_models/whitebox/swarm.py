"""One attempt of the default search: a population whose members are all local minima.

Gauss-Newton steps take each member down its own valley, far sooner than evolution would. Differential
evolution then only has to choose among valleys.
"""

import numpy as np

from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.stepping import finer_steps
from ..._engine.task import Task
from ..._search import Control, Halted, Minima
from ..._search.result import agrees
from .polish import quick_derivatives

_DRAWS_PER_START = 16
_STEPS, _STEPS_ON_A_PART = 10, 6
_TOLERANCE = 1e-3
# An NMSE this small, which the polish will remove, is not worth a shorter step.
_SLIGHT_COST = 0.05
_MOST_GENERATIONS, _MOST_SUBSTEPS = 30, 128


class Swarm:
    def __init__(self, task: Task, setup: Setup, random: np.random.Generator, control: Control, ledger: Minima) -> None:
        """Its work is counted in `ledger`."""
        self.task, self.setup = task, setup
        self._random, self._control, self._ledger = random, control, ledger
        self.points, self.costs = task.point({})[None], np.array([np.inf])
        self.fallback = self.best_point, np.inf
        """The best point so far and its cost, should the search be stopped midway."""
        self._has_seen_all = False

    @property
    def best_point(self) -> Array:
        return self.points[np.argmin(self.costs)]

    @property
    def best_cost(self) -> float:
        return float(self.costs.min())

    @property
    def hits(self) -> int:
        """How many members are at the best minimum."""
        return int(agrees(self.costs, self.best_cost, self._ledger.negligible).sum())

    def scatter(self, count: int, share: float, *, guesses: Array | None = None, is_careful: bool = False) -> None:
        """Adds members that descend from random points, on a `share` of each record and then on more and more.

        The start of a record has few minima, and leads into the right one of the whole. With care the
        record grows more slowly, and the members breed on the way, for systems that soon forget their track.
        """
        dimensions, setup = len(self.task.unknowns), self.setup
        per_member = (dimensions + 5) * _STEPS
        # A small budget could be spent before the whole record is reached.
        is_frugal = self._ledger.evaluations_left < 10 * count * per_member
        count = int(max(min(count, self._ledger.evaluations_left // (4 * per_member)), 1))
        if is_frugal or any(experiment.periodic for experiment in self.task.experiments):
            share = 1
        while np.count_nonzero(~np.isnan(self.task.start(share).measured)) < 2 * dimensions + 4 and share < 1:
            share *= 2

        points = self._draw(self.task.start(share), count)
        while share < 0.99:
            points, costs = self._descend(part := self.task.start(share), points, _STEPS_ON_A_PART)
            points = self._generation(part, points, costs)[0] if is_careful else points
            share *= 2**0.5 if is_careful else 2
        points, costs = self._descend(self.task, points if guesses is None else np.vstack([guesses, points]), _STEPS)
        if self.best_cost < np.inf:
            if self.setup != setup:
                self.costs = self._costs(self.task, self.setup, self.points)
            points, costs = np.vstack([self.points, points]), np.r_[self.costs, costs]
        self.points, self.costs = points, costs

    def breed(self, patience: int) -> None:
        """Evolves the members until that many generations have brought nothing better."""
        idle = 0
        for _ in range(_MOST_GENERATIONS):
            before = self.best_cost
            self.points, self.costs = self._generation(self.task, self.points, self.costs)
            idle = 0 if self.best_cost < 0.997 * before - self._ledger.negligible else idle + 1
            if idle >= (1 if self.hits == len(self.costs) else patience):
                return

    def _generation(self, task: Task, points: Array, costs: Array) -> tuple[Array, Array]:
        """Each member is challenged by one of the best, moved by the difference of two others."""
        random, size, setup = self._random, len(costs), self.setup
        order = np.argsort(costs, kind="stable")
        leaders = points[order[random.integers(max(size // 5, 1), size=size)]]
        differences = points[random.permutation(size)] - points[random.permutation(size)]
        trials = np.clip(leaders + random.uniform(0.2, 1, (size, 1)) * differences, 0, 1)
        # The best goes on down its own valley, which may be long.
        trials[order[0]] = points[order[0]]
        trials, trial_costs = self._descend(task, trials, _STEPS)
        costs = costs if self.setup == setup else self._costs(task, self.setup, points)
        return np.where((trial_costs < costs)[:, None], trials, points), np.minimum(trial_costs, costs)

    def _draw(self, task: Task, count: int) -> Array:
        """Each is the best of a few random points."""
        draws = int(min(_DRAWS_PER_START, max(self._ledger.evaluations_left // (4 * max(count, 1)), 1)))
        points = self._random.random((count, draws, len(task.unknowns)))
        if draws == 1 or not count:
            return points[:, 0]
        costs = self._costs(task, self.setup, points.reshape(count * draws, -1))
        return points[np.arange(count), costs.reshape(count, draws).argmin(axis=1)]

    def _descend(self, task: Task, points: Array, steps: int) -> tuple[Array, Array]:
        """Shortens the swarm's step, and goes on, for as long as the best cost depends on that step."""
        points, costs = self._descend_once(task, points, steps)
        most_substeps = _MOST_SUBSTEPS if task.simulator.feedback is None else _MOST_SUBSTEPS // 8
        for finer in finer_steps(task.simulator, task.experiments, self.setup):
            best = np.argmin(costs)
            # The step is not to blame for a fit that is worse than the mean, and no search affords a very short one.
            is_short = task.simulator.substeps(task.experiments[0], finer) > most_substeps
            if costs[best] > 100 or is_short or self._ledger.evaluations_left < 1:
                break
            if abs(self._costs(task, finer, points[best][None])[0] - costs[best]) <= 0.15 * costs[best] + _SLIGHT_COST:
                break
            self.setup = finer
            points, costs = self._descend_once(task, points, steps)
        return points, costs

    def _descend_once(self, task: Task, starts: Array, steps: int) -> tuple[Array, Array]:
        affordable = (self._ledger.evaluations_left / len(starts) - 1) / (len(task.unknowns) + 4)
        if affordable < 0 or (affordable < 1 and self.best_cost < np.inf):
            raise Halted("evaluations")
        steps = int(min(steps, affordable))
        (ends, costs, evaluations), is_new = self._control.remembered(
            lambda: task.problem(self.setup).descend(starts, quick_derivatives(task), steps, _TOLERANCE)
        )
        points = ends.reshape(starts.shape)
        self._count(costs, int(evaluations))
        if costs.min() < np.inf and (not self._has_seen_all or (task is self.task and costs.min() < self.fallback[1])):
            self.fallback = points[np.argmin(costs)], float(costs.min())
            self._has_seen_all = task is self.task
        self._control.progress.show(f"Attempt {self._ledger.round_count + 1}", best=min(self.best_cost, costs.min()))
        if is_new and (halt := self._control.halt):
            raise Halted(halt)
        return points, costs

    def _costs(self, task: Task, setup: Setup, points: Array) -> Array:
        costs = task.problem(setup).costs(points)
        self._count(costs, len(costs))
        return costs

    def _count(self, costs: Array, evaluations: int) -> None:
        self._ledger.evaluations += evaluations
        self._ledger.failures += int(np.isinf(costs).sum())
