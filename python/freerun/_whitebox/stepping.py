"""Making a result independent of how it was computed: halve the step until it stops changing.

The same goes for how long a periodic record is left to settle.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array
from .._errors import warn
from .engine import Engine, Run, Setup
from .experiment import Experiment
from .specification import MOST_SUBSTEPS
from .task import Task

_FINEST = 1024
"""Substeps at which halving gives up."""
MOST_PERIODS = 1024
MOST_STEPS = 50_000_000
"""In one run through all the records. One refinement is always allowed, however long they are."""


class Checked(NamedTuple):
    setup: Setup
    """The coarsest that passed."""
    outputs: Array
    """From one refinement further, with the experiments end to end."""
    diverged_at: int | None
    """In the first experiment that diverged."""
    doubt: str | None
    """What was still changing when refinement reached its limit."""


def finer_steps(engine: Engine, experiments: Sequence[Experiment], setup: Setup) -> Iterator[Setup]:
    """`setup` with its step halved again and again, unless the model fixes it."""
    longest = max(experiment.clock.usual_interval or 0.0 for experiment in experiments)
    if engine.spec.substeps or not longest:
        return
    substeps = max(engine.substeps(experiment, setup) for experiment in experiments)
    while 2 * substeps <= MOST_SUBSTEPS:
        substeps *= 2
        yield replace(setup, step=longest / substeps)
        if substeps >= _FINEST or 2 * substeps * sum(map(len, experiments)) > MOST_STEPS:
            return


def longer_settling(engine: Engine, experiments: Sequence[Experiment], setup: Setup) -> Iterator[Setup]:
    steps = sum(len(e) * engine.substeps(e, setup) for e in experiments if e.periodic)
    while steps:
        setup = replace(setup, periods=2 * setup.periods)
        yield setup
        if setup.periods >= MOST_PERIODS or 2 * setup.periods * steps > MOST_STEPS:
            return


_REFINEMENTS = {"a finer step": finer_steps, "more periods to settle in": longer_settling}


def _can_refine(engine: Engine, experiments: Sequence[Experiment]) -> bool:
    return not engine.spec.substeps or any(experiment.periodic for experiment in experiments)


def check(
    engine: Engine,
    experiments: Sequence[Experiment],
    values: Sequence[Mapping[str, float]],
    setup: Setup,
    allowance: Callable[[Array], Array],
) -> Checked:
    """Refines `setup` until one more refinement changes no output by more than its allowance, as an RMS.

    `allowance` gets the finer outputs of all the experiments, end to end.
    """

    def run_all(setup: Setup) -> list[Run]:
        return [engine.run(experiment, setup, own) for experiment, own in zip(experiments, values, strict=True)]

    runs, doubt, is_current = run_all(setup), None, True
    for name, refinements in _REFINEMENTS.items():
        agree = True
        for finer in refinements(engine, experiments, setup):
            coarse, runs = runs if is_current else run_all(setup), run_all(finer)
            agree = _agree(coarse, runs, allowance)
            is_current = not agree
            if agree:
                break
            setup = finer
        doubt = doubt if agree else name
    diverged_at = next((run.diverged_at for run in runs if run.diverged_at is not None), None)
    return Checked(setup, joined(runs), diverged_at, doubt)


def _agree(coarse: list[Run], fine: list[Run], allowance: Callable[[Array], Array]) -> bool:
    ends = [(a.diverged_at, b.diverged_at) for a, b in zip(coarse, fine, strict=True)]
    if any(end != (None, None) for end in ends):
        # A true blow-up keeps its place. One that comes of too long a step moves, unless it is at once.
        return all(a == b and (a is None or a > 3) for a, b in ends)
    outputs = joined(fine)
    with np.errstate(over="ignore", invalid="ignore"):
        change = root_mean_square(joined(coarse) - outputs)
        return bool((np.isfinite(change) & (change <= allowance(outputs))).all())


def joined(runs: Sequence[Run]) -> Array:
    return runs[0].outputs if len(runs) == 1 else np.concatenate([run.outputs for run in runs])


def root_mean_square(columns: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns))


def simulation_allowance(engine: Engine, outputs: Array) -> Array:
    """A small share of each output's spread. Across a switch the error falls only as fast as the step."""
    share = 1e-3 if engine.switches else 1e-5
    return share * root_mean_square(outputs - outputs[0]) + 1e-12 * np.abs(outputs[0])


def accurate_run(engine: Engine, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Run:
    if not _can_refine(engine, [experiment]):
        return engine.run(experiment, setup, values)
    _, outputs, diverged_at, doubt = check(
        engine, [experiment], [values], setup, lambda y: simulation_allowance(engine, y)
    )
    if doubt and diverged_at is None:
        warn(f"The free run still changes with {doubt}, at the limit of refinement. The system may be chaotic.")
    return Run(outputs, diverged_at)


def accurate_costs(task: Task, setup: Setup, candidates: Array) -> Array:
    """Each candidate is refined for as long as its own cost changes, whatever the others need."""
    costs = task.problem(setup, of_values=True).costs(candidates)
    if not _can_refine(task.engine, task.experiments):
        return costs

    def refine(setup: Setup, members: Any, kinds: list[Callable[..., Iterator[Setup]]], known: Array) -> None:
        costs[members] = known
        for finer in kinds[0](task.engine, task.experiments, setup) if kinds else ():
            refined = task.problem(finer, of_values=True).costs(candidates[members])
            with np.errstate(invalid="ignore"):
                agree = np.abs(np.sqrt(refined) - np.sqrt(known)) < 1e-3 * np.sqrt(np.minimum(known, refined)) + 1e-4
            if agree.any():
                refine(finer, members[agree], kinds[1:], refined[agree])
            members, known, setup = members[~agree], refined[~agree], finer
            costs[members] = known
            if not len(members):
                return
        if kinds:
            refine(setup, members, kinds[1:], known)

    refine(setup, np.arange(len(candidates)), list(_REFINEMENTS.values()), costs.copy())
    return costs


def search_setup(task: Task, setup: Setup, points: Array) -> Setup:
    """The longest step at which the better of some random `points` keep their costs to a few percent."""
    costs = None
    for finer in finer_steps(task.engine, task.experiments, setup):
        coarse = task.problem(setup).costs(points) if costs is None else costs
        costs = task.problem(finer).costs(points)
        better = np.argsort(costs)[: len(points) // 4]
        with np.errstate(invalid="ignore"):
            if (
                np.mean(np.abs(coarse - costs)[better] <= 0.02 * costs[better])
                >= 0.75 * np.isfinite(costs[better]).mean()
                > 0
            ):
                break
        setup = finer
    return setup
