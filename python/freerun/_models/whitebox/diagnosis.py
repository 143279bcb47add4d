"""How far to trust an estimate: its covariance, its profile likelihood, and whether it lies on a bound."""

from dataclasses import dataclass, replace

import numpy as np

from ..._base.arrays import Array
from ..._engine.bands import deviations
from ..._engine.graph import is_users
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._estimation.uncertainty import (
    LEAST_SHARE,
    Covariance,
    Stretch,
    Uncertainty,
    directions_of,
    samples_to_keep,
    sandwich_covariance,
)
from .polish import descend, exact_derivatives, trusted_derivatives

# An effect is how far the whole range would move the run, in tenths of the output's spread.
_LEAST_EFFECT, _LEAST_STRENGTH = 1e-6, 1e-11
# Differences across a switch are rough, and can give this much strength to a direction that has none.
_ROUGH_STRENGTH, _WIDEST = 1e-3, 0.03
_FAR_ENOUGH, _RISE = 11.0, 0.4
"""The walk ends beyond a 99.9 % interval, at chi-squared 10.8. Its steps aim to raise the deviance's root by 0.4."""
_MOST_STEPS, _LONGEST_STEP = 60, 0.05
"""A flat profile crosses the range in twenty steps, and the rest are for where it is steep."""


def covariance_at(
    task: Task, point: Array, setup: Setup, secants: tuple[str, float] | None = None, held: Array | None = None
) -> Covariance:
    """In the coordinates of the unit box. `secants` are for a switch, and each row of `held` is a direction to hold."""
    count, outputs, problem = len(task.unknowns), len(task.variances), task.problem(setup)
    kept = samples_to_keep(len(task.params + task.local), outputs, len(task.experiments))
    derivatives = secants if secants and task.simulator.switches else trusted_derivatives(task)
    flat, parts = problem.jacobian(point.tolist(), derivatives, kept)
    curvature = flat.reshape(count, count)
    stretches = [Stretch(axes, rows.reshape(-1, outputs, len(axes) + 1)) for axes, rows in parts]
    if task.simulator.switches and (rough := directions_of(curvature, _LEAST_EFFECT))[0][0] < _ROUGH_STRENGTH:
        # Tangents see an exact redundancy, but so too a direction that only moves a switch.
        exact = problem.jacobian(point.tolist(), exact_derivatives(task), 0)[0].reshape(count, count)
        strengths, directions, sizes = directions_of(exact, _LEAST_EFFECT)
        null = np.linalg.qr((directions[:, strengths < _LEAST_STRENGTH] / sizes[:, None]) * rough[2][:, None])[0]
        scaled = curvature / rough[2] / rough[2][:, None]
        strengths, directions = np.linalg.eigh(null.T @ scaled @ null)
        null = null @ directions[:, strengths < _ROUGH_STRENGTH]
        rest = np.eye(count) - null @ null.T
        curvature = rest @ scaled @ rest * rough[2] * rough[2][:, None]
    if held is not None:
        lengths = np.linalg.norm(held / directions_of(curvature, _LEAST_EFFECT)[2], axis=1)
        held = held[lengths > 0] / lengths[lengths > 0, None]
        curvature = curvature + held.T @ held
    return sandwich_covariance(curvature, stretches, _LEAST_EFFECT, _LEAST_STRENGTH)


def uncertainty(task: Task, point: Array, setup: Setup) -> Uncertainty:
    """With correlations among the shared parameters and the first record's own values."""
    values, jacobian = task.unknowns_at(point[None])[0], np.diag(task.jacobian_at(point))
    spread = covariance_at(task, point, setup)
    errors = np.sqrt(np.diag(spread.covariance))
    width = min(2 * float(np.median(errors)), _WIDEST)
    if task.simulator.switches and width > 2 * trusted_derivatives(task)[1]:
        # A jagged cost looks more curved across a narrow difference than across a standard error.
        wider = np.sqrt(np.diag(covariance_at(task, point, setup, ("central", width)).covariance))
        ratios = np.maximum(np.divide(wider, errors, out=np.ones(len(errors)), where=errors > 0), 1)
        spread = spread._replace(covariance=spread.covariance * ratios * ratios[:, None])
    axes = _named_axes(task)
    first = [axis for axis, name in axes.items() if name == task.unknowns[axis]]
    found = Uncertainty.of([axes[axis] for axis in first], values[first], jacobian[first], spread)
    errors = np.abs(np.diag(jacobian)) * np.sqrt(np.maximum(np.diag(spread.covariance), 0))
    is_undetermined = ((spread.null * spread.sizes[:, None]) ** 2).sum(axis=1) > LEAST_SHARE
    later = {axes[axis]: None if is_undetermined[axis] else float(errors[axis]) for axis in sorted(axes.keys() - first)}
    return replace(found, later_records=later)


