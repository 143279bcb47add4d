"""A fit from start to finish: search, polish, check, report."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._errors import FreerunError, warn
from .._score import score_of
from .._search import Control, Result
from .._search.evolution import MOST_DIMENSIONS
from . import diagnosis
from .default_search import DefaultSearch
from .engine import Setup
from .experiment import Experiment
from .findings import Report
from .named_search import search_with
from .polish import Estimate
from .robust import huber_thresholds, medians
from .task import Task


def fit(task: Task, control: Control, loss: str, polish: bool) -> tuple[Estimate, Result, Report | None]:
    """There is no report after Ctrl-C, and the estimate's cost is infinite if nothing had been found by then."""
    _check_there_is_something_to_learn(task)
    open_holds = [] if task.engine.spec.is_discrete else _unstated_holds(task.experiments)
    setup = Setup(_likely_holds(task.experiments))
    if loss == "huber":
        setup = replace(setup, huber=huber_thresholds(0.2 * (task.measured - medians(task.measured)), task.variances))

    if method := control.options.method:
        estimate, result = search_with(method, task, setup, open_holds, control, polish)
    else:
        runs = [DefaultSearch(task, setup, open_holds, control, 0).run()]
        while len(runs) < control.options.runs and not control.halt:
            runs.append(DefaultSearch(task, setup, open_holds, control, len(runs)).run())
        estimate = min((estimate for estimate, _ in runs), key=lambda estimate: estimate.cost)
        result = Result.of_runs([result for _, result in runs])
    report = None if control.is_interrupted else _report(task, estimate, result, loss)
    return estimate, result.mapped(task.unknowns_at), report


def _report(task: Task, estimate: Estimate, result: Result, loss: str) -> Report:
    if math.isinf(estimate.cost) or not estimate.checked or not np.isfinite(estimate.checked.outputs).all():
        raise _all_diverged(task, estimate)
    outputs, doubt = estimate.checked.outputs, estimate.checked.doubt
    warnings = [f"The best run still changes with {doubt}, so the estimates may too."] if doubt else []
    if loss == "squares" and (wild := diagnosis.wild_samples(task, outputs)):
        warnings.append(wild)
    for message in warnings:
        warn(message)
    scores = score_of(outputs, task.measured, task.engine.spec.output_names).per_output
    return Report(
        seed=result.seed,
        records=len(task.experiments),
        samples=len(outputs),
        rmse={name: score.rmse for name, score in scores.items()},
        nmse={name: score.nmse for name, score in scores.items()},
        loss=loss,
        status=result.status,
        search=result.message,
        evaluations=result.evaluations,
        failures=result.failures,
        on_bounds=diagnosis.on_bounds(task, estimate.point),
        unidentifiable=diagnosis.unidentifiable(task, estimate),
        warnings=warnings,
    )


def _check_there_is_something_to_learn(task: Task) -> None:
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
    shown = ", ".join(f"{name}={values[name]:.4g}" for name in dict.fromkeys(task.unknowns))
    return FreerunError(
        f"No candidate got through the data. The first ({shown}) "
        + (f"diverged at sample {ends[0]}" if ends else "grew too large to score")
        + ". Check the equations' signs and the ranges, and look for a division by zero, or a root or logarithm "
        "of a negative value, which limits= can prevent."
    )


def _unstated_holds(experiments: Sequence[Experiment]) -> list[int]:
    """The inputs whose hold is both left open and able to matter."""
    return [
        channel
        for channel in range(len(experiments[0].inputs))
        if any(e.holds[channel] is None and np.ptp(e.inputs[channel]) > 0 for e in experiments)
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
