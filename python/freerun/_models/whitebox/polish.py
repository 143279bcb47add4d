"""From a point near the minimum to the minimum itself, under the hold, step and loss that suit it."""

import itertools
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from ..._base.arrays import Array
from ..._data import HOLDS
from ..._data.experiment import moving_together
from ..._engine.simulator import Setup
from ..._engine.stepping import Checked, check, finer_steps, joined, root_mean_square, simulation_allowance
from ..._engine.task import Task
from ..._estimation.robust import huber_thresholds

# Tangents miss how a parameter moves the moment of a switch. Differences see it if they are wide enough
# to move it past a step, and the right width is not known beforehand.
_SECANTS = [("central", width) for width in (1e-2, 3e-3, 1e-3, 1e-4, 1e-5)]
_TANGENTS = ("tangents", 0.0)
_ITERATIONS = 100
_MOST_CORRECTIONS = 12
_HUBER_ROUNDS = 3
# A run this short is simply refitted at the fine step, which is surer than correcting for the coarse one.
_CHEAP_STEPS = 30_000


@dataclass(frozen=True, eq=False)
class Estimate:
    point: Array
    cost: float
    setup: Setup
    """What its slopes can be taken with."""
    checked: Checked | None = None
    """Its accurate free run, with a setup that is fine enough to give it."""

    @property
    def accurate_setup(self) -> Setup:
        return self.checked.setup if self.checked else self.setup


def exact_derivatives(task: Task) -> tuple[str, float]:
    """A delay acts on the data, where the graph's tangents cannot see it."""
    return ("central", 1e-6) if task.simulator.estimated_delays else _TANGENTS


def trusted_derivatives(task: Task) -> tuple[str, float]:
    return _SECANTS[2] if task.simulator.switches else exact_derivatives(task)


def quick_derivatives(task: Task) -> tuple[str, float]:
    """One-sided differences, which cost a third of what tangents do."""
    return "forward", 1e-3 if task.simulator.switches else 1e-7


def _iterations_left(task: Task, usual: int) -> int:
    return usual if time.monotonic() < task.deadline else 0


def descend(task: Task, starts: Array, setup: Setup) -> Estimate:
    """The best end of Gauss-Newton steps from one start or several, to a small part of a standard error."""
    problem, points = task.problem(setup), np.atleast_2d(starts)
    tolerance = min(1e-3 / task.measured.size, 1e-7)
    for slopes in [*(_SECANTS if task.simulator.switches else []), exact_derivatives(task)]:
        ends, costs, _ = problem.descend(points, slopes, _iterations_left(task, _ITERATIONS), tolerance)
        points = ends.reshape(points.shape)
    return Estimate(points[np.argmin(costs)], float(costs.min()), setup)


def settle(task: Task, start: Array, setup: Setup, open_holds: list[int]) -> Estimate:
    """Polishes, and finds the holds of the inputs listed in `open_holds`."""
    estimate, corrected = _made_accurate(task, descend(task, start, setup))
    for _ in range(_HUBER_ROUNDS if setup.huber else 0):
        if estimate.checked and estimate.cost < math.inf:
            thresholds = huber_thresholds(task.measured - estimate.checked.outputs, task.variances)
            refit = descend(corrected, estimate.point, replace(estimate.setup, huber=thresholds))
            estimate, corrected = _made_accurate(task, refit)
    held = _with_best_holds(corrected, estimate, open_holds)
    return estimate if held is estimate else settle(task, held.point, held.setup, [])


def checked(task: Task, estimate: Estimate) -> Estimate:
    """The same point, with its accurate free run."""
    values, setup = task.values(estimate.point), estimate.accurate_setup
    return replace(
        estimate,
        checked=check(task.simulator, task.experiments, values, setup, lambda y, _: _allowance(task, setup, y)),
    )


def _allowance(task: Task, setup: Setup, outputs: Array) -> Array:
    """A share of each output's residual, but no less than a record without noise could be simulated to.

    An error in the run moves an estimate by at most (its RMS / the residual's) sqrt(N) standard errors, and
    the finer of two runs has at most a third of the error between them. Across a switch the cost is too
    jagged for that to be worth having.
    """
    residuals = task.measured - outputs
    residuals[np.isnan(residuals)] = 0
    if setup.huber:
        residuals = np.clip(residuals, -np.array(setup.huber), setup.huber)
    share = 0.01 if task.simulator.jumps else min(0.02, 1.5 / math.sqrt(len(outputs)))
    floor = 0.1 * simulation_allowance(outputs, task.simulator, 1024)
    return np.where(task.variances > 0, np.maximum(share * root_mean_square(residuals), floor), np.inf)


