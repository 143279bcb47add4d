"""A cheap stand-in for long records, good enough to find the right valley in."""

from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup
from ..._engine.task import Task
from .polish import quick_derivatives
from .warmup import best_start

# Thinning leaves about fourteen samples to a cycle: a second difference is (omega dt)^2 of the signal.
_MOST_BEND = 0.45**4
_LEAST_SAMPLES = 512
_USUAL_SAMPLES = 2048
_MOST_RETREATS = 8
# Each record brings its own initial states, and a search slows with every unknown.
_USUAL_RECORDS_WITH_STATES = 2


def sketch_of(task: Task, detail: int) -> Task:
    """The first records, thinned and cut short. Each step up in `detail` is closer to `task`, and at last is it.

    Its unknowns are the first of the task's.
    """
    room = _USUAL_SAMPLES * 4**detail * max(1, len(task.params) // 8)
    most_records = _USUAL_RECORDS_WITH_STATES * 4**detail if task.local else len(task.experiments)
    chosen = task.experiments[:most_records]
    # Where a switch falls within a step leaves a mark on the cost, which thinning would make larger.
    least = max(_LEAST_SAMPLES * (2 if task.simulator.switches else 1) // len(chosen), 64)
    if not task.simulator.graph.substeps and task.simulator.feedback is None:
        chosen = [_thinned(e, _thinning(e, least) // 2**detail) for e in chosen]
    share = max(room // len(chosen), 256)
    chosen = [_start_of(experiment, share) for experiment in chosen[: max(1, room // share)]]
    if len(chosen) == len(task.experiments) and all(a is b for a, b in zip(chosen, task.experiments, strict=True)):
        return task
    sketch = task.on(chosen)
    has_enough = (~np.isnan(sketch.measured)).sum(axis=0) >= np.minimum((~np.isnan(task.measured)).sum(axis=0), 100)
    return sketch if has_enough.all() else sketch_of(task, detail + 1)


def extended(task: Task, sketch: Task, point: Array, setup: Setup) -> tuple[Array, Setup]:
    """A sketch's point and setup, for the whole task. The records that it left out get their initial states."""
    params = {name: value for name, value in sketch.values(point)[0].items() if name in task.params}
    if setup.step and setup.step >= max(experiment.clock.usual_interval or 0 for experiment in task.experiments):
        setup = replace(setup, step=None)
    for experiment in task.experiments[len(sketch.experiments) :] if task.local else ():
        alone = task.on([_start_of(experiment, _LEAST_SAMPLES)], params)
        point = np.r_[point, best_start(alone, setup, point[-len(task.local) :])]
    seen, whole = (sum(np.ptp(e.clock.times) for e in t.experiments[: len(sketch.experiments)]) for t in (sketch, task))
    return _lengthened(task, point, setup, seen / whole) if 0 < seen < 0.9 * whole else point, setup


def _lengthened(task: Task, point: Array, setup: Setup, share: float) -> Array:
    """Follows a minimum from a share of each record to the whole, in shorter strides wherever it is lost."""
    cost, growth = task.start(share).problem(setup).costs(point[None])[0], 2.0
    retreats = 0
    while share < 1:
        moved, (new_cost,), _ = (
            task.start(growth * share).problem(setup).descend(point[None], quick_derivatives(task), 10, 1e-2)
        )
        if new_cost > 1.5 * cost + 0.01 and retreats < _MOST_RETREATS:
            growth, retreats = (min(growth * share, 1) / share) ** 0.5, retreats + 1
        else:
            point, cost, share, growth = moved, new_cost, growth * share, min(growth**1.5, 2.0)
    return point


def _thinning(experiment: Experiment, least: int) -> int:
    """The largest stride at which every output still looks smooth, once its noise is allowed for."""
    measured, stride = experiment.measured, 1
    assert measured is not None
    if len(experiment) < 2 * least or experiment.periodic or np.isnan(measured).mean() > 0.2:
        return 1
    noise = _bend(measured, 1)
    # An output that is rough from one sample to the next may be noise, but may as well be fast dynamics.
    if (noise > 1.5).any():
        return 1
    while len(experiment) // (longer := max(stride + 1, int(1.3 * stride))) >= least:
        if (_bend(measured, longer) - noise > _MOST_BEND).any():
            break
        stride = longer
    return stride


def _bend(columns: Array, stride: int) -> Array:
    """Each column's mean square second difference, over its variance, judged from some thousand places."""
    centres = np.linspace(stride, len(columns) - stride - 1, 1021).astype(int)
    bends = columns[centres - stride] - 2 * columns[centres] + columns[centres + stride]
    spreads = columns[centres] - columns[np.roll(centres, 389)]
    return 2 * np.nansum(bends**2, axis=0) / np.maximum(np.nansum(spreads**2, axis=0), 1e-300)


def _thinned(experiment: Experiment, stride: int) -> Experiment:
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
    """A smooth signal's bend grows with the fourth power of the stride, and a jumping one's with the first."""
    coarse, fine = (float(_bend(signal[:, None], step)[0]) for step in (stride, 1))
    return 0.4 * stride**4 * fine < coarse < 1.5


def _start_of(experiment: Experiment, samples: int) -> Experiment:
    """At least `samples`, and more until each output has moved a fair part of what it will."""
    while 1.5 * samples < len(experiment) and not experiment.periodic:
        assert experiment.measured is not None
        if not (_span(experiment.measured[:samples]) < 0.3 * _span(experiment.measured)).any():
            return experiment[:samples]
        samples *= 2
    return experiment


def _span(measured: Array) -> Array:
    return np.nan_to_num(np.fmax.reduce(measured) - np.fmin.reduce(measured))
