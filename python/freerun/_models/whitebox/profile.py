"""The profile likelihood: how much worse the best fit gets as one unknown is moved."""

from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array
from ..._engine.bands import deviations
from ..._engine.simulator import Setup
from ..._engine.task import Task
from .diagnosis import covariance_at
from .polish import descend

_FAR_ENOUGH, _RISE = 11.0, 0.4
"""The walk ends beyond a 99.9 % interval, at chi-squared 10.8. Its steps aim to raise the deviance's root by 0.4."""
_MOST_STEPS, _LONGEST_STEP = 60, 0.05
"""A flat profile crosses the range in twenty steps, and the rest are for where it is steep."""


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
    """`point` is the task's minimum, and `name` is one of its shared unknowns or of its only record's.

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
