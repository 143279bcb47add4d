"""`minimize`: the optimisers on any Python function."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, Interrupted
from .._base.param import Param, as_value
from .._io.files import PathLike
from ..optimizers import CMAES, LSHADE, Optimizer
from .control import Control, Halted, Options
from .evolution import MOST_DIMENSIONS, Objective, evolve, reported
from .executors import Portable, each_run
from .result import NEGLIGIBLE_SHARE, Minima, Result, descent_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

_EVALUATIONS_PER_UNKNOWN = 50_000
"""The default search's effort: five times the customary budget of the CEC benchmarks, to leave room for restarts."""
_LEAST_POPULATION, _MOST_POPULATION = 4, 5000
"""Differential evolution needs a member and three others. The most bounds the memory."""


def minimize(
    cost: Callable[[Array], Any],
    bounds: Sequence[tuple[float, float] | Param],
    *,
    method: Optimizer | None = None,
    seed: int | None = None,
    vectorized: bool = False,
    runs: int = 1,
    max_evaluations: int | None = None,
    time_limit: float | None = None,
    checkpoint: PathLike | None = None,
    executor: "Executor | None" = None,
    progress: bool | None = None,
) -> Result:
    """Finds the least value of a function within a box.

    Args:
        cost: Takes one point and returns a number. NaN and infinities count as failures, and never win.
            An exception from it ends the search, and comes back as itself.
        bounds: A `(low, high)` pair for each coordinate. A `Param` can add a guess or a log scale.
        method: An optimiser from `fr.optimizers`. Left out, runs restart until they agree.
        seed: One seed gives one result. Left out, one is drawn and reported.
        vectorized: Whether `cost` takes an array of shape (candidates, dimensions), and returns a cost for each.
        runs: How many independent runs to make. Each one's result is kept in `.runs`.
        max_evaluations: The most to use, shared equally among the runs.
        time_limit: Seconds after which to stop with the best so far. The result then depends on the machine.
        checkpoint: A file to keep the search's progress in. The same call later resumes from it.
        executor: A `concurrent.futures.Executor` to hand each run to, for the same result. It cannot be combined
            with `checkpoint`.
        progress: Whether to show a bar. Left out, one appears on a terminal when the search is long.

    Raises:
        Interrupted: On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the result so far.

    >>> import freerun as fr
    >>> fr.minimize(lambda x: (x[0] - 1) ** 2 + abs(x[1] + 2), [(-5, 5)] * 2, seed=0).x.round(6)
    array([ 1., -2.])
    """
    box = _Box(bounds)
    options = Options(method, seed, runs, max_evaluations, time_limit, checkpoint, progress, executor)
    with Control(options, lambda: [repr(box.ranges).encode()]) as control:
        function = _Function(cost, vectorized, box, control)
        objective = Portable(box.objective(function), partial(_objective_on_worker, cost, vectorized, box))
        if method:
            result = reported(objective, method, control)
        else:
            result = Result.of_runs([*each_run(_search_by_restarts, objective, range(runs), control)])
    result = function.with_unfinished_batch(result).mapped(box.values)
    if control.is_interrupted:
        raise Interrupted(result if result.cost < math.inf else None)
    if result.cost == math.inf:
        cause = f"The first: {function.first_answer}" if function.first_answer else "Each gave NaN or infinity"
        raise FreerunError(f"All {result.evaluations:,} evaluations failed. {cause}.")
    return result


