"""A Gaussian around each minimum of a task, for the sampler to start from."""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._engine.simulator import Setup
from ..._engine.task import Task
from .diagnosis import covariance_at
from .likelihood import Likelihood
from .polish import descend, quick_derivatives

_STARTS, _ITERATIONS, _SAMPLES_IN_SKETCH = 48, 30, 1500
_MOST_MODES = 12
# In the log posterior: a mode this far below the best holds nothing.
_NEGLIGIBLE = 20.0
_WIDENING = 1.1


class Mode(NamedTuple):
    weight: float
    mean: Array
    covariance: Array
    is_ridge: bool
    """Whether the effects of some unknowns can cancel."""


def modes_of(task: Task, point: Array, setup: Setup, likelihood: Likelihood, random: np.random.Generator) -> list[Mode]:
    """`point` is one minimum. Descents from random starts look for others that fit nearly as well."""
    sketch = task.start(_SAMPLES_IN_SKETCH / max(map(len, task.experiments)))
    least = likelihood.least_variance
    starts = np.vstack([point, random.random((_STARTS, len(point)))])
    ends, costs, _ = sketch.problem(setup).descend(starts, quick_derivatives(task), _ITERATIONS, 1e-3)
    ends, modes = ends.reshape(starts.shape), [_around(task, point, setup, least)]
    seen = modes.copy() if sketch is task else [_around(sketch, ends[0], setup, least)]
    for place in np.argsort(costs):
        if costs[place] < 1.3 * costs[0] + 1e-9 and len(seen) < _MOST_MODES and _is_new(ends[place], seen):
            seen.append(_around(sketch, ends[place], setup, least))
            if _is_new(end := descend(task, ends[place], setup).point, modes):
                modes.append(_around(task, end, setup, least))

    means, (centres, spreads, is_normal) = np.array([mode.mean for mode in modes]), _prior_moments(task)
    logs = -likelihood.core.costs(means.clip(0, 1)) - 0.5 * (((means - centres) / spreads) ** 2 * is_normal).sum(axis=1)
    logs = np.nan_to_num(logs + [np.linalg.slogdet(mode.covariance)[1] / 2 for mode in modes], neginf=-1e300)
    # Half the particles are shared out evenly, since these weights are only approximate.
    shares, is_kept = np.exp(logs - logs.max()), logs >= logs.max() - _NEGLIGIBLE
    shares = (shares / shares[is_kept].sum() + 1 / is_kept.sum()) / 2
    return [mode._replace(weight=share) for mode, share, kept in zip(modes, shares, is_kept, strict=True) if kept]


def _is_new(point: Array, modes: list[Mode]) -> bool:
    gaps = ((point - mode.mean, mode.covariance) for mode in modes)
    return all(gap @ np.linalg.solve(covariance, gap) > 4 * len(point) + 10 for gap, covariance in gaps)


def _prior_moments(task: Task) -> tuple[Array, Array, Array]:
    normals = [each.prior_in_box for each in task.ranges]
    centres, spreads = np.array([normal or (0.5, 1.0) for normal in normals]).T
    return centres, np.minimum(spreads, 12**-0.5), np.array([float(bool(normal)) for normal in normals])


def _around(task: Task, point: Array, setup: Setup, least_variance: float) -> Mode:
    """Laplace's approximation, with the prior as a Gaussian too."""
    spread, (centres, spreads, _) = covariance_at(task, point, setup), _prior_moments(task)
    null = np.linalg.qr(spread.null / spreads[:, None])[0]
    rest = np.eye(len(point)) - null @ null.T
    lacking = max(least_variance - task.problem(setup).costs(point[None])[0] / np.isfinite(task.measured).sum(), 0)
    covariance = spread.covariance + lacking * spread.inverse
    variances, directions = np.linalg.eigh(rest @ (covariance / spreads / spreads[:, None]) @ rest)
    variances = np.maximum(variances, 0)
    shrunk = (directions * (variances / (1 + variances))) @ directions.T + null @ null.T
    mean = point + spreads * (shrunk @ ((centres - point) / spreads))
    shrunk += (1e-14 * np.trace(shrunk) + 1e-24) * np.eye(len(point))
    return Mode(
        1.0, mean, _WIDENING * shrunk * spreads * spreads[:, None], bool(np.triu(np.abs(null @ null.T) > 1e-3, 1).any())
    )
