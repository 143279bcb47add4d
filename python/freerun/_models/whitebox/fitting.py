"""A white box's fit from start to finish: the search, by default or by a named optimiser, and then the polish.

It also settles what came before each record: a rest that was stated, or inputs that are unknown.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, Interrupted, warn
from ..._base.param import Param
from ..._data.experiment import Experiment
from ..._engine import kalman
from ..._engine.graph import Graph, is_users
from ..._engine.simulator import Setup, Simulator
from ..._engine.stepping import LEAD_IN, joined, root_mean_square, search_setup
from ..._engine.system import TrainingStart
from ..._engine.task import Task
from ..._engine.warmup import dead_time
from ..._estimation.estimate import Context, Estimate
from ..._estimation.residuals import huber_thresholds, medians
from ..._estimation.training import Training, is_step_test
from ..._search import Control, Halted, Objective, Portable, Result, each_run
from ..._search.control import until
from ..._search.evolution import MOST_DIMENSIONS, reported
from ..._search.result import Minima
from . import diagnosis
from .default_search import TRIAL_POINTS, DefaultSearch, explains_everything
from .polish import Minimum, checked_in_time, last_resort, settle, settle_in_time

# Until the residuals are known, they are taken to be this share of the outputs' own spread.
_FIRST_RESIDUAL = 0.2
# The autocorrelation of an input's changes, above which it looks smooth and not stepped.
_SMOOTH = 0.25
_MOST_FILTERED_STATES = 10
"""Beyond this the extended Kalman filter is too costly to try unasked."""
# The delay may grow by this factor in the refit, and still reach no further back than the record.
_MARGIN = 1.1
_Solved = tuple[Task, Minimum, Result]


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


def fit(simulator: Simulator, training: Training, context: Context) -> Estimate:
    """The estimate's model is only the `Findings`."""
    control, notes = context.control, list[str]()
    resting = at_rest_where_stated(simulator, training.experiments)
    task, minimum, result = _solved(simulator, resting, training.known_variances, context)
    is_resting = any(experiment.starts_at_rest for experiment in resting)
    if is_resting and minimum.checked and minimum.checked.unsettled == LEAD_IN and not control.halt:
        notes.append("The equations do not come to rest under the inputs before=, so the start was estimated.")
        task, minimum, result = _solved(simulator, training.experiments, training.known_variances, context)
    if minimum.cost == np.inf:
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
        start = {name: own[name] for name in local}
        if experiment.starts_at_rest:
            start |= {name: float(run[0]) for name, run in _states_along(task, experiment, setup, own).items()}
        first |= {name: start[name] for name in first if name in simulator.graph.params or not experiment.first}
        starts.append(TrainingStart(start, experiment.first, experiment.periodic))

    params = {name: values[0][name] for name in task.params if is_users(name)}
    findings = Findings(params, initial, setup.holds, setup.step, setup.periods)
    criterion = "free_run" if task.simulator.feedback is None else "one_step"
    found = Estimate(findings, result.message, starts, training.split(outputs), criterion=criterion, search=result)
    found = replace(found, notes=notes, status=result.status, evaluations=result.evaluations, failures=result.failures)
    with control.stoppable():
        if not control.is_interrupted:
            found = replace(found, uncertainty=diagnosis.uncertainty(task, minimum.point, minimum.setup))
    return replace(found, on_bounds=diagnosis.on_bounds(task, minimum.point))


def _solved(simulator: Simulator, experiments: Sequence[Experiment], variances: Array, context: Context) -> _Solved:
    """The task that was solved has the filter's gain among its unknowns, if that was one step ahead."""
    task = Task(simulator, experiments, variances, {}, context.threads, context.control.polish_deadline)
    check_there_is_something_to_learn(task)
    open_holds = [] if simulator.graph.is_discrete else _open_holds(task)
    setup = Setup(_likely_holds(experiments))
    if context.loss == "huber":
        residuals = _FIRST_RESIDUAL * (task.measured - medians(task.measured))
        setup = replace(setup, huber=huber_thresholds(residuals, task.variances))
    if context.criterion == "one_step":
        task = kalman.one_step_task(task)
    search = _search_by_method if context.method else _search_by_default
    task, minimum, result = search(task, setup, open_holds, context)
    if minimum.is_step_unchecked:
        message = f"{result.message}; no time was left to check the integration step"
        result = replace(result, status="time", message=message)
    return task, minimum, result.mapped(lambda points: kalman.without_gain(task.unknowns_at(points), task))


def check_there_is_something_to_learn(task: Task) -> None:
    if not task.unknowns:
        raise FreerunError("There is nothing to estimate. Give a (low, high) range, or call simulate as it is.")
    if (size := len(task.unknowns)) > MOST_DIMENSIONS:
        counted = f"There are {size:,} unknowns, counting each record's initial states"
        advice = "Fix some initial states, or use fewer records."
        raise FreerunError(f"{counted}, and the limit is {MOST_DIMENSIONS:,}. {advice}")
    if (count := np.count_nonzero(~np.isnan(task.measured))) <= size:
        raise FreerunError(f"{count} measured values cannot determine {size} unknowns. Fix some, or bring more data.")


