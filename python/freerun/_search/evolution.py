"""Running population optimisers to their end: on an `Objective`, and with `minimize` on any Python function."""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.errors import FreerunError, Interrupted
from .._base.param import Param, as_value
from .._io.files import PathLike
from ..optimizers import CMAES, LSHADE, Optimizer
from .control import Control, Halted, Options, until
from .executors import Portable, each_run
from .result import NEGLIGIBLE_SHARE, History, Minima, Result, descent_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

# The extension hands control back this often, for the progress bar and the checkpoint.
_SECONDS_IN_SLICE = 0.1
_MOST_NUMBERS = 10**8
"""In all the populations: 800 MB."""
MOST_DIMENSIONS = 2000
"""Beyond this, one factorisation of a covariance or of J' J takes over a second, and cannot be interrupted."""

_ENDINGS = {
    "converged": "converged after {}",
    "stalled": "stalled after {}",
    "generations": "ran its {}",
    "evaluations": "used up its evaluations in {}",
    "time": "ran out of time after {}",
    "interrupted": "was interrupted after {}",
}
_EVALUATIONS_PER_UNKNOWN = 50_000
"""The default search's effort: five times the customary budget of the CEC benchmarks, to leave room for restarts."""
_LEAST_POPULATION, _MOST_POPULATION = 4, 5000
"""Differential evolution needs a member and three others. The most bounds the memory."""


class Objective(NamedTuple):
    cost: _core.Problem | Callable[[Array], Array]
    lower: Array
    upper: Array
    guesses: Array
    """Rows for the first population."""


def evolve(
    objective: Objective, method: Optimizer, control: Control, seed: int, runs: int, budget: float, **stopping: float
) -> list[Result]:
    """Each run's result. `budget` is for each run, and `stopping` overrides the method's own rules.

    On Ctrl-C it notes that in `control`, and returns what it has.
    """
    step, stored = control.next_step()
    if stored:
        return _driven(_resumed(stored[0], objective, control), objective, method, control, step)
    return _driven(_started(objective, method, seed, runs, budget, stopping), objective, method, control, step)


def reported(objective: Portable[Objective], method: Optimizer, control: Control) -> Result:
    """The search that a user asks for by naming a method. A time limit may end it before any cost is known."""
    plan = control.seed, int(control.options.runs), control.budget
    if control.options.executor is None or control.halt:
        # Runs that move in step fill the vector lanes together.
        with until(_cutoff(objective.here, control)):
            return Result.of_runs(evolve(objective.here, method, control, *plan))
    states = (search.to_bytes() for search in _started(objective.here, method, *plan, {}).split())
    return Result.of_runs([*each_run(partial(_continued, method), objective, states, control)])


def _continued(method: Optimizer, objective: Objective, control: Control, state: bytes) -> Result:
    with until(_cutoff(objective, control)):
        return _driven(_core.Search.from_bytes(state), objective, method, control, control.next_step()[0])[0]


def _cutoff(objective: Objective, control: Control) -> float:
    """A user's own function may run models too, and those runs are not ours to stop."""
    return control.cutoff if isinstance(objective.cost, _core.Problem) else math.inf


def _driven(search: _core.Search, objective: Objective, method: Optimizer, control: Control, step: int) -> list[Result]:
    def state() -> tuple[Array]:
        return (np.frombuffer(search.to_bytes(), np.uint8),)

    try:
        while search.advance(objective.cost, min(_SECONDS_IN_SLICE, control.seconds_left)) and not control.halt:
            control.progress.show(type(method).__name__, *search.progress)
            control.keep(step, state, is_final=False)
    except KeyboardInterrupt:
        control.is_interrupted = True
    except Halted:
        pass
    finally:
        control.keep(step, state)
    control.note_progress()
    control.progress.show(type(method).__name__, *search.progress)
    return [_result(run, type(method).__name__, control) for run in search.runs()]


