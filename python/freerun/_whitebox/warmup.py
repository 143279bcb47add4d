"""Finding a record's initial state from its first few measured outputs."""

from collections.abc import Mapping

import numpy as np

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
    random = np.random.default_rng(0).random((_RANDOM_STARTS, len(task.unknowns)))
    starts = np.vstack([task.point(usual), random])
    setup = search_setup(task, setup, starts)
    points, costs, _ = task.problem(setup).descend(starts, ("forward", 1e-7), 30, 1e-6)
    # Another start has to be clearly better, or noise would choose among states that fit alike.
    best = int(
        np.argmin(costs * np.r_[0.8, np.ones(_RANDOM_STARTS)] + np.r_[0, np.full(_RANDOM_STARTS, 1e-10)])
    )
    estimate, _ = settle(task, points.reshape(starts.shape)[best], setup, [])
    return task.values(estimate.point)[0]
