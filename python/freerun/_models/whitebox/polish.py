"""The local refinement of a fit, by Levenberg-Marquardt, under the hold, step and loss that suit it."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..._base.arrays import Array
from ..._data import HOLDS
from ..._data.experiment import moving_together
from ..._engine.simulator import Setup
from ..._engine.stepping import Checked, check, finer_steps, joined, root_mean_square, simulation_allowance
from ..._engine.task import Task
from ..._estimation.residuals import huber_thresholds
from ..._search.control import Control, Halted, until

_SECANTS = [("central", width) for width in (1e-2, 3e-3, 1e-3, 1e-4, 1e-5)]
"""Tangents miss how a parameter moves the moment of a switch. Differences see it if they are wide enough to move it
past a step, and the right width is not known beforehand."""
_ITERATIONS, _MOST_CORRECTIONS = 100, 12
"""Guards against endless work. A descent seldom takes twenty iterations, and twelve halvings pass the finest step."""
_LAST_SECONDS = 0.75
"""For finding any point with a cost, so that Ctrl-C still ends a fit within a second."""
_HUBER_ROUNDS = 3
"""The threshold follows the residuals' median, which hardly moves after two refits."""
_CHEAP_STEPS = 30_000
"""A run this short is simply refitted at the fine step, which is surer than correcting for the coarse one."""
_Keep = Callable[["Minimum"], object]


@dataclass(frozen=True, eq=False)
class Minimum:
    point: Array
    cost: float
    setup: Setup
    """What its Jacobian can be taken with."""
    checked: Checked | None = None
    """Its accurate free run, with a setup that is fine enough to give it."""
    is_step_unchecked: bool = False
    """Whether the time ran out first, so that `checked` is only the run at the working step."""

    @property
    def accurate_setup(self) -> Setup:
        return self.checked.setup if self.checked else self.setup


def exact_derivatives(task: Task) -> tuple[str, float]:
    """A delay acts on the data, where the graph's tangents cannot see it. 1e-6 is near the cube root of rounding."""
    return ("central", 1e-6) if task.simulator.estimated_delays else ("tangents", 0.0)


def trusted_derivatives(task: Task) -> tuple[str, float]:
    return _SECANTS[2] if task.simulator.switches else exact_derivatives(task)


def quick_derivatives(task: Task) -> tuple[str, float]:
    """One-sided differences, which cost a third of what tangents do. 1e-7 is near the root of rounding."""
    return "forward", 1e-3 if task.simulator.switches else 1e-7


def descend(task: Task, starts: Array, setup: Setup, keep: _Keep = lambda _: None) -> Minimum:
    """The best end of Levenberg-Marquardt from one start or several, or where they are at the task's deadline.

    It stops at a gain of 1e-3 / N of the cost, which is a move of 0.03 standard errors, or 1e-7 if that is less.
    Should Ctrl-C end it, `keep` is first given the best so far.
    """
    problem, points = task.problem(setup), np.atleast_2d(starts)
    tolerance = min(1e-3 / task.measured.size, 1e-7)

    def best(ends: Array, costs: Array, _: int) -> Minimum:
        return Minimum(ends.reshape(points.shape)[np.argmin(costs)], float(costs.min()), setup)

    stages = _SECANTS if task.simulator.switches else []
    for derivatives in [*stages, exact_derivatives(task)]:
        seconds = task.deadline - time.monotonic()
        reached = problem.descend(points, derivatives, _ITERATIONS, tolerance, seconds, lambda *at: keep(best(*at)))
        points = reached[0].reshape(points.shape)
        keep(best(*reached))
    return best(*reached)


def settle(task: Task, start: Array, setup: Setup, open_holds: list[int], keep: _Keep = lambda _: None) -> Minimum:
    """Polishes, and finds the holds of the inputs listed in `open_holds`. `keep` is given each stage's result."""
    minimum, corrected = _made_accurate(task, descend(task, start, setup, keep))
    if setup.huber:
        for _ in range(_HUBER_ROUNDS):
            keep(minimum)
            if minimum.checked and minimum.cost < np.inf:
                thresholds = huber_thresholds(task.measured - minimum.checked.outputs, task.variances)
                refit = descend(corrected, minimum.point, replace(minimum.setup, huber=thresholds))
                minimum, corrected = _made_accurate(task, refit)
    keep(minimum)
    held = _with_best_holds(corrected, minimum, open_holds)
    return minimum if held is minimum else settle(task, held.point, held.setup, [], keep)


