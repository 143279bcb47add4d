"""A white box's two searches: the default, and one by the optimiser that the user names."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import Interrupted
from ..._engine import kalman
from ..._engine.simulator import Setup
from ..._engine.stepping import joined, root_mean_square, search_setup
from ..._engine.task import Task
from ..._search import Control, Halted, Result, each_run
from ..._search.control import until
from ..._search.evolution import reported
from ..._search.result import Minima
from ...optimizers import Optimizer
from .default_search import TRIAL_POINTS, DefaultSearch
from .polish import Minimum, checked_in_time, last_resort, settle_in_time
from .portable import portable, portable_objective
from .residual_tests import explains_everything

MOST_FILTERED_STATES = 10
"""Beyond this the extended Kalman filter is too costly to try unasked."""


class _Run(NamedTuple):
    minimum: Minimum
    result: Result
    is_one_step: bool = False
    """Whether the run gave up its task, and solved the one-step task in its place."""


class _Unstable(Exception):
    """No free run can follow the records. The argument is the one-step fit's `_Run`."""


def search_by_default(
    task: Task, setup: Setup, open_holds: list[int], control: Control, may_filter: bool
) -> tuple[Task, Minimum, Result]:
    """Gives the task that was solved, with its best run. The first run decides which task that is."""
    one_run = partial(_run, setup, open_holds, may_filter)
    # An executor starts every run at once. In the rare case that the first changes the task, the rest start again.
    with closing(each_run(one_run, portable(task), range(control.options.runs), control)) as found:
        runs = [next(found)]
        if not runs[0].is_one_step:
            runs += found
    if runs[0].is_one_step:
        task = kalman.one_step_task(task)
        if not control.halt:
            with suppress(Interrupted):
                runs += each_run(one_run, portable(task), range(1, control.options.runs), control)
    best = min((run.minimum for run in runs), key=lambda minimum: minimum.cost)
    return task, best, _noted(Result.of_runs([run.result for run in runs]), best)


def _run(setup: Setup, open_holds: list[int], may_filter: bool, task: Task, control: Control, run: int) -> _Run:
    search = DefaultSearch(task, setup, open_holds, control, run)

    def filtered_start() -> Array:
        """A filter smooths the cost, so its estimate is a good start even where a free run can be fitted.

        It gets three attempts, the fewest that can settle a disagreement.
        """
        filtered = kalman.one_step_task(task)
        inner = DefaultSearch(filtered, setup, open_holds, control, 0)
        inner.minima.evaluations = search.minima.evaluations
        result = inner.run(attempts=3)
        search.minima.evaluations = result.evaluations
        if result.status in ("time", "interrupted"):
            raise Halted(result.status)
        if result.status == "evaluations":
            result = inner.finish(result.status)
        point = kalman.without_gain(inner.best.point, filtered)
        if explains_everything(filtered, inner.best) and _is_hypersensitive(task, point, inner.best.accurate_setup):
            raise _Unstable(_Run(inner.best, result, is_one_step=True))
        return point

    try:
        result = search.run(filtered_start if may_filter and not run else None)
    except _Unstable as unstable:
        return unstable.args[0]
    if result.status not in ("converged", "effort"):
        result = search.finish(result.status)
    return _Run(search.best, result)


def _is_hypersensitive(task: Task, point: Array, setup: Setup) -> bool:
    """Whether a millionth of the ranges moves the run by a hundredth of its standard deviation.

    That gain of 10,000 marks an unstable or chaotic system. The unknowns move unequally, so that none cancel.
    """
    moved = point + 1e-6 * np.where(point < 0.5, 1, -1) * np.linspace(0.5, 1, len(point))
    with np.errstate(over="ignore", invalid="ignore"):
        change = root_mean_square(joined(task.runs(point, setup)) - joined(task.runs(moved, setup)))
        return not (change <= 0.01 * np.nan_to_num(np.sqrt(task.variances), nan=np.inf)).all()


def search_with(
    method: Optimizer, task: Task, setup: Setup, open_holds: list[int], control: Control, polish: bool
) -> tuple[Minimum, Result]:
    """On the whole of the records. The result is the optimiser's own, from before any polish."""
    dimensions = len(task.unknowns)

    def search(setup: Setup) -> tuple[Minimum, Result]:
        objective = portable_objective(task, setup, np.zeros(dimensions), np.ones(dimensions), task.guesses())
        if control.is_interrupted:
            result = Minima(task.point({}), control).result("interrupted")
        else:
            result = reported(objective, method, control)
        if result.cost < math.inf or not control.halt:
            return Minimum(result.x, result.cost, setup), result
        found = last_resort(control, task, Minimum(task.point({}), math.inf, setup))
        return found, replace(result, x=found.point, cost=found.cost)

    with control.stoppable(), until(control.cutoff):
        setup = search_setup(task, setup, control.random(0).random((TRIAL_POINTS, dimensions)))
    found, result = search(setup)
    if control.is_interrupted or found.cost == math.inf:
        return found, result
    with control.stoppable():
        control.progress.show("Polishing", best=found.cost)
        if polish:
            # The run that ended lowest need not lie in the deepest basin.
            starts = [found.point] if len(result.runs) == 1 else [run.x for run in result.runs]
            polished = settle_in_time(control, task, np.array(starts), found.setup, open_holds)
            if polished.cost < math.inf or not control.halt:
                found = polished
            if control.is_polish_overdue:
                result = replace(result, status="time")
        elif open_holds and not control.halt and control.budget == math.inf:
            # Only a polish can compare holds. Its answer is used, and its point is not.
            holds = settle_in_time(control, task, found.point[None], found.setup, open_holds).setup.holds
            if holds != found.setup.holds and not control.halt:
                again = search(replace(found.setup, holds=holds))
                if again[0].cost < found.cost or not control.halt:
                    found, result = again
    found = checked_in_time(control, task, found)
    return found, _noted(result, found)


def _noted(result: Result, minimum: Minimum) -> Result:
    if not minimum.is_step_unchecked:
        return result
    return replace(result, status="time", message=f"{result.message}; no time was left to check the integration step")
