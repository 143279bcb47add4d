"""What a user should know before trusting an estimate."""

import numpy as np

from .._arrays import Array
from .polish import Estimate, trusted_slopes
from .specification import is_users
from .task import Task


def unidentifiable(task: Task, estimate: Estimate) -> list[list[str]]:
    """Unknowns with no effect on the fit, one to a list, and together those whose effects can cancel."""
    count = len(task.unknowns)
    _, flat = task.problem(estimate.setup).linearize(estimate.point.tolist(), trusted_slopes(task))
    curvature = flat.reshape(count, count)
    sizes = np.sqrt(np.diag(curvature))
    # The size is how far the whole range would move the run, in tenths of the output's spread.
    has_effect = sizes > 1e-6
    groups = [[axis] for axis in np.flatnonzero(~has_effect)]

    axes = np.flatnonzero(has_effect)
    strengths, directions = np.linalg.eigh(curvature[np.ix_(axes, axes)] / np.outer(sizes[axes], sizes[axes]))
    entangled = axes[(directions[:, strengths < 1e-11] ** 2).sum(axis=1) > 1e-4]
    groups += [list(entangled)] if len(entangled) else []
    named = dict.fromkeys(tuple(dict.fromkeys(task.unknowns[axis] for axis in group)) for group in groups)
    return [kept for names in named if (kept := [*filter(is_users, names)]) and len(kept) >= min(len(names), 2)]


def on_bounds(task: Task, point: Array) -> list[str]:
    pressed = np.flatnonzero(np.minimum(point, 1 - point) < 1e-7)
    return [*filter(is_users, dict.fromkeys(task.unknowns[axis] for axis in pressed))]
