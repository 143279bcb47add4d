"""Running a population optimiser to its end."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.errors import FreerunError
from ..optimizers import Optimizer
from .control import Control, Halted, until
from .executors import Portable, each_run
from .result import History, Result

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


class Objective(NamedTuple):
    cost: _core.Problem | Callable[[Array], Array]
    lower: Array
    upper: Array
    guesses: Array
    """Rows for the first population."""

    def costs(self, points: Array) -> Array:
        return self.cost.costs(points) if isinstance(self.cost, _core.Problem) else self.cost(points)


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
    size = settings.pop("population") or int(
        max(min(method._usual_population(dimensions), budget // 4), method._least_population)
    )
    if size > budget:
        raise FreerunError(f"max_evaluations leaves {budget} for each run, fewer than its first population of {size}.")
    if size * dimensions * runs > _MOST_NUMBERS:
        raise FreerunError(
            f"{runs} run(s) of {size:,} members with {dimensions} unknowns hold more than {_MOST_NUMBERS:,} numbers. "
            "Lower population or runs."
        )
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
    cost = objective.costs(best.best_point[None])[0] if best.best_cost < math.inf else math.inf
    # The tolerance allows for another machine's rounding.
    if not math.isclose(cost, best.best_cost, rel_tol=1e-6):
        assert control.checkpoint
        raise control.checkpoint.mismatch()
    return search


def _result(run: _core.Run, name: str, control: Control) -> Result:
    history = History(*run.history.reshape(-1, 2).T)
    status = (control.halt or "interrupted") if run.status == "running" else run.status
    return Result(
        x=run.best_point,
        cost=run.best_cost,
        status=status,
        message=f"{name} " + _ENDINGS[status].format(f"{max(len(history.best) - 1, 0):,} generations"),
        evaluations=run.evaluations,
        failures=run.failures,
        seed=control.seed,
        history=history,
        population=run.population.reshape(-1, len(run.best_point)),
        population_costs=run.population_costs,
    )
