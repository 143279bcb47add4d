"""Finding a record's initial state from its first few measured outputs."""

from collections.abc import Mapping

import numpy as np

from .._arrays import Array
from .engine import Engine, Setup
from .experiment import Experiment
from .polish import settle
from .stepping import search_setup
from .task import Task, variances_of

DEFAULT_WARMUP = 50
_RANDOM_STARTS = 15


def initial_states(
    engine: Engine,
    window: Experiment,
    setup: Setup,
    known: Mapping[str, float],
    usual: Mapping[str, float],
    variances: tuple[float, ...] | None,
) -> dict[str, float]:
    """`known`, with the other states as `window` shows them. One that it cannot show keeps its `usual` value."""
    own = variances_of([window])
    scales = np.where(np.isnan(own), np.nan, np.where(own > 0, own, 1.0) if variances is None else variances)
    task = Task(engine, [window], scales, known, threads=1)
    setup = search_setup(task, setup, _random_starts(task))
    return task.values(settle(task, best_start(task, setup, task.point(usual)), setup, []).point)[0]


def best_start(task: Task, setup: Setup, usual: Array) -> Array:
    """The best of a few descents, for a task whose only unknowns are initial states."""
    starts = np.vstack([usual, _random_starts(task)])
    points, costs, _ = task.problem(setup).descend(starts, ("forward", 1e-7), 30, 1e-6)
    # Another start has to be clearly better, or noise would choose among states that fit alike.
    costs[0] = 0.8 * costs[0] - 1e-10
    return points.reshape(starts.shape)[np.argmin(costs)]


def _random_starts(task: Task) -> Array:
    return np.random.default_rng(0).random((_RANDOM_STARTS, len(task.unknowns)))
