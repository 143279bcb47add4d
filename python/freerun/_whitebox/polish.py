"""From a point near the minimum to the minimum itself, under the hold, step and loss that suit it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._arrays import Array
from .._data import HOLDS
from .engine import Setup
from .stepping import Checked, check, joined, root_mean_square, simulation_allowance
from .task import Task

# Tangents miss how a parameter moves the moment of a switch. Differences see it if they are wide enough
# to move it past a step, and the right width is not known beforehand.
_SECANTS = [("central", width) for width in (1e-2, 3e-3, 1e-3, 1e-4, 1e-5)]
_TANGENTS = ("tangents", 0.0)
_ITERATIONS = 200

# Huber's threshold in standard deviations, which keeps 95 % of the efficiency of squares on Gaussian noise.
_HUBER_THRESHOLD = 1.345


@dataclass(frozen=True, eq=False)
class Estimate:
    point: Array
    cost: float
    setup: Setup


def slopes_for(task: Task) -> tuple[str, float]:
    """The one kind of derivative that is best trusted for this model."""
    return _SECANTS[2] if task.engine.switches else _TANGENTS


def descend(task: Task, start: Array, setup: Setup) -> Estimate:
    """Gauss-Newton steps, until the next would be a small part of a standard error."""
    problem, points = task.problem(setup), start[None]
    tolerance = min(1e-4 / task.measured.size, 1e-8)
    for slopes in [*_SECANTS, _TANGENTS] if task.engine.switches else [_TANGENTS]:
        points, costs, _ = problem.descend(points.reshape(1, -1), slopes, _ITERATIONS, tolerance)
    return Estimate(points, float(costs[0]), setup)


def settle(task: Task, start: Array, setup: Setup, open_holds: list[int]) -> tuple[Estimate, Checked]:
    """Polishes, and finds the holds of the inputs listed in `open_holds`."""
    estimate, checked = _with_checked_step(task, descend(task, start, setup))
    for _ in range(3 if setup.huber else 0):
        thresholds = huber_thresholds(task.measured - joined(checked.runs), task.variances)
        refit = descend(task, estimate.point, replace(estimate.setup, huber=thresholds))
        estimate, checked = _with_checked_step(task, refit)
    if (held := _with_best_holds(task, estimate, open_holds)) is not estimate:
        return settle(task, held.point, held.setup, [])
    return estimate, checked


def _with_checked_step(task: Task, estimate: Estimate) -> tuple[Estimate, Checked]:
    while True:
        checked = check_step(task, estimate.point, estimate.setup)
        if checked.setup == estimate.setup:
            return estimate, checked
        estimate = descend(task, estimate.point, checked.setup)
        if checked.doubt:
            return estimate, checked._replace(runs=task.runs(estimate.point, estimate.setup))


def check_step(task: Task, point: Array, setup: Setup) -> Checked:
    """An error in the run moves an estimate by at most (its RMS / the residual's) sqrt(N) standard errors."""
    share = 0.02 if task.engine.switches else min(0.02, 0.3 / math.sqrt(len(task.measured)))

    def allowance(outputs: Array) -> Array:
        residuals = np.nan_to_num(task.measured - outputs)
        if setup.huber:
            residuals = np.clip(residuals, -np.array(setup.huber), setup.huber)
        floor = 0.1 * simulation_allowance(task.engine, outputs)
        return np.where(task.variances > 0, np.maximum(share * root_mean_square(residuals), floor), np.inf)

    return check(task.engine, task.experiments, task.values(point), setup, allowance)


def _with_best_holds(task: Task, best: Estimate, channels: list[int]) -> Estimate:
    """Refits under other holds: one for all the inputs together, then one input at a time."""
    tried = {best.setup.holds}
    for changed in [channels, *([channel] for channel in channels)]:
        for hold in HOLDS:
            holds = tuple(
                hold if channel in changed else kept for channel, kept in enumerate(best.setup.holds)
            )
            if holds not in tried:
                tried.add(holds)
                other = descend(task, best.point, replace(best.setup, holds=holds))
                # A hold is one more thing fitted, so it has to gain more than chance would give it.
                if other.cost < best.cost * (1 - 2 / len(task.measured)) - 1e-20:
                    best = other
    return best


def robust_spread(residuals: Array) -> Array:
    """Each column's standard deviation, from its median size, so that wild samples do not count."""
    columns = [np.abs(column[~np.isnan(column)]) for column in residuals.T]
    return np.array([1.4826 * np.median(column) if len(column) else np.nan for column in columns])


def huber_thresholds(residuals: Array, variances: Array) -> tuple[float, ...]:
    spreads = np.fmax(robust_spread(residuals), 1e-6 * np.sqrt(variances))
    return tuple((_HUBER_THRESHOLD * np.nan_to_num(spreads, nan=1.0)).tolist())