def settle_in_time(control: Control, task: Task, starts: Array, setup: Setup, open_holds: list[int]) -> Minimum:
    """`settle` from the best of the rows, or as far as it has got at Ctrl-C or the end of the time limit's overrun."""
    task.deadline = control.polish_deadline
    reached = [Minimum(starts[0], np.inf, setup)]
    with control.stoppable(), until(control.final_deadline):
        start = descend(task, starts, setup, reached.append).point if len(starts) > 1 else starts[0]
        return settle(task, start, setup, open_holds, reached.append)
    return checked_in_time(control, task, reached[-1])


def checked_in_time(control: Control, task: Task, minimum: Minimum) -> Minimum:
    """`checked`, or the run at the working step once the time is up. After Ctrl-C it is left as it is."""
    if not (control.is_interrupted or minimum.checked):
        with control.stoppable(), until(np.inf):
            with suppress(Halted), until(control.final_deadline):
                return checked(task, minimum)
            run = Checked(minimum.setup, joined(task.runs(minimum.point, minimum.setup)), None, None)
            return replace(minimum, checked=run, is_step_unchecked=True)
    return minimum


def last_resort(control: Control, task: Task, incumbent: Minimum) -> Minimum:
    """For a search that was stopped before it had a polished result: the best of its incumbent and a few random points.

    Eight fill one vector, so they cost what one does. After Ctrl-C an incumbent that has a cost is taken as it is, and
    otherwise the first 256 samples decide. The step is halved while all diverge, for as long as there is time.
    """
    if control.is_interrupted and incumbent.cost < np.inf:
        return incumbent
    points = np.vstack([incumbent.point, control.random(0).random((7, len(task.unknowns)))])
    part = task.start(256 / max(map(len, task.experiments))) if control.is_interrupted else task
    end = time.monotonic() + _LAST_SECONDS
    with control.stoppable(), until(end if control.is_interrupted else np.inf):
        for setup in [incumbent.setup, *finer_steps(task.simulator, task.experiments, incumbent.setup)]:
            costs = part.problem(setup).costs(points)
            if costs.min() < np.inf:
                return checked_in_time(control, task, Minimum(points[np.argmin(costs)], float(costs.min()), setup))
            if time.monotonic() > end:
                break
    return replace(incumbent, cost=np.inf)


def checked(task: Task, minimum: Minimum) -> Minimum:
    """The same point, with its accurate free run."""
    values, setup = task.values(minimum.point), minimum.accurate_setup
    run = check(task.simulator, task.experiments, values, setup, lambda y, _: _allowance(task, setup, y))
    return replace(minimum, checked=run)


def _allowance(task: Task, setup: Setup, outputs: Array) -> Array:
    """A share of each output's residual, but no less than a record without noise could be simulated to.

    An error in the run moves an estimate by at most (its RMS / the residual's) sqrt(N) standard errors, and
    the finer of two runs has at most a third of the error between them. Across a switch the cost is too
    jagged for that to be worth having, and 1 % serves. Elsewhere the share is at most 2 %, and 1.5 / sqrt(N) keeps the
    move under half a standard error.
    """
    residuals = np.nan_to_num(task.measured - outputs, posinf=np.inf, neginf=-np.inf)
    if setup.huber:
        residuals = np.clip(residuals, -np.array(setup.huber), setup.huber)
    share = 0.01 if task.simulator.jumps else min(0.02, 1.5 / np.sqrt(len(outputs)))
    floor = 0.1 * simulation_allowance(outputs, task.simulator, 1024)
    return np.where(task.variances > 0, np.maximum(share * root_mean_square(residuals), floor), np.inf)