def _all_diverged(task: Task, minimum: Minimum) -> FreerunError:
    values = task.values(minimum.point)[0]
    ends = [run.diverged_at for run in task.runs(minimum.point, minimum.accurate_setup) if run.diverged_at is not None]
    shown = ", ".join(f"{name}={values[name]:.4g}" for name in dict.fromkeys(task.unknowns) if is_users(name))
    fate = f"diverged at sample {ends[0]}" if ends else "grew too large to score"
    return FreerunError(
        f"No candidate got through the data. The first ({shown}) {fate}. Check the equations' signs and the ranges, "
        "and look for a division by zero, or a root or logarithm of a negative value, which limits= can prevent."
    )


def _open_holds(task: Task) -> list[int]:
    """The inputs whose hold is left open and able to matter. A delay would trade off against it."""
    undelayed = [c for c in range(len(task.simulator.graph.inputs)) if c not in task.simulator.estimated_delays]
    return [c for c in undelayed if any(e.holds[c] is None and np.ptp(e.inputs[c]) > 0 for e in task.experiments)]


def _likely_holds(experiments: Sequence[Experiment]) -> tuple[str, ...]:
    """A hold that some record states; else "smooth" for a signal that looks it, and "zoh" for one that jumps."""
    holds = []
    for channel in range(len(experiments[0].inputs)):
        stated = [hold for experiment in experiments if (hold := experiment.holds[channel])]
        changes = np.diff(max((experiment.inputs[channel] for experiment in experiments), key=len))
        is_smooth = changes[1:] @ changes[:-1] > _SMOOTH * changes @ changes
        holds.append(stated[0] if stated else "smooth" if is_smooth else "zoh")
    return tuple(holds)


class _Run(NamedTuple):
    minimum: Minimum
    result: Result
    is_one_step: bool = False
    """Whether the run gave up its task, and solved the one-step task in its place."""


class _Unstable(Exception):
    """No free run can follow the records. The argument is the one-step fit's `_Run`."""


def _search_by_default(task: Task, setup: Setup, open_holds: list[int], context: Context) -> _Solved:
    """Gives the task that was solved, with its best run. The first run decides which task that is."""
    control = context.control
    may_filter = context.criterion == "auto" and 0 < len(task.simulator.graph.states) <= _MOST_FILTERED_STATES
    one_run = partial(_run, setup, open_holds, may_filter)
    # An executor starts every run at once. In the rare case that the first changes the task, the rest start again.
    with closing(each_run(one_run, portable(task), range(control.options.runs), control)) as found:
        runs = [next(found)]
        if not runs[0].is_one_step:
            runs += found
    if runs[0].is_one_step:
        task = kalman.one_step_task(task)
        if not control.halt:
            with suppress(Interrupted):
                runs += each_run(one_run, portable(task), range(1, control.options.runs), control)
    return task, min(runs, key=lambda run: run.minimum.cost).minimum, Result.of_runs([run.result for run in runs])


def _run(setup: Setup, open_holds: list[int], may_filter: bool, task: Task, control: Control, run: int) -> _Run:
    search = DefaultSearch(task, setup, open_holds, control, run)

    def filtered_start() -> Array:
        """A filter smooths the cost, so its estimate is a good start even where a free run can be fitted.

        It gets three attempts, the fewest that can settle a disagreement.
        """
        filtered = kalman.one_step_task(task)
        inner = DefaultSearch(filtered, setup, open_holds, control, 0)
        inner.minima.evaluations = search.minima.evaluations
        result = inner.run(attempts=3)
        search.minima.evaluations = result.evaluations
        if result.status in ("time", "interrupted"):
            raise Halted(result.status)
        if result.status == "evaluations":
            result = inner.finish(result.status)
        point = kalman.without_gain(inner.best.point, filtered)
        if explains_everything(filtered, inner.best) and _is_hypersensitive(task, point, inner.best.accurate_setup):
            raise _Unstable(_Run(inner.best, result, is_one_step=True))
        return point

    try:
        result = search.run(filtered_start if may_filter and not run else None)
    except _Unstable as unstable:
        return unstable.args[0]
    if result.status not in ("converged", "effort"):
        result = search.finish(result.status)
    return _Run(search.best, result)


def _is_hypersensitive(task: Task, point: Array, setup: Setup) -> bool:
    """Whether a millionth of the ranges moves the run by a hundredth of its standard deviation.

    That gain of 10,000 marks an unstable or chaotic system. The unknowns move unequally, so that none cancel.
    """
    moved = point + 1e-6 * np.where(point < 0.5, 1, -1) * np.linspace(0.5, 1, len(point))
    with np.errstate(over="ignore", invalid="ignore"):
        change = root_mean_square(joined(task.runs(point, setup)) - joined(task.runs(moved, setup)))
        return not (change <= 0.01 * np.nan_to_num(np.sqrt(task.variances), nan=np.inf)).all()


