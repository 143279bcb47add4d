"""A white box's fit from start to finish: search, polish, check, standard errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._base.errors import FreerunError, warn
from ..._data.experiment import Experiment
from ..._engine import kalman
from ..._engine.graph import is_users
from ..._engine.simulator import Setup, Simulator
from ..._engine.stepping import LEAD_IN, joined
from ..._engine.system import TrainingStart
from ..._engine.task import Task
from ..._estimation.estimate import Context, Estimate
from ..._estimation.robust import huber_thresholds, medians
from ..._estimation.training import Training
from ..._search import Result
from ..._search.evolution import MOST_DIMENSIONS
from . import diagnosis
from .history import at_rest_where_stated, begun_late, states_along
from .polish import Minimum
from .search import MOST_FILTERED_STATES, search_by_default, search_with

# Until the residuals are known, they are taken to be this share of the outputs' own spread.
_FIRST_RESIDUAL = 0.2
# The autocorrelation of an input's changes, above which it looks smooth and not stepped.
_SMOOTH = 0.25


@dataclass(frozen=True)
class Findings:
    """What a fit leaves with a white box."""

    params: dict[str, float]
    """The estimated parameters that the records share."""
    initial: list[dict[str, float]]
    """Each record's estimated initial states, and its own parameters."""
    holds: tuple[str, ...]
    step: float | None
    periods: int
    had_outliers: bool = False
    """Whether the fit left some out, as a profile and a posterior then must."""

    @property
    def setup(self) -> Setup:
        return Setup(self.holds, self.step, self.periods)


def fit(simulator: Simulator, training: Training, context: Context) -> Estimate:
    """The estimate's model is only the `Findings`."""

    def solved(experiments: Sequence[Experiment]) -> tuple[Task, Minimum, Result]:
        deadline = context.control.polish_deadline
        return _solved(Task(simulator, experiments, training.known_variances, {}, context.threads, deadline), context)

    control, notes = context.control, list[str]()
    task, minimum, result = solved(at_rest_where_stated(simulator, training.experiments))
    is_resting = any(experiment.starts_at_rest for experiment in task.experiments)
    if is_resting and minimum.checked and minimum.checked.unsettled == LEAD_IN and not control.halt:
        notes.append("The equations do not come to rest under the inputs before=, so the start was estimated.")
        task, minimum, result = solved(training.experiments)
    if math.isinf(minimum.cost):
        raise KeyboardInterrupt if control.is_interrupted else _all_diverged(task, minimum)

    local = [name for name in task.local if is_users(name)]
    initial = [{name: own[name] for name in local} for own in task.values(minimum.point)]
    if context.polish and not control.halt and (late := begun_late(task, minimum)):
        task, minimum = late
        notes.append(
            f"The first {max(own.first for own in task.experiments)} outputs depend on inputs from before the record, "
            "and were left out. If the system was at rest before it, say so with before=."
        )
    values, setup = task.values(minimum.point), minimum.accurate_setup
    outputs = minimum.checked.outputs if minimum.checked else joined(task.runs(minimum.point, setup))
    if not np.isfinite(outputs).all() and not control.is_interrupted:
        raise _all_diverged(task, minimum)
    if minimum.checked and minimum.checked.unsettled:
        notes.append(f"The best run still changes with {minimum.checked.unsettled}, so the estimates may too.")
        warn(notes[-1])

    starts = []
    for experiment, own, first in zip(task.experiments, values, initial, strict=True):
        start = {name: own[name] for name in task.local if is_users(name)}
        if experiment.starts_at_rest:
            start |= {name: float(run[0]) for name, run in states_along(task, experiment, setup, own).items()}
        first |= {name: start[name] for name in first if name in simulator.graph.params or not experiment.first}
        starts.append(TrainingStart(start, experiment.first, experiment.periodic))

    uncertainty = None
    with control.stoppable():
        if not control.is_interrupted:
            uncertainty = diagnosis.uncertainty(task, minimum.point, minimum.setup)
    params = {name: values[0][name] for name in task.params if is_users(name)}
    had_outliers = any(experiment.digest for experiment in training.experiments)
    return Estimate(
        Findings(params, initial, setup.holds, setup.step, setup.periods, had_outliers),
        result.message,
        starts,
        training.split(outputs),
        criterion="free_run" if task.simulator.feedback is None else "one_step",
        status=result.status,
        evaluations=result.evaluations,
        failures=result.failures,
        search=result,
        uncertainty=uncertainty,
        on_bounds=diagnosis.on_bounds(task, minimum.point),
        notes=notes,
    )


