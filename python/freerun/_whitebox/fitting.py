"""A fit from start to finish: search, polish, check, report."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._arrays import Array
from .._errors import FreerunError, warn
from .._score import score_of
from .._search import Control, Halted, Minima, Result
from .._search.evolution import MOST_DIMENSIONS
from .._training.experiment import Experiment
from .._training.report import Report, ranges_of
from .._training.robust import huber_thresholds, medians, wild_samples
from . import chaos, diagnosis, tracking
from .default_search import DefaultSearch
from .engine import Setup
from .named_search import search_with
from .polish import Estimate
from .specification import is_users
from .task import Task


class Outcome(NamedTuple):
    task: Task
    """The one that was solved, which for the one-step criterion has the filter's gain among its unknowns."""
    estimate: Estimate
    result: Result


class _Untrackable(Exception):
    """No free run can follow the records. The argument is the one-step fit."""


def fit(task: Task, control: Control, criterion: str, loss: str, polish: bool) -> tuple[Outcome, Report | None]:
    """There is no report after Ctrl-C, and the estimate's cost is infinite if nothing had been found by then."""
    check_there_is_something_to_learn(task)
    open_holds = _open_holds(task)
    setup = Setup(_likely_holds(task.experiments))
    if loss == "huber":
        setup = replace(setup, huber=huber_thresholds(0.2 * (task.measured - medians(task.measured)), task.variances))
    task = tracking.one_step_task(task) if criterion == "one_step" else task

    def advice(ledger: Minima) -> Array:
        """A filter smooths the cost, so its estimate is a good start even where a free run can be fitted."""
        filtered = tracking.one_step_task(task)
        estimate, result = DefaultSearch(filtered, setup, open_holds, control, 0, ledger.evaluations).run(attempts=3)
        ledger.evaluations = result.evaluations
        if result.status in ("time", "interrupted"):
            raise Halted(result.status)
        point = tracking.without_gain(estimate.point, filtered)
        if chaos.explains_everything(filtered, estimate) and chaos.defies_free_runs(
            task, point, estimate.accurate_setup
        ):
            raise _Untrackable(Outcome(filtered, estimate, result))
        return point

    if method := control.options.method:
        outcome = Outcome(task, *search_with(method, task, setup, open_holds, control, polish))
    else:
        may_filter = criterion == "auto" and 0 < len(task.engine.spec.states) <= chaos.MOST_STATES
        try:
            runs = [
                Outcome(task, *DefaultSearch(task, setup, open_holds, control, 0).run(advice if may_filter else None))
            ]
        except _Untrackable as untrackable:
            runs = [untrackable.args[0]]
        while len(runs) < control.options.runs and not control.halt:
            runs.append(
                Outcome(runs[0].task, *DefaultSearch(runs[0].task, setup, open_holds, control, len(runs)).run())
            )
        best = min(runs, key=lambda run: run.estimate.cost)
        outcome = best._replace(result=Result.of_runs([run.result for run in runs]))
    solved = outcome.task
    result = outcome.result.mapped(lambda points: tracking.without_gain(solved.unknowns_at(points), solved))
    return outcome._replace(result=result), None if control.is_interrupted else _report(*outcome, loss)


def _report(task: Task, estimate: Estimate, result: Result, loss: str) -> Report:
    if math.isinf(estimate.cost) or not estimate.checked or not np.isfinite(estimate.checked.outputs).all():
        raise _all_diverged(task, estimate)
    outputs, doubt, names = estimate.checked.outputs, estimate.checked.doubt, task.engine.spec.output_names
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
        criterion="free_run" if task.engine.feedback is None else "one_step",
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
    inputs = [*filter(is_users, task.engine.spec.inputs)]
    columns = [np.concatenate([own.inputs[place] for own in task.experiments]) for place in range(len(inputs))]
    counted = np.where(np.concatenate([own.shares() for own in task.experiments]) > 0, task.measured, np.nan)
    return ranges_of([*inputs, *task.engine.spec.output_names], [*columns, *counted.T])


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


def _all_diverged(task: Task, estimate: Estimate) -> FreerunError:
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
        for channel in range(0 if task.engine.spec.is_discrete else len(task.engine.spec.inputs))
        if channel not in task.engine.estimated_delays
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
