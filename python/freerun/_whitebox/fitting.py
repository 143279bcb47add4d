"""A fit from start to finish: search, polish, check, report."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import _core
from .._arrays import Array
from .._errors import FreerunError, Interrupted, warn, whole_number
from .._score import score_of
from .._search.progress import Progress
from ..optimizers import JADE
from . import diagnosis
from .engine import Setup
from .experiment import Experiment
from .findings import Report
from .polish import Estimate, check_step, huber_thresholds, settle
from .stepping import Checked, joined, search_setup
from .task import Task


@dataclass(frozen=True)
class Options:
    seed: int | None
    method: JADE | None
    polish: bool
    loss: str
    progress: bool | None


def fit(task: Task, options: Options) -> tuple[Estimate, Report]:
    """On Ctrl-C, raises `Interrupted` with the best `Estimate` so far."""
    _check_there_is_something_to_learn(task)
    seed = (
        secrets.randbelow(2**32) if options.seed is None else whole_number(options.seed, "seed", 0, 2**64 - 1)
    )
    open_holds = [] if task.engine.spec.is_discrete else _unstated_holds(task.experiments)
    setup = Setup(_likely_holds(task.experiments))
    if options.loss == "huber":
        setup = replace(
            setup, huber=huber_thresholds(0.2 * (task.measured - _medians(task.measured)), task.variances)
        )

    method, count = options.method or JADE(), len(task.unknowns)
    generations = method.generations or 3000
    guesses = task.point({})[None][: any(r.guess is not None for r in task.ranges)]
    search = _core.Search(
        method,
        method.population or max(48, 10 * count),
        generations,
        None if method.generations else 1e-3,
        guesses,
        seed,
    )
    try:
        with Progress(options.progress) as progress:
            setup = search_setup(task, setup, np.random.default_rng(seed).random((32, count)))
            while search.advance(task.problem(setup), 0.1):
                progress.show("Searching", search.run.generations / generations, search.run.best_cost)
            found = search.run
            estimate = Estimate(np.array(found.best_point), found.best_cost, setup)
            if math.isinf(estimate.cost):
                raise _all_diverged(task, estimate)
            progress.show("Polishing", best=estimate.cost)
            if options.polish:
                estimate, checked = settle(task, estimate.point, setup, open_holds)
            else:
                checked = check_step(task, estimate.point, setup)
    except KeyboardInterrupt:
        found = search.run
        raise Interrupted(
            Estimate(np.array(found.best_point), found.best_cost, setup) if found.evaluations else None
        ) from None
    why = f"JADE {'converged' if found.converged else 'stopped'} after {found.generations} generations"
    return estimate, _report(task, estimate, checked, options, seed, why, found.evaluations, found.failures)


def _report(
    task: Task,
    estimate: Estimate,
    checked: Checked,
    options: Options,
    seed: int,
    search: str,
    evaluations: int,
    failures: int,
) -> Report:
    outputs = joined(checked.runs)
    if math.isinf(estimate.cost) or not np.isfinite(outputs).all():
        raise _all_diverged(task, estimate)
    warnings = (
        [f"The best run still changes with {checked.doubt}, so the estimates may too."]
        if checked.doubt
        else []
    )
    if options.loss == "squares" and (wild := diagnosis.wild_samples(task, outputs)):
        warnings.append(wild)
    for message in warnings:
        warn(message)
    scores = score_of(outputs, task.measured, task.engine.spec.output_names).per_output
    return Report(
        seed=seed,
        records=len(task.experiments),
        samples=len(outputs),
        rmse={name: score.rmse for name, score in scores.items()},
        nmse={name: score.nmse for name, score in scores.items()},
        loss=options.loss,
        search=search,
        evaluations=evaluations,
        failures=failures,
        on_bounds=diagnosis.on_bounds(task, estimate.point),
        unidentifiable=diagnosis.unidentifiable(task, estimate),
        warnings=warnings,
    )


def _check_there_is_something_to_learn(task: Task) -> None:
    if not task.unknowns:
        raise FreerunError(
            "There is nothing to estimate. Give a (low, high) range, or call simulate as it is."
        )
    if (count := np.count_nonzero(~np.isnan(task.measured))) <= len(task.unknowns):
        raise FreerunError(
            f"{count} measured values cannot determine {len(task.unknowns)} unknowns. Fix some, or bring more data."
        )


def _all_diverged(task: Task, estimate: Estimate) -> FreerunError:
    values = task.values(estimate.point)[0]
    ends = [
        run.diverged_at for run in task.runs(estimate.point, estimate.setup) if run.diverged_at is not None
    ]
    shown = ", ".join(f"{name}={values[name]:.4g}" for name in dict.fromkeys(task.unknowns))
    return FreerunError(
        f"No candidate got through the data. The first ({shown}) "
        + (f"diverged at sample {ends[0]}" if ends else "grew too large to score")
        + ". Check the equations' signs and the ranges, and look for a division by zero, or a root or logarithm "
        "of a negative value, which limits= can prevent."
    )


def _medians(measured: Array) -> Array:
    return np.array(
        [
            np.median(column[~np.isnan(column)]) if not np.isnan(column).all() else np.nan
            for column in measured.T
        ]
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
            stated[0]
            if stated
            else "smooth"
            if changes[1:] @ changes[:-1] > 0.25 * changes @ changes
            else "zoh"
        )
    return tuple(holds)
