"""A fit from start to finish: search, polish, check, report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._base.errors import FreerunError, warn
from ..._data.experiment import Experiment
from ..._engine import kalman
from ..._engine.graph import is_users
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._estimation.report import Report, ranges_of
from ..._estimation.robust import huber_thresholds, medians, wild_samples
from ..._estimation.score import score_of
from ..._search import Control, Result
from ..._search.evolution import MOST_DIMENSIONS
from . import diagnosis
from .polish import Minimum
from .search import MOST_FILTERED_STATES, search_by_default, search_with


class Outcome(NamedTuple):
    task: Task
    """The one that was solved, which for the one-step criterion has the filter's gain among its unknowns."""
    estimate: Minimum
    result: Result


def fit(task: Task, control: Control, criterion: str, loss: str, polish: bool) -> tuple[Outcome, Report | None]:
    """There is no report after Ctrl-C, and the estimate's cost is infinite if nothing had been found by then."""
    check_there_is_something_to_learn(task)
    open_holds = _open_holds(task)
    setup = Setup(_likely_holds(task.experiments))
    if loss == "huber":
        setup = replace(setup, huber=huber_thresholds(0.2 * (task.measured - medians(task.measured)), task.variances))
    task = kalman.one_step_task(task) if criterion == "one_step" else task

    if method := control.options.method:
        outcome = Outcome(task, *search_with(method, task, setup, open_holds, control, polish))
    else:
        may_filter = criterion == "auto" and 0 < len(task.simulator.graph.states) <= MOST_FILTERED_STATES
        outcome = Outcome(*search_by_default(task, setup, open_holds, control, may_filter))
    solved = outcome.task
    result = outcome.result.mapped(lambda points: kalman.without_gain(solved.unknowns_at(points), solved))
    return outcome._replace(result=result), None if control.is_interrupted else _report(*outcome, loss)


def _report(task: Task, estimate: Minimum, result: Result, loss: str) -> Report:
    if math.isinf(estimate.cost) or not estimate.checked or not np.isfinite(estimate.checked.outputs).all():
        raise _all_diverged(task, estimate)
    outputs, doubt, names = estimate.checked.outputs, estimate.checked.doubt, task.simulator.graph.output_names
    warnings = [f"The best run still changes with {doubt}, so the estimates may too."] if doubt else []
    if loss == "squares" and (wild := wild_samples(task.experiments, outputs, names, task.variances)):
        warnings.append(wild)
    for message in warnings:
        warn(message)
    scores = score_of(outputs, task.measured, names).per_output
    uncertainty = diagnosis.uncertainty(task, estimate.point, estimate.setup)
    return Report(
        seed=result.seed,
        records=len(task.experiments),
        samples=len(outputs),
        rmse={name: score.rmse for name, score in scores.items()},
        nmse={name: score.nmse for name, score in scores.items()},
        criterion="free_run" if task.simulator.feedback is None else "one_step",
        loss=loss,
        status=result.status,
        search=result.message,
        evaluations=result.evaluations,
        failures=result.failures,
        on_bounds=diagnosis.on_bounds(task, estimate.point),
        unidentifiable=[*map(list, uncertainty.groups)],
        warnings=warnings,
        uncertainty=uncertainty,
        ranges=_ranges(task),
    )


def _ranges(task: Task) -> dict[str, tuple[float, ...]]:
    # A filter's own inputs come after the user's.
    inputs = [*filter(is_users, task.simulator.graph.inputs)]
    columns = [np.concatenate([own.inputs[place] for own in task.experiments]) for place in range(len(inputs))]
    counted = np.where(np.concatenate([own.shares() for own in task.experiments]) > 0, task.measured, np.nan)
    return ranges_of([*inputs, *task.simulator.graph.output_names], [*columns, *counted.T])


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


def _all_diverged(task: Task, estimate: Minimum) -> FreerunError:
    values = task.values(estimate.point)[0]
    ends = [
        run.diverged_at for run in task.runs(estimate.point, estimate.accurate_setup) if run.diverged_at is not None
    ]
    shown = ", ".join(f"{name}={values[name]:.4g}" for name in dict.fromkeys(task.unknowns) if is_users(name))
    return FreerunError(
        f"No candidate got through the data. The first ({shown}) "
        + (f"diverged at sample {ends[0]}" if ends else "grew too large to score")
        + ". Check the equations' signs and the ranges, and look for a division by zero, or a root or logarithm "
        "of a negative value, which limits= can prevent."
    )


def _open_holds(task: Task) -> list[int]:
    """The inputs whose hold is left open and able to matter. A delay would trade off against it."""
    return [
        channel
        for channel in range(0 if task.simulator.graph.is_discrete else len(task.simulator.graph.inputs))
        if channel not in task.simulator.estimated_delays
        and any(e.holds[channel] is None and np.ptp(e.inputs[channel]) > 0 for e in task.experiments)
    ]


def _likely_holds(experiments: Sequence[Experiment]) -> tuple[str, ...]:
    """A hold that some record states; else "smooth" for a signal that looks it, and "zoh" for one that jumps."""
    holds = []
    for channel in range(len(experiments[0].inputs)):
        stated = [hold for experiment in experiments if (hold := experiment.holds[channel])]
        changes = np.diff(max((experiment.inputs[channel] for experiment in experiments), key=len))
        holds.append(
            stated[0] if stated else "smooth" if changes[1:] @ changes[:-1] > 0.25 * changes @ changes else "zoh"
        )
    return tuple(holds)
