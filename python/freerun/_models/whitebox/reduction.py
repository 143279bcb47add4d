"""Decimating and truncating long records, to a cheap task that still has its minimum in the right basin."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._search.control import Halted, until
from .polish import quick_derivatives

_MOST_ROUGHNESS = 0.45**4
"""Decimation leaves about fourteen samples to a cycle: a second difference is (omega dt)^2 of the signal."""
_NOISE_LIKE = 1.5
"""A quarter of white noise's roughness, which is 6."""
_LEAST_SAMPLES, _USUAL_SAMPLES = 512, 2048
"""Fewer would save little beside a search's fixed costs. The usual number is for up to fifteen parameters."""
_MOST_RETREATS = 8
"""Eight square roots bring a doubling down to 0.3 %, and a minimum that is lost even then is not being followed."""
_USUAL_RECORDS_WITH_STATES = 2
"""Each record brings its own initial states, and a search slows with every unknown."""


def reduced_task(task: Task, detail: int) -> Task:
    """The first records, decimated and truncated. Each step up in `detail` is closer to `task`, and at last is it.

    Its unknowns are the first of the task's. To say anything, a record keeps at least 64 samples when decimated and 256
    when truncated, and each output at least 100 measurements.
    """
    room = _USUAL_SAMPLES * 4**detail * max(1, len(task.params) // 8)
    most_records = _USUAL_RECORDS_WITH_STATES * 4**detail if task.local else len(task.experiments)
    chosen = task.experiments[:most_records]
    # Where a switch falls within a step leaves a mark on the cost, which decimation would make larger.
    least = max(_LEAST_SAMPLES * (2 if task.simulator.switches else 1) // len(chosen), 64)
    if not task.simulator.graph.substeps and task.simulator.feedback is None:
        chosen = [_decimated(e, _decimation(e, least) // 2**detail) for e in chosen]
    share = max(room // len(chosen), 256)
    chosen = [_start_of(experiment, share) for experiment in chosen[: max(1, room // share)]]
    if len(chosen) == len(task.experiments) and all(a is b for a, b in zip(chosen, task.experiments, strict=True)):
        return task
    reduced = task.on(chosen)
    has_enough = (~np.isnan(reduced.measured)).sum(axis=0) >= np.minimum((~np.isnan(task.measured)).sum(axis=0), 100)
    return reduced if has_enough.all() else reduced_task(task, detail + 1)


def extended(task: Task, reduced: Task, point: Array, setup: Setup) -> tuple[Array, Setup]:
    """A reduced task's point and setup, for the whole task. The records that it left out get their initial states.

    The minimum is followed out to the whole length by continuation: the records double, and grow more slowly wherever
    a rough descent (10 iterations, to 1 %) loses it. Within a tenth of the whole, the polish needs no such help. At
    the task's deadline it gives what it has.
    """
    params = {name: value for name, value in reduced.values(point)[0].items() if name in task.params}
    if setup.step and setup.step >= max(experiment.clock.usual_interval or 0 for experiment in task.experiments):
        setup = replace(setup, step=None)
    kept = len(reduced.experiments)
    seen, whole = (sum(np.ptp(e.clock.times) for e in t.experiments[:kept]) for t in (reduced, task))
    with suppress(Halted), until(task.deadline):
        if task.local:
            for experiment in task.experiments[kept:]:
                alone = task.on([_start_of(experiment, _LEAST_SAMPLES)], params)
                point = np.r_[point, _best_start(alone, setup, point[-len(task.local) :])]
        if not 0 < seen < 0.9 * whole:
            return point, setup
        share, growth, retreats = seen / whole, 2.0, 0
        cost = task.start(share).problem(setup).costs(point[None])[0]
        while share < 1:
            longer = task.start(growth * share).problem(setup)
            moved, (new_cost,), _ = longer.descend(point[None], quick_derivatives(task), 10, 1e-2)
            if is_far_above(new_cost, cost) and retreats < _MOST_RETREATS:
                growth = (min(growth * share, 1) / share) ** 0.5
                retreats += 1
            else:
                point, cost = moved, new_cost
                share *= growth
                growth = min(growth**1.5, 2.0)
    return padded(task, point), setup


def _best_start(task: Task, setup: Setup, usual: Array) -> Array:
    """The best of a few descents, for a task whose only unknowns are one record's own."""
    starts = np.vstack([usual, np.random.default_rng(0).random((15, len(usual)))])
    points, costs, _ = task.problem(setup).descend(starts, ("forward", 1e-7), 30, 1e-6)
    # Another start has to be clearly better, or noise would choose among states that fit alike.
    costs[0] = 0.8 * costs[0] - 1e-10
    return points.reshape(starts.shape)[np.argmin(costs)]


def padded(task: Task, point: Array) -> Array:
    """A reduced task's point, with the guesses or the middles of the ranges for the unknowns that it lacks."""
    return np.r_[point, task.point({})[len(point) :]]


def is_far_above(cost: float, other: float) -> bool:
    """By half, which noise does not explain, and by more than an NMSE of 0.01, which integration error can."""
    return cost > 1.5 * other + 0.01


def _decimation(experiment: Experiment, least: int) -> int:
    """The largest stride at which every output still looks smooth, once its noise is allowed for.

    Strides grow by 30 % at a time. A record that lacks over a fifth of its values has too few second differences.
    """
    measured = experiment.measured
    assert measured is not None
    if len(experiment) < 2 * least or experiment.periodic or np.isnan(measured).mean() > 0.2:
        return 1
    noise = _roughness(measured, 1)
    # An output that is rough from one sample to the next may be noise, but may as well be fast dynamics.
    if (noise > _NOISE_LIKE).any():
        return 1
    stride, longer = 1, 2
    while len(experiment) // longer >= least and not (_roughness(measured, longer) - noise > _MOST_ROUGHNESS).any():
        stride, longer = longer, max(longer + 1, int(1.3 * longer))
    return stride


def _roughness(columns: Array, stride: int) -> Array:
    """Each column's mean square second difference, over its variance, judged from some thousand places.

    The counts are primes, so as not to fall in step with a periodic signal.
    """
    centres = np.linspace(stride, len(columns) - stride - 1, 1021).astype(int)
    second = columns[centres - stride] - 2 * columns[centres] + columns[centres + stride]
    distant = columns[centres] - columns[np.roll(centres, 389)]
    return 2 * np.nansum(second**2, axis=0) / np.maximum(np.nansum(distant**2, axis=0), 1e-300)


def _decimated(experiment: Experiment, stride: int) -> Experiment:
    """Every `stride`-th sample. An input that this would lose the shape of is held at its mean in between."""
    if stride <= 1:
        return experiment
    clock, starts = experiment.clock, np.arange(0, len(experiment), stride)
    inputs, holds = [], []
    for signal, hold in zip(experiment.inputs, experiment.holds, strict=True):
        if hold != "zoh" and clock.dt and _is_smooth(signal, stride):
            inputs.append(signal[::stride])
            holds.append("smooth")
        else:
            lengths = np.ones(len(signal)) if clock.dt else np.diff(clock.times, append=clock.times[-1]) + 1e-300
            inputs.append(np.add.reduceat(signal * lengths, starts) / np.add.reduceat(lengths, starts))
            holds.append("zoh")
    return replace(experiment[::stride], inputs=tuple(inputs), holds=tuple(holds))


def _is_smooth(signal: Array, stride: int) -> bool:
    """Roughness grows as stride^4 if smooth, and as stride across jumps. 0.4 parts them even at a stride of 2."""
    coarse, fine = (float(_roughness(signal[:, None], step)[0]) for step in (stride, 1))
    return 0.4 * stride**4 * fine < coarse < _NOISE_LIKE


def _start_of(experiment: Experiment, samples: int) -> Experiment:
    """At least `samples`, and more until each output has covered 0.3 of its range. A cut must save a third."""
    while 1.5 * samples < len(experiment) and not experiment.periodic:
        assert experiment.measured is not None
        if not (_span(experiment.measured[:samples]) < 0.3 * _span(experiment.measured)).any():
            return experiment[:samples]
        samples *= 2
    return experiment


def _span(measured: Array) -> Array:
    return np.nan_to_num(np.fmax.reduce(measured) - np.fmin.reduce(measured))