def _made_accurate(task: Task, minimum: Minimum) -> tuple[Minimum, Task]:
    """Refits until the estimate is what a much finer step would give. Also gives the task that it solves.

    Where the working step's error is small and smooth, it hardly depends on the estimate. Taking it off the
    measurements then gives the fine step's answer, for the price of a few simulations at that step. An error
    is small if it is under 1 % of the output's standard deviation.
    """
    for _ in range(_MOST_CORRECTIONS):
        minimum = checked(task, minimum)
        fine, setup = minimum.checked, minimum.setup
        assert fine
        if fine.setup == setup:
            return minimum, task
        correction = _correction(task, minimum, fine)
        if correction is None:
            if fine.unsettled:
                # No step is accurate, so the slow finest one is not worth descending at.
                refit = descend(task, minimum.point, _halved(task, setup, 3))
                return checked(task, replace(refit, checked=fine)), task
            minimum = descend(task, minimum.point, fine.setup)
            continue
        error, relative_error = correction
        closer = _halved(task, setup, 2)
        residuals = np.nan_to_num(task.measured - fine.outputs)
        is_mostly_error = (root_mean_square(error) > root_mean_square(residuals)).any()
        if is_mostly_error and closer.step and fine.setup.step and closer.step >= fine.setup.step:
            # The estimate owes more to the step than to the noise, so its Jacobian may mislead too.
            minimum = replace(descend(task, minimum.point, closer), checked=fine)
            continue
        corrected = task.shifted(-error)
        refit = descend(corrected, minimum.point, setup)
        outputs = joined(task.runs(refit.point, setup)) + error
        minimum = replace(refit, checked=fine._replace(outputs=outputs))
        # The error is taken to have changed by up to thirty times its own share of the move, as a safety factor.
        if (30 * relative_error * root_mean_square(outputs - fine.outputs) <= _allowance(task, setup, outputs)).all():
            return minimum, corrected
    return checked(task, minimum), task


def _correction(task: Task, minimum: Minimum, fine: Checked) -> tuple[Array, Array] | None:
    """The working step's error, and that over each output's standard deviation. None where a refit is better."""
    steps = sum(len(experiment) * task.simulator.substeps(experiment, fine.setup) for experiment in task.experiments)
    if steps <= _CHEAP_STEPS or task.simulator.switches:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        error = fine.outputs - joined(task.runs(minimum.point, minimum.setup))
        share = np.nan_to_num(root_mean_square(error) / np.sqrt(task.variances), nan=0.0)
    return (error, share) if np.isfinite(error).all() and not (share > 0.01).any() else None


def _halved(task: Task, setup: Setup, times: int) -> Setup:
    return [setup, *itertools.islice(finer_steps(task.simulator, task.experiments, setup), times)][-1]


def _with_best_holds(task: Task, best: Minimum, channels: list[int]) -> Minimum:
    """Refits under other holds: one for all the inputs together, then one input at a time.

    A wrong hold usually shows at once, so each gets a rough descent (20 iterations, to 5 %), and a full one only if it
    comes within 10 % of the best. It must gain 2 / N of the cost, Akaike's penalty for one more thing fitted.
    """
    if not channels or best.cost == np.inf:
        return best
    tried = {best.setup.holds}
    # Different holds would part inputs that are copies of each other, and hide that the data cannot.
    groups = [[c for c in group if c in channels] for group in moving_together(task.experiments)]
    for changed, hold in itertools.product([channels, *groups], HOLDS):
        holds = tuple(hold if channel in changed else kept for channel, kept in enumerate(best.setup.holds))
        if holds in tried:
            continue
        tried.add(holds)
        setup = replace(best.setup, holds=holds)
        seconds = task.deadline - time.monotonic()
        point, (cost,), _ = task.problem(setup).descend(best.point[None], quick_derivatives(task), 20, 0.05, seconds)
        if cost < 1.1 * best.cost and abs(cost - best.cost) * len(task.measured) > 2 * best.cost:
            other = descend(task, point, setup)
            if other.cost < best.cost * (1 - 2 / len(task.measured)) - 1e-20:
                best = other
    return best
