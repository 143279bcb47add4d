"""Recognising a record that no free run can follow, because the system is unstable or chaotic."""

import numpy as np

from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.stepping import joined, root_mean_square
from ..._engine.task import Task
from .noise import correlations
from .polish import Estimate

MOST_STATES = 10
"""Beyond this the filter is too costly to try unasked."""

_NUDGE, _AMPLIFIED = 1e-6, 0.01


def defies_free_runs(task: Task, point: Array, setup: Setup) -> bool:
    """Whether a millionth of the ranges moves the run by a hundredth of its spread."""
    nudged = point + _NUDGE * np.where(point < 0.5, 1, -1) * np.linspace(0.5, 1, len(point))
    with np.errstate(over="ignore", invalid="ignore"):
        change = root_mean_square(joined(task.runs(point, setup)) - joined(task.runs(nudged, setup)))
        return not (change <= _AMPLIFIED * np.nan_to_num(np.sqrt(task.variances), nan=np.inf)).all()


def explains_everything(task: Task, estimate: Estimate) -> bool:
    """Whether a one-step fit leaves errors that are about white.

    A wrong model can predict one step well and still be unstable, but then its errors have a pattern.
    """
    if not estimate.checked or estimate.cost == np.inf:
        return False
    found = correlations(task.measured - estimate.checked.outputs)
    return estimate.cost < 1e-4 or not (np.abs(found) > 0.08 + 3 / np.sqrt(len(task.measured))).any()
