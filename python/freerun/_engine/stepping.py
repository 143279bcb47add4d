"""Making a result independent of how it was computed: halve the step until it stops changing.

The same goes for how long a lead-in lasts.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.arrays import Array
from .._base.errors import warn
from .._data.experiment import Experiment
from .graph import MOST_SUBSTEPS
from .simulator import Run, Setup, Simulator
from .task import Task

_FINEST = 1024
"""Substeps at which halving gives up."""
_CAUSES = "The system may be chaotic, or far faster or slower than the record."
MOST_PERIODS = 1024
MOST_STEPS = 50_000_000
"""In one run through all the records. One refinement is always allowed, however long they are."""


Allowance: TypeAlias = Callable[[Array, int], Array]
"""From the outputs of all the experiments and the substeps that gave them, how far each output may be off."""


class Checked(NamedTuple):
    setup: Setup
    """The coarsest that passed."""
    outputs: Array
    """From one refinement further, with the experiments end to end."""
    diverged_at: int | None
    """In the first experiment that diverged."""
    unsettled: str | None
    """What was still changing when refinement reached its limit."""


def finer_steps(simulator: Simulator, experiments: Sequence[Experiment], setup: Setup) -> Iterator[Setup]:
    """`setup` with its step halved again and again, unless the model fixes it."""
    longest = max(experiment.clock.usual_interval or 0.0 for experiment in experiments)
    if simulator.graph.substeps or not longest:
        return
    substeps = max(simulator.substeps(experiment, setup) for experiment in experiments)
    while 2 * substeps <= MOST_SUBSTEPS:
        substeps *= 2
        yield replace(setup, step=longest / substeps)
        if substeps >= _FINEST or 2 * substeps * sum(map(len, experiments)) > MOST_STEPS:
            return


def longer_settling(simulator: Simulator, experiments: Sequence[Experiment], setup: Setup) -> Iterator[Setup]:
    steps = sum(len(e) * simulator.substeps(e, setup) for e in experiments if e.has_lead_in)
    while steps:
        setup = replace(setup, periods=2 * setup.periods)
        yield setup
        if setup.periods >= MOST_PERIODS or 2 * setup.periods * steps > MOST_STEPS:
            return


LEAD_IN = "more periods to settle in"
_REFINEMENTS = {"a finer step": finer_steps, LEAD_IN: longer_settling}


def _can_refine(simulator: Simulator, experiments: Sequence[Experiment]) -> bool:
    return not simulator.graph.substeps or any(experiment.has_lead_in for experiment in experiments)


def check(
    simulator: Simulator,
    experiments: Sequence[Experiment],
    values: Sequence[Mapping[str, float]],
    setup: Setup,
    allowance: Allowance,
) -> Checked:
    """Refines `setup` until one more refinement changes no output by more than its allowance, as an RMS."""
    is_clamped = simulator.has_limits and not simulator.graph.integrator and setup.integrator == "automatic"

    def run_all(setup: Setup) -> list[Run]:
        return [simulator.run(experiment, setup, own) for experiment, own in zip(experiments, values, strict=True)]

    def agree(coarse: list[Run], fine: list[Run], setup: Setup) -> bool:
        # Only the finest step can tell a blow-up from a sudden jump, which also keeps its place as the step shrinks.
        if any(run.diverged_at is not None for run in (*coarse, *fine)):
            return False
        with np.errstate(over="ignore", invalid="ignore"):
            change = root_mean_square(joined(coarse) - joined(fine))
            allowed = allowance(joined(fine), simulator.substeps(experiments[0], setup))
            if not (np.isfinite(change) & (change <= allowed)).all():
                return False
            if not is_clamped or all(run.was_stiff for run in fine):
                return True
            # Limits can keep an unstable run finite, and even the same at two lengths of step.
            gap = root_mean_square(joined(run_all(replace(setup, integrator="rosenbrock"))) - joined(fine))
            return not (gap > 0.1 * root_mean_square(joined(fine) - joined(fine)[0]) + allowed).any()

    first, runs = setup, run_all(setup)
    unsettled, is_current = None, True
    for name, refinements in _REFINEMENTS.items():
        is_settled = True
        for finer in refinements(simulator, experiments, setup):
            coarse = runs if is_current else run_all(setup)
            runs = run_all(finer)
            is_settled = agree(coarse, runs, finer)
            is_current = not is_settled
            if is_settled:
                break
            setup = finer
        if not is_settled:
            unsettled = name
    diverged_at = next((run.diverged_at for run in runs if run.diverged_at is not None), None)
    if unsettled and is_clamped:
        stiff = check(simulator, experiments, values, replace(first, integrator="rosenbrock"), allowance)
        if not stiff.unsettled and stiff.diverged_at is None:
            return stiff
    return Checked(setup, joined(runs), diverged_at, unsettled)


def joined(runs: Sequence[Run]) -> Array:
    return runs[0].outputs if len(runs) == 1 else np.concatenate([run.outputs for run in runs])


def root_mean_square(columns: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns) / len(columns))


def simulation_allowance(outputs: Array, simulator: Simulator, substeps: int) -> Array:
    """A small share of each output's size.

    Across a jump the error falls only as fast as the step, so the share is eased as the steps grow many.
    """
    share = 1e-5 * (max(1, substeps / 8) if simulator.jumps else 1)
    return share * root_mean_square(outputs - outputs[0]) + 1e-12 * np.abs(outputs[0])


def checked_to_simulate(
    simulator: Simulator, experiments: Sequence[Experiment], setup: Setup, values: Mapping[str, float], slack: Any = 0.0
) -> Checked:
    """To a free run's accuracy, or to `slack` if that is more."""

    def allowance(outputs: Array, substeps: int) -> Array:
        return np.maximum(simulation_allowance(outputs, simulator, substeps), slack)

    return check(simulator, experiments, [values] * len(experiments), setup, allowance)


