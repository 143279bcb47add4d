"""Finding a record's initial state from its first few measured outputs."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import warn
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup, Simulator
from ..._engine.stepping import search_setup
from ..._engine.task import Task
from ..._estimation.weights import variances_of
from .findings import Findings
from .polish import settle

_RANDOM_STARTS = 15


def warmed(
    simulator: Simulator,
    experiment: Experiment,
    samples: int,
    setup: Setup,
    usual: dict[str, float],
    unknown: Collection[str],
    findings: Findings | None,
) -> dict[str, float]:
    """The values, with the `unknown` ones as the first samples show them. One that they cannot show stays as usual."""
    window = experiment[:samples]
    if not window.shares().any():
        warn(f"The first {samples} outputs are all missing, so the run starts as in training. Give a longer warmup.")
        return usual
    if experiment.periodic:
        assert experiment.measured is not None
        window = replace(
            experiment, measured=np.where(np.arange(len(experiment))[:, None] < samples, experiment.measured, np.nan)
        )
    own = variances_of([window])
    scales = np.where(np.isnan(own), np.nan, findings.variances if findings else np.where(own > 0, own, 1.0))
    task = Task(simulator, [window], scales, {name: value for name, value in usual.items() if name not in unknown}, 1)
    setup = search_setup(task, setup, _random_starts(task))
    estimate = settle(task, best_start(task, setup, task.point(usual)), setup, [])
    if (
        findings
        and findings.report
        and math.inf > estimate.cost > 25 + 10 * max(findings.report.nmse.values(), default=0)
    ):
        warn(
            f"No values of {list(unknown)} within their ranges fit the first {samples} outputs (NMSE "
            f"{estimate.cost:.3g} %). Widen those ranges, or look there for a wild sample."
        )
    return task.values(estimate.point)[0]


def best_start(task: Task, setup: Setup, usual: Array) -> Array:
    """The best of a few descents, for a task whose only unknowns are initial states."""
    starts = np.vstack([usual, _random_starts(task)])
    points, costs, _ = task.problem(setup).descend(starts, ("forward", 1e-7), 30, 1e-6)
    # Another start has to be clearly better, or noise would choose among states that fit alike.
    costs[0] = 0.8 * costs[0] - 1e-10
    return points.reshape(starts.shape)[np.argmin(costs)]


def _random_starts(task: Task) -> Array:
    return np.random.default_rng(0).random((_RANDOM_STARTS, len(task.unknowns)))