def _made_accurate(task: Task, estimate: Estimate) -> tuple[Estimate, Task]:
    """Refits until the estimate is what a much finer step would give. Also gives the task that it solves.

    Where the working step's error is small and smooth, it hardly depends on the estimate. Taking it off the
    measurements then gives the fine step's answer, for the price of a few simulations at that step.
    """
    for _ in range(_MOST_CORRECTIONS):
        estimate = checked(task, estimate)
        fine, setup = estimate.checked, estimate.setup
        assert fine
        if fine.setup == setup:
            return estimate, task
        if (correction := _correction(task, estimate, fine)) is None:
            if fine.doubt:
                # No step is accurate, so the slow finest one is not worth descending at.
                refit = descend(task, estimate.point, _halved(task, setup, 3))
                return checked(task, replace(refit, checked=fine)), task
            estimate = descend(task, estimate.point, fine.setup)
            continue
        error, relative_error = correction
        closer = _halved(task, setup, 2)
        is_mostly_error = (
            root_mean_square(error) > root_mean_square(np.nan_to_num(task.measured - fine.outputs))
        ).any()
        if is_mostly_error and closer.step and fine.setup.step and closer.step >= fine.setup.step:
            # The estimate owes more to the step than to the noise, so its slopes may mislead too.
            estimate = replace(descend(task, estimate.point, closer), checked=fine)
            continue
        corrected = task.shifted(-error)
        refit = descend(corrected, estimate.point, setup)
        outputs = joined(task.runs(refit.point, setup)) + error
        estimate = replace(refit, checked=fine._replace(outputs=outputs))
        # The error is taken to have changed by up to thirty times its own share of the move.
        if (30 * relative_error * root_mean_square(outputs - fine.outputs) <= _allowance(task, setup, outputs)).all():
            return estimate, corrected
    return checked(task, estimate), task


def _correction(task: Task, estimate: Estimate, fine: Checked) -> tuple[Array, Array] | None:
    """The working step's error, and its share of each output's spread. None where a refit should be made instead."""
    steps = sum(len(experiment) * task.simulator.substeps(experiment, fine.setup) for experiment in task.experiments)
    if steps <= _CHEAP_STEPS or task.simulator.switches:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        error = fine.outputs - joined(task.runs(estimate.point, estimate.setup))
        share = np.nan_to_num(root_mean_square(error) / np.sqrt(task.variances), nan=0.0)
    return (error, share) if np.isfinite(error).all() and not (share > 0.01).any() else None


def _halved(task: Task, setup: Setup, times: int) -> Setup:
    return [setup, *itertools.islice(finer_steps(task.simulator, task.experiments, setup), times)][-1]


def _with_best_holds(task: Task, best: Estimate, channels: list[int]) -> Estimate:
    """Refits under other holds: one for all the inputs together, then one input at a time."""
    tried = {best.setup.holds}
    # Different holds would part inputs that are copies of each other, and hide that the data cannot.
    groups = [[c for c in group if c in channels] for group in moving_together(task.experiments)] if channels else []
    for changed in [channels, *groups] if best.cost < math.inf else []:
        for hold in HOLDS:
            holds = tuple(hold if channel in changed else kept for channel, kept in enumerate(best.setup.holds))
            if holds in tried:
                continue
            tried.add(holds)
            # A wrong hold usually shows at once, and is not worth a full refit.
            setup = replace(best.setup, holds=holds)
            point, (cost,), _ = task.problem(setup).descend(
                best.point[None], quick_derivatives(task), _iterations_left(task, 20), 0.05
            )
            # Nor is one that the data cannot tell from the best.
            is_rival = cost < 1.1 * best.cost and abs(cost - best.cost) * len(task.measured) > 2 * best.cost
            other = descend(task, point, setup) if is_rival else None
            # A hold is one more thing fitted, so it has to gain more than chance would give it.
            if other and other.cost < best.cost * (1 - 2 / len(task.measured)) - 1e-20:
                best = other
    return best