def accurate_run(simulator: Simulator, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Run:
    if simulator.graph.substeps and not experiment.has_lead_in:
        return simulator.run(experiment, setup, values)
    _, outputs, diverged_at, unsettled = checked_to_simulate(simulator, [experiment], setup, values)
    if unsettled and diverged_at is None:
        warn(f"The free run still changes with {unsettled}, at the limit of refinement. {_CAUSES}")
    return Run(outputs, diverged_at)


def rough_run(simulator: Simulator, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Run:
    """With a few halvings at most, for a run that measurements keep on track."""
    run = simulator.run(experiment, setup, values)
    for finer in itertools.islice(finer_steps(simulator, [experiment], setup), 5):
        coarse, run = run, simulator.run(experiment, finer, values)
        with np.errstate(over="ignore", invalid="ignore"):
            change = root_mean_square(coarse.outputs - run.outputs)
            if (change <= 10 * simulation_allowance(run.outputs, simulator, 1)).all():
                break
    return run


def accurate_costs(task: Task, setup: Setup, candidates: Array) -> Array:
    """Each candidate is refined for as long as its own cost changes, whatever the others need."""
    costs = task.problem(setup, of_values=True).costs(candidates)
    if not _can_refine(task.simulator, task.experiments):
        return costs

    def refine(setup: Setup, members: Any, kinds: list[Callable[..., Iterator[Setup]]], known: Array) -> None:
        costs[members] = known
        if not kinds:
            return
        for finer in kinds[0](task.simulator, task.experiments, setup):
            refined = task.problem(finer, of_values=True).costs(candidates[members])
            with np.errstate(invalid="ignore"):
                agree = np.abs(np.sqrt(refined) - np.sqrt(known)) < 1e-3 * np.sqrt(np.minimum(known, refined)) + 1e-4
            if agree.any():
                refine(finer, members[agree], kinds[1:], refined[agree])
            members, known, setup = members[~agree], refined[~agree], finer
            costs[members] = known
            if not len(members):
                return
        refine(setup, members, kinds[1:], known)

    refine(setup, np.arange(len(candidates)), list(_REFINEMENTS.values()), costs.copy())
    return costs


def search_setup(task: Task, setup: Setup, points: Array) -> Setup:
    """The longest step at which the better of some random `points` keep their costs to a few percent."""

    def are_alike(costs: Array, trusted: Array, share: float) -> bool:
        better = np.argsort(trusted)[: len(points) // 4]
        better = better[np.isfinite(trusted[better])]
        is_near = np.abs(costs[better] - trusted[better]) <= share * trusted[better]
        return bool(len(better) and is_near.mean() >= 0.75)

    def coarsest(setup: Setup) -> tuple[Setup, Array, bool]:
        costs = task.problem(setup).costs(points)
        for finer in finer_steps(task.simulator, task.experiments, setup):
            refined = task.problem(finer).costs(points)
            if are_alike(costs, refined, 0.02):
                return setup, costs, True
            setup, costs = finer, refined
        return setup, costs, False

    graph = task.simulator.graph
    if graph.substeps:
        return setup
    found, costs, is_settled = coarsest(setup)
    if task.simulator.has_limits and not graph.integrator:
        # As in `check`, limits could be hiding that the explicit step is unstable.
        stiff = replace(setup, integrator="rosenbrock")
        if not (is_settled and are_alike(costs, task.problem(replace(stiff, step=found.step)).costs(points), 0.3)):
            stiff, _, is_better = coarsest(stiff)
            return stiff if is_better else found
    return found
