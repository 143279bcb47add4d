"""What came before a record, in a white box's fit: a rest that was stated, or inputs that are unknown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._base.param import Param
from ..._data.experiment import Experiment
from ..._engine.graph import is_users
from ..._engine.simulator import Setup, Simulator
from ..._engine.task import Task
from ..._engine.warmup import dead_time
from ..._estimation.rest import is_step_test
from .polish import Minimum, settle

# The delay may grow by this factor in the refit, and still reach no further back than the record.
_MARGIN = 1.1


def at_rest_where_stated(simulator: Simulator, experiments: Sequence[Experiment]) -> list[Experiment]:
    """Initial states that are all stated stay as they are."""
    is_estimated = bool(simulator.graph.states.keys() & simulator.graph.free.keys())
    return [replace(own, starts_at_rest=True) if own.before and is_estimated else own for own in experiments]


def states_along(task: Task, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> dict[str, Array]:
    graph = task.simulator.graph
    run = Simulator(graph.observing(graph.state_places)).run(experiment, setup, values)
    return {name: column for name, column in zip(graph.states, run.outputs.T, strict=True) if is_users(name)}


def begun_late(task: Task, minimum: Minimum) -> tuple[Task, Minimum] | None:
    """The fit that begins each record after its dead time, from states that are all estimated there.

    The first fit takes a delayed input to have had its first value before the record. That is efficient where it is
    true and biased where it is not, so it is given up only if the later start fits better than chance would let it.
    """
    graph, setup, values = task.simulator.graph, minimum.accurate_setup, task.values(minimum.point)
    if not graph.delays or task.simulator.feedback is not None or not minimum.checked:
        return None
    experiments = []
    for experiment, own in zip(task.experiments, values, strict=True):
        first = dead_time(graph, experiment, {name: _MARGIN * own[name] for name in graph.delays.values()})
        if 0 < first < len(experiment) // 2 and not is_step_test(experiment):
            assert experiment.measured is not None
            is_early = np.arange(len(experiment))[:, None] < first
            experiment = replace(experiment, first=first, measured=np.where(is_early, np.nan, experiment.measured))
        experiments.append(experiment)
    if not any(experiment.first for experiment in experiments):
        return None

    runs = [
        states_along(task, experiment, setup, own) for experiment, own in zip(task.experiments, values, strict=True)
    ]
    ranges = {}
    for name, (floor, _) in zip(graph.states, task.simulator.limits, strict=True):
        low, high = min(run[name].min() for run in runs), max(run[name].max() for run in runs)
        if 0 < high - low < math.inf:
            ranges[name] = Param(max(2 * low - high, floor), 2 * high - low, scale="linear")
    late = Task(Simulator(graph.with_values(ranges)), experiments, task.variances, {}, task.threads, task.deadline)
    guess = [values[0][name] for name in late.params]
    for experiment, own, run in zip(experiments, values, runs, strict=True):
        guess += [run[name][experiment.first] if name in run else own[name] for name in late.local]
    refit = settle(late, late.point_at(np.array(guess)), minimum.setup, [])

    # An F test, at about three standard deviations. A cost is a mean, so times the count it is a sum of squares.
    count, kept = (np.count_nonzero(~np.isnan(own.measured)) for own in (task, late))
    freed = count - kept + len(late.unknowns) - len(task.unknowns)
    if minimum.cost * count - refit.cost * kept > refit.cost * (freed + 3 * math.sqrt(2 * freed)) + 1e-7 * count:
        return late, refit
    return None