def _named_axes(task: Task) -> dict[int, str]:
    """The unknowns that a user reads. A state at rest was not estimated, and one after a dead time is not initial."""
    axes = {axis: name for axis, name in enumerate(task.params) if is_users(name)}
    is_late = any(experiment.first for experiment in task.experiments)
    for record, experiment in enumerate(task.experiments):
        for axis, name in enumerate(task.local, len(task.params) + record * len(task.local)):
            if is_users(name) and (not (is_late or experiment.starts_at_rest) or name in task.simulator.graph.params):
                axes[axis] = of_record(name, record)
    return axes


def of_record(name: str, record: int) -> str:
    return f"{name}[{record}]" if record else name


def on_bounds(task: Task, point: Array) -> list[str]:
    pressed = (axis for axis in _named_axes(task) if min(point[axis], 1 - point[axis]) < 1e-7)
    return list(dict.fromkeys(task.unknowns[axis] for axis in pressed))


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    values: Array
    """Rising."""
    deviance: Array
    """Twice the loss in log likelihood with the others refitted, allowing for the residuals' colour."""

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """An end is infinite where the data set no limit within the range."""
        reach, roots = deviations(level), np.sqrt(np.maximum(self.deviance, 0))
        ends = [-np.inf, np.inf]
        inside = np.flatnonzero(roots <= reach)
        for end, pair in enumerate([[inside[0], inside[0] - 1], [inside[-1], inside[-1] + 1]]):
            if 0 <= pair[1] < len(roots):
                ends[end] = float(np.interp(reach, roots[pair], self.values[pair]))
        return ends[0], ends[1]


def profile(task: Task, point: Array, setup: Setup, name: str) -> Profile:
    """How much worse the best fit gets as one unknown is moved.

    `point` is the task's minimum, and `name` is one of its shared unknowns or of its only record's.

    Each refit starts from the last and from its linear extrapolation. A step may halve or quadruple from the last.
    """
    axis = task.unknowns.index(name)
    fitted = covariance_at(task, point, setup)
    # For white noise this is its variance. For coloured, it makes the curvature that of the standard error.
    variances, textbook = np.diag(fitted.covariance), np.diag(fitted.inverse)
    ratios = np.divide(variances, textbook, out=np.zeros(len(point)), where=textbook > 0)
    scale = max(ratios[axis] or ratios.max(), 1e-300)
    least = float(task.problem(setup).costs(point[None])[0])
    found = [(task.values(point)[0][name], 0.0)]
    for side, bound in ((-1, 0), (1, 1)):
        here, before, root = point.copy(), point.copy(), 0.0
        step = float(np.clip(_RISE * variances[axis] ** 0.5, 1e-12, _LONGEST_STEP))
        for _ in range(_MOST_STEPS):
            if root**2 > _FAR_ENOUGH or here[axis] == bound:
                break
            moved = here.copy()
            moved[axis] = np.clip(here[axis] + side * step, 0, 1)
            onward = here + (here - before) * step / (abs(here[axis] - before[axis]) or 1)
            value = task.values(moved)[0][name]
            before = here
            if len(point) > 1:
                starts = np.delete([here, onward.clip(0, 1)], axis, axis=1)
                best = descend(task.on(task.experiments, {name: value}), starts, setup)
                here, cost = np.insert(best.point, axis, moved[axis]), best.cost
            else:
                here, cost = moved, float(task.problem(setup).costs(moved[None])[0])
            found.append((value, min((cost - least) / scale, 1e300)))
            last_root, root = root, max(found[-1][1], 0) ** 0.5
            step = min(step * float(np.clip(_RISE / max(root - last_root, 1e-9), 0.5, 4)), _LONGEST_STEP)
    values, deviance = np.array(sorted(found)).T
    return Profile(name, values, deviance - deviance.min())