def _started(
    objective: Objective, method: Optimizer, seed: int, runs: int, budget: float, overrides: dict[str, float]
) -> _core.Search:
    """Left to itself, a population is small enough for four generations, and converges at nine digits."""
    settings, dimensions = asdict(method), len(objective.lower)
    usual = max(min(method._usual_population(dimensions), budget // 4), method._least_population)
    size = settings.pop("population") or int(usual)
    if size > budget:
        raise FreerunError(f"max_evaluations leaves {budget} for each run, fewer than its first population of {size}.")
    if size * dimensions * runs > _MOST_NUMBERS:
        members = f"{runs} run(s) of {size:,} members with {dimensions} unknowns"
        raise FreerunError(f"{members} hold more than {_MOST_NUMBERS:,} numbers. Lower population or runs.")
    stopping: dict[str, float] = {"evaluations": int(budget)} if budget < math.inf else {}
    generations = settings.pop("generations")
    if generations is None:
        stopping = {"tolerance": 1e-9} | (stopping or method._usual_limits(dimensions))
    else:
        stopping["generations"] = generations
    bounds = objective.lower.tolist(), objective.upper.tolist()
    method_json, stopping_json = json.dumps({method._kind: settings}), json.dumps(stopping | overrides)
    return _core.Search(method_json, size, bounds, stopping_json, objective.guesses, seed, runs)


def _resumed(state: Array, objective: Objective, control: Control) -> _core.Search:
    search = _core.Search.from_bytes(state.tobytes())
    # No fingerprint can be taken of a Python function, but it can be asked for a cost that it gave before.
    best = min(search.runs(), key=lambda run: run.best_cost)
    costs = objective.cost.costs if isinstance(objective.cost, _core.Problem) else objective.cost
    cost = costs(best.best_point[None])[0] if best.best_cost < math.inf else math.inf
    # The tolerance allows for another machine's rounding.
    if not math.isclose(cost, best.best_cost, rel_tol=1e-6):
        assert control.checkpoint
        raise control.checkpoint.mismatch()
    return search


def _result(run: _core.Run, name: str, control: Control) -> Result:
    history = History(*run.history.reshape(-1, 2).T)
    status = (control.halt or "interrupted") if run.status == "running" else run.status
    message = f"{name} " + _ENDINGS[status].format(f"{max(len(history.best) - 1, 0):,} generations")
    x, cost = run.best_point, run.best_cost
    population = run.population.reshape(-1, len(x)), run.population_costs
    return Result(x, cost, status, message, run.evaluations, run.failures, control.seed, history, *population)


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

    Parameters
    ----------
    cost
        Takes one point and returns a number. NaN and infinities count as failures, and never win. An exception from it
        ends the search, and comes back as itself.
    bounds
        A `(low, high)` pair for each coordinate. A `Param` can add a guess or a log scale.
    method
        An optimiser from `fr.optimizers`. Left out, runs restart until they agree.
    seed
        One seed gives one result. Left out, one is drawn and reported.
    vectorized
        Whether `cost` takes an array of shape (candidates, dimensions), and returns a cost for each.
    runs
        How many independent runs to make. Each one's result is kept in `.runs`.
    max_evaluations
        The most to use, shared equally among the runs.
    time_limit
        Seconds after which to stop with the best so far. The result then depends on the machine.
    checkpoint
        A file to keep the search's progress in. The same call later resumes from it.
    executor
        A `concurrent.futures.Executor` to hand each run to, for the same result. It cannot be combined with
        `checkpoint`.
    progress
        Whether to show a bar. Left out, one appears on a terminal when the search is long.

    Raises
    ------
    Interrupted
        On Ctrl-C. It is a KeyboardInterrupt, and its `best` is the result so far.

    Examples
    --------
    >>> import freerun as fr
    >>> fr.minimize(lambda x: (x[0] - 1) ** 2 + abs(x[1] + 2), [(-5, 5)] * 2, seed=0).x.round(6)
    array([ 1., -2.])
    """
    box = _Box(bounds)
    options = Options(method, seed, runs, max_evaluations, time_limit, checkpoint, progress, executor)
    with Control(options, lambda: [repr(box.ranges).encode()]) as control:
        function = _Function(cost, vectorized, box, control)
        here = Objective(function, box.lower, box.upper, box.guesses)
        objective = Portable(here, partial(_objective_on_worker, cost, vectorized, box))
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
    return Objective(_Function(cost, is_vectorized, box, None), box.lower, box.upper, box.guesses)


class _Box:
    """The search's coordinates: the values themselves, or their logarithms for a `Param` that asks for it."""

    def __init__(self, bounds: Any) -> None:
        bounds = list(zip(bounds.lb, bounds.ub, strict=True)) if hasattr(bounds, "lb") else bounds
        if not isinstance(bounds, list | tuple | np.ndarray) or not 0 < len(bounds) <= MOST_DIMENSIONS:
            wanted = f"a list of 1 to {MOST_DIMENSIONS} (low, high) pairs, one for each coordinate"
            raise FreerunError(f"bounds must be {wanted}.")
        self.ranges = []
        for axis, given in enumerate(bounds):
            value = as_value(given, f"Bound {axis}")
            if not isinstance(value, Param):
                advice = "For one, write [(low, high)]."
                raise FreerunError(f"Bound {axis} must be a (low, high) pair, not {given!r}. {advice}")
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