def _search_by_restarts(objective: Objective, control: Control, run: int) -> Result:
    """The default search: restarts with growing populations, as in IPOP-CMA-ES (Auger and Hansen 2005).

    CMA-ES, which is quick on a smooth valley, takes turns with L-SHADE, which is surer among many minima. For n
    unknowns, CMA-ES starts with twice its usual 4 + 3 ln n members, since one run must be global, and may use half of
    what is left. L-SHADE starts with its authors' 18 n, and shrinks over a budget of 3000 n, so it is never stopped
    for stalling. Either is kept small enough for twenty generations.

    It ends when the first two runs agree, or any three. The cost's zero is arbitrary, so a share of it says nothing,
    and they must agree to 1e-7: about half the digits. Each run's own tolerance is far below that.
    """
    dimensions, random = len(objective.lower), control.random(run)
    minima = Minima((objective.lower + objective.upper) / 2, control)
    is_bounded = control.budget < math.inf
    limit = control.budget if is_bounded else _EVALUATIONS_PER_UNKNOWN * dimensions
    kind: type[Optimizer]
    for restart in itertools.count():
        growth = 2 ** (restart // 2)
        left = limit - minima.evaluations
        if left < _LEAST_POPULATION:
            break
        if restart % 2 == 0:
            kind, size, budget = CMAES, (8 + int(6 * math.log(dimensions))) * growth**2, left // 2 + 2
        else:
            kind, size, budget = LSHADE, max(18 * dimensions, 32) * growth, min(left, 3000 * dimensions * growth)
        method = kind(int(max(min(size, budget // 20, _MOST_POPULATION), _LEAST_POPULATION)))
        patience = 50 + 20 * dimensions if kind is CMAES else 10**6
        seed = int(random.integers(2**63))
        (found,) = evolve(objective, method, control, seed, 1, budget, tolerance=1e-12, patience=patience)

        minima.evaluations += found.evaluations
        minima.failures += found.failures
        minima.add(found.x, found.cost)
        minima.negligible = minima.negligible or NEGLIGIBLE_SHARE * descent_of(found)
        if control.halt:
            return minima.result(control.halt)
        alike = np.count_nonzero(minima.costs <= minima.best_cost + 1e-7 * abs(minima.best_cost) + minima.negligible)
        if restart and minima.best_cost == math.inf:
            return minima.result("effort")
        if restart and alike >= min(restart + 1, 3):
            return minima.result("converged")
    return minima.result("evaluations" if is_bounded else "effort")


def _objective_on_worker(cost: Callable[[Array], Any], is_vectorized: bool, box: "_Box", _: int | None) -> Objective:
    return box.objective(_Function(cost, is_vectorized, box, None))


class _Box:
    """The search's coordinates: the values themselves, or their logarithms for a `Param` that asks for it."""

    def __init__(self, bounds: Any) -> None:
        bounds = list(zip(bounds.lb, bounds.ub, strict=True)) if hasattr(bounds, "lb") else bounds
        if not isinstance(bounds, list | tuple | np.ndarray) or not 0 < len(bounds) <= MOST_DIMENSIONS:
            raise FreerunError(
                f"bounds must be a list of 1 to {MOST_DIMENSIONS} (low, high) pairs, one for each coordinate."
            )
        self.ranges = []
        for axis, given in enumerate(bounds):
            value = as_value(given, f"Bound {axis}")
            if not isinstance(value, Param):
                raise FreerunError(
                    f"Bound {axis} must be a (low, high) pair, not {given!r}. For one, write [(low, high)]."
                )
            self.ranges.append(value)
        self._is_log = np.array([isinstance(given, Param) and given.is_log for given in bounds])
        self._has_logs = bool(self._is_log.any())
        self._low, self._high = np.array([(r.low, r.high) for r in self.ranges]).T
        self._signs = np.sign(self._low[self._is_log])
        self.lower, self.upper = self._coordinates(self._low), self._coordinates(self._high)
        guess = self._coordinates(np.array([math.nan if r.guess is None else r.guess for r in self.ranges]))
        middle = self.lower / 2 + self.upper / 2
        self.guesses = np.empty((0, len(guess)))
        if not np.isnan(guess).all():
            self.guesses = np.where(np.isnan(guess), middle, guess)[None]

    def objective(self, function: "_Function") -> Objective:
        return Objective(function, self.lower, self.upper, self.guesses)

    def _coordinates(self, values: Array) -> Array:
        coordinates = values.copy()
        coordinates[self._is_log] = self._signs * np.log(self._signs * values[self._is_log])
        return coordinates

    def values(self, points: Array) -> Array:
        if not self._has_logs:
            return points
        values = points.copy()
        values[:, self._is_log] = self._signs * np.exp(self._signs * points[:, self._is_log])
        return np.clip(values, self._low, self._high)


class _Function:
    """The user's cost, on a batch of points."""

    def __init__(self, cost: Callable[[Array], Any], is_vectorized: bool, box: _Box, control: Control | None) -> None:
        if not callable(cost):
            raise FreerunError(f"cost must be a function, not {cost!r}.")
        self._cost, self._is_vectorized, self._box = cost, is_vectorized, box
        self._timer = control if control and control.options.time_limit is not None else None
        self._batch: tuple[Array, list[Any]] = np.empty(0), []
        """The points in hand, and their costs so far."""
        self.first_answer = ""

    def __call__(self, points: Array) -> Array:
        values = self._box.values(points)
        first = "" if self.first_answer else f"cost({values[0].tolist()})"
        answers = self._cost(values) if self._is_vectorized else self._one_by_one(points, values)
        try:
            costs = np.asarray(answers)
        except ValueError:
            costs = np.array([_one_number(answer) for answer in answers])
        if costs.size != len(points) or costs.dtype.kind not in "biuf":
            wanted = f"one real number for each of its {len(points)} rows" if self._is_vectorized else "one real number"
            raise FreerunError(f"cost must return {wanted}, not {answers if self._is_vectorized else answers[0]!r}.")
        self.first_answer = self.first_answer or f"{first} was {costs.flat[0]}"
        return costs.ravel()

    def _one_by_one(self, points: Array, values: Array) -> list[Any]:
        answers: list[Any] = []
        self._batch = points.copy(), answers
        for point in values:
            # A slow cost could take a whole generation far past the limit.
            if self._timer and answers and self._timer.halt:
                raise Halted("time")
            answers.append(self._cost(point))
        self._batch = points, []
        return answers

    def with_unfinished_batch(self, result: Result) -> Result:
        """Counts what was evaluated after the last whole batch, which no optimiser has been told of."""
        for point, answer in zip(*self._batch, strict=False):
            cost = _one_number(answer)
            result = replace(result, evaluations=result.evaluations + 1)
            if cost is not None and -math.inf < cost < result.cost:
                result = replace(result, x=point, cost=float(cost))
        return result


def _one_number(answer: Any) -> Any:
    """For a cost that returns a float at some points, and an array of one at others."""
    return np.ravel(answer)[0] if np.size(answer) == 1 else None
