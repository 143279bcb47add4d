"""What a user should know before trusting an estimate."""

from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._engine.graph import is_users
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._estimation.covariance import Covariance, Stretch, directions_of, samples_to_keep, sandwich_covariance
from ..._estimation.uncertainty import LEAST_SHARE, Uncertainty
from .polish import exact_derivatives, trusted_derivatives

# An effect is how far the whole range would move the run, in tenths of the output's spread.
_LEAST_EFFECT, _LEAST_STRENGTH = 1e-6, 1e-11
# Differences across a switch are rough, and can give this much strength to a direction that has none.
_ROUGH_STRENGTH, _WIDEST = 1e-3, 0.03


def covariance_at(
    task: Task, point: Array, setup: Setup, secants: tuple[str, float] | None = None, held: Array | None = None
) -> Covariance:
    """In the coordinates of the unit box. `secants` are for a switch, and each row of `held` is a direction to hold."""
    count, outputs, problem = len(task.unknowns), len(task.variances), task.problem(setup)
    kept = samples_to_keep(len(task.params + task.local), outputs, len(task.experiments))
    flat, parts = problem.jacobian(
        point.tolist(), secants if secants and task.simulator.switches else trusted_derivatives(task), kept
    )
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
    if (
        task.simulator.switches
        and (width := min(2 * float(np.median(errors)), _WIDEST)) > 2 * trusted_derivatives(task)[1]
    ):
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
                axes[axis] = f"{name}[{record}]" if record else name
    return axes


def on_bounds(task: Task, point: Array) -> list[str]:
    pressed = (axis for axis in _named_axes(task) if min(point[axis], 1 - point[axis]) < 1e-7)
    return list(dict.fromkeys(task.unknowns[axis] for axis in pressed))