def _solved(task: Task, context: Context) -> tuple[Task, Minimum, Result]:
    """The task that was solved has the filter's gain among its unknowns, if that was one step ahead."""
    check_there_is_something_to_learn(task)
    open_holds, setup = _open_holds(task), Setup(_likely_holds(task.experiments))
    if context.loss == "huber":
        residuals = _FIRST_RESIDUAL * (task.measured - medians(task.measured))
        setup = replace(setup, huber=huber_thresholds(residuals, task.variances))
    if context.criterion == "one_step":
        task = kalman.one_step_task(task)
    if context.method:
        minimum, result = search_with(context.method, task, setup, open_holds, context.control, context.polish)
    else:
        may_filter = context.criterion == "auto" and 0 < len(task.simulator.graph.states) <= MOST_FILTERED_STATES
        task, minimum, result = search_by_default(task, setup, open_holds, context.control, may_filter)
    return task, minimum, result.mapped(lambda points: kalman.without_gain(task.unknowns_at(points), task))


def check_there_is_something_to_learn(task: Task) -> None:
    if not task.unknowns:
        raise FreerunError("There is nothing to estimate. Give a (low, high) range, or call simulate as it is.")
    if len(task.unknowns) > MOST_DIMENSIONS:
        raise FreerunError(
            f"There are {len(task.unknowns):,} unknowns, counting each record's initial states, and the limit is "
            f"{MOST_DIMENSIONS:,}. Fix some initial states, or use fewer records."
        )
    if (count := np.count_nonzero(~np.isnan(task.measured))) <= len(task.unknowns):
        raise FreerunError(
            f"{count} measured values cannot determine {len(task.unknowns)} unknowns. Fix some, or bring more data."
        )


def _all_diverged(task: Task, minimum: Minimum) -> FreerunError:
    values = task.values(minimum.point)[0]
    ends = [run.diverged_at for run in task.runs(minimum.point, minimum.accurate_setup) if run.diverged_at is not None]
    shown = ", ".join(f"{name}={values[name]:.4g}" for name in dict.fromkeys(task.unknowns) if is_users(name))
    return FreerunError(
        f"No candidate got through the data. The first ({shown}) "
        + (f"diverged at sample {ends[0]}" if ends else "grew too large to score")
        + ". Check the equations' signs and the ranges, and look for a division by zero, or a root or logarithm "
        "of a negative value, which limits= can prevent."
    )


def _open_holds(task: Task) -> list[int]:
    """The inputs whose hold is left open and able to matter. A delay would trade off against it."""
    if task.simulator.graph.is_discrete:
        return []
    return [
        channel
        for channel in range(len(task.simulator.graph.inputs))
        if channel not in task.simulator.estimated_delays
        and any(e.holds[channel] is None and np.ptp(e.inputs[channel]) > 0 for e in task.experiments)
    ]


def _likely_holds(experiments: Sequence[Experiment]) -> tuple[str, ...]:
    """A hold that some record states; else "smooth" for a signal that looks it, and "zoh" for one that jumps."""
    holds = []
    for channel in range(len(experiments[0].inputs)):
        stated = [hold for experiment in experiments if (hold := experiment.holds[channel])]
        changes = np.diff(max((experiment.inputs[channel] for experiment in experiments), key=len))
        is_smooth = changes[1:] @ changes[:-1] > _SMOOTH * changes @ changes
        holds.append(stated[0] if stated else "smooth" if is_smooth else "zoh")
    return tuple(holds)