def _search_by_method(task: Task, setup: Setup, open_holds: list[int], context: Context) -> _Solved:
    """On the whole of the records. The result is the optimiser's own, from before any polish."""
    control, dimensions = context.control, len(task.unknowns)

    def search(setup: Setup) -> tuple[Minimum, Result]:
        objective = portable_objective(task, setup, np.zeros(dimensions), np.ones(dimensions), task.guesses())
        if control.is_interrupted:
            result = Minima(task.point({}), control).result("interrupted")
        else:
            result = reported(objective, context.method, control)
        if result.cost < np.inf or not control.halt:
            return Minimum(result.x, result.cost, setup), result
        found = last_resort(control, task, Minimum(task.point({}), np.inf, setup))
        return found, replace(result, x=found.point, cost=found.cost)

    with control.stoppable(), until(control.cutoff):
        setup = search_setup(task, setup, control.random(0).random((TRIAL_POINTS, dimensions)))
    found, result = search(setup)
    if control.is_interrupted or found.cost == np.inf:
        return task, found, result
    with control.stoppable():
        control.progress.show("Polishing", best=found.cost)
        if context.polish:
            # The run that ended lowest need not lie in the deepest basin.
            starts = [found.point] if len(result.runs) == 1 else [run.x for run in result.runs]
            polished = settle_in_time(control, task, np.array(starts), found.setup, open_holds)
            if polished.cost < np.inf or not control.halt:
                found = polished
            if control.is_polish_overdue:
                result = replace(result, status="time")
        elif open_holds and not control.halt and control.budget == np.inf:
            # Only a polish can compare holds. Its answer is used, and its point is not.
            holds = settle_in_time(control, task, found.point[None], found.setup, open_holds).setup.holds
            if holds != found.setup.holds and not control.halt:
                again = search(replace(found.setup, holds=holds))
                if again[0].cost < found.cost or not control.halt:
                    found, result = again
    return task, checked_in_time(control, task, found), result


def at_rest_where_stated(simulator: Simulator, experiments: Sequence[Experiment]) -> list[Experiment]:
    """Initial states that are all stated stay as they are."""
    is_estimated = bool(simulator.graph.states.keys() & simulator.graph.free.keys())
    return [replace(own, starts_at_rest=True) if own.before and is_estimated else own for own in experiments]


def _states_along(task: Task, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> dict[str, Array]:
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

    runs = [_states_along(task, e, setup, own) for e, own in zip(task.experiments, values, strict=True)]
    ranges = {}
    for name, (floor, _) in zip(graph.states, task.simulator.limits, strict=True):
        low, high = min(run[name].min() for run in runs), max(run[name].max() for run in runs)
        if 0 < high - low < np.inf:
            ranges[name] = Param(max(2 * low - high, floor), 2 * high - low, scale="linear")
    late = Task(Simulator(graph.with_values(ranges)), experiments, task.variances, {}, task.threads, task.deadline)
    guess = [values[0][name] for name in late.params]
    for experiment, own, run in zip(experiments, values, runs, strict=True):
        guess += [run[name][experiment.first] if name in run else own[name] for name in late.local]
    refit = settle(late, late.point_at(np.array(guess)), minimum.setup, [])

    # An F test, at about three standard deviations. A cost is a mean, so times the count it is a sum of squares.
    count, kept = (np.count_nonzero(~np.isnan(own.measured)) for own in (task, late))
    freed = count - kept + len(late.unknowns) - len(task.unknowns)
    gain = minimum.cost * count - refit.cost * kept
    return (late, refit) if gain > refit.cost * (freed + 3 * np.sqrt(2 * freed)) + 1e-7 * count else None


def portable(task: Task) -> Portable[Task]:
    """In the form that an executor's worker can compile for itself."""
    parts = task.experiments, task.variances, task.known
    return Portable(task, partial(_task, task.simulator.graph, task.simulator.feedback, parts), task.threads)


def portable_objective(task: Task, setup: Setup, lower: Array, upper: Array, guesses: Array) -> Portable[Objective]:
    box = lower, upper, guesses
    remake = partial(_objective, portable(task).remake, setup, box)
    return Portable(Objective(task.problem(setup), *box), remake, task.threads)


def _task(graph: Graph, feedback: Any, parts: tuple[Any, Any, Any], threads: int | None) -> Task:
    return Task(Simulator(graph, feedback), *parts, threads)


def _objective(remake: Callable[..., Task], setup: Setup, box: tuple[Array, ...], threads: int | None) -> Objective:
    return Objective(remake(threads).problem(setup), *box)
