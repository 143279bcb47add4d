"""Free runs and step responses of a system."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _core
from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, unknown_name, warn, whole_number
from .._data import Data
from .._data.clock import from_interval
from .._data.experiment import Experiment
from .simulator import Run, Setup
from .start import Start, as_new, hashes_of, start_of, training_start
from .steady_state import SteadyState, constant, steady_state
from .stepping import accurate_run
from .system import System
from .warmup import interpolated

# As shares of a channel's training range. An input twice as large passes it by a half, and a longer record of the
# same input by much less. An output also carries its transients.
_FAR_INPUT, _FAR_OUTPUT = 0.45, 1.0
_STEP_LENGTHS = [32 * 4**power for power in range(5)]


class FreeRun(NamedTuple):
    outputs: Array
    """Of shape (samples, outputs), and NaN from a divergence on."""
    diverged_at: int | None
    warmup: int
    start: Start
    experiment: Experiment
    """With the inputs of the system's own graph."""
    signals: dict[str, Array]


def free_run(
    system: System,
    experiment: Experiment,
    warmup: int | None = None,
    initial: Mapping[str, float] | None = None,
    signals: Sequence[str] = (),
    own_warmup: int | None = None,
) -> FreeRun:
    """`signals` are states or hidden signals to give as well. `own_warmup` is not passed upstream."""
    least = 0
    if system.upstream:
        ahead = upstream_run(system.upstream, system.features, experiment, warmup, initial)
        # A training record is known by the user's own signals.
        trained = training_start(system, experiment)
        experiment = replace(experiment, digest=hashes_of(experiment)) if trained else as_new(experiment)
        experiment, least = downstream(experiment, ahead, system.features), ahead.warmup
        if warmup is None and (initial is not None or (experiment.measured is None and not ahead.start.is_settled)):
            # Left to settle, this graph would move the outputs away from the start that was stated.
            warmup = least
        initial = None
    start = start_of(system, experiment, warmup if own_warmup is None else own_warmup, initial)

    shown, count = (*signals, *system.left_out), len(system.graph.outputs)
    outputs, diverged_at, _ = run_from(system, experiment, start, shown)
    found = {}
    if shown:
        found = dict(zip(shown, outputs[:, count:].T, strict=True))
        outputs = outputs[:, :count]
        for name in system.left_out:
            if len(rows := np.flatnonzero(found[name] == 1)):
                warn(f"The black part diverged at sample {rows[0]}, and is left out of the run from there on.")
    if start.first > 0:
        _fill_before_start(system, experiment, start, outputs)
    return FreeRun(outputs, diverged_at, max(start.warmup, least), start, experiment, found)


def run_from(
    system: System, experiment: Experiment, start: Start, shown: Sequence[str] = (), setup: Setup | None = None
) -> Run:
    """With its step and lead-in checked, unless a `setup` is given."""
    simulator = system.showing(shown) if shown else system.simulator
    experiment = as_started(experiment, start)
    if setup is None:
        run = accurate_run(simulator, experiment, system.setup, start.values)
    else:
        run = simulator.run(experiment, setup, start.values)
    if start.first >= 0:
        return run
    return Run(run.outputs[-start.first :], run.diverged_at and max(run.diverged_at + start.first, 0))


def as_started(experiment: Experiment, start: Start) -> Experiment:
    """The record as a run from that start goes through it."""
    if start.first < 0:
        rest = experiment.before or [signal[0] for signal in experiment.inputs]
        inputs = tuple(np.r_[np.full(-start.first, u), own] for u, own in zip(rest, experiment.inputs, strict=True))
        return Experiment(from_interval(None, len(experiment) - start.first), inputs, experiment.holds, False)
    if not start.first and start.has_lead_in == experiment.periodic:
        return experiment
    first = min(start.first, len(experiment) - 1)
    wraps, rests = start.has_lead_in and experiment.periodic, start.has_lead_in and not experiment.periodic
    signals = experiment.clock, experiment.inputs, experiment.holds
    return Experiment(*signals, wraps, before=experiment.before, first=first, starts_at_rest=rests)


def _fill_before_start(system: System, experiment: Experiment, start: Start, outputs: Array) -> None:
    """The model says nothing of those samples, so they are as measured in the warm-up, or else as it stores them."""
    head = outputs[: start.first]
    if system.first_outputs:
        head[:] = system.first_outputs
    if experiment.measured is not None and start.warmup >= start.first:
        measured = experiment.measured[: len(head)]
        if math.isnan(measured.sum()):
            measured = np.array([interpolated(column) for column in measured.T]).T
            measured = np.where(np.isnan(measured), head, measured)
        head[:] = measured
    if not system.feeds_back or experiment.measured is None:
        for name, past in system.past.items():
            if past.lag <= len(head) and not past.baseline:
                head[-past.lag, past.output] = start.values[name]


def upstream_run(
    upstream: System,
    features: Sequence[str],
    experiment: Experiment,
    warmup: int | None = None,
    initial: Mapping[str, float] | None = None,
) -> FreeRun:
    """What is downstream has learnt from a free run, so as few measured outputs are fed back as can be."""
    if upstream.feeds_back and experiment.measured is not None and initial is None:
        least = min(upstream.longest_lag, len(experiment))
        if warmup is None or warmup > least:
            return free_run(upstream, experiment, least, None, features)._replace(warmup=warmup or least)
    return free_run(upstream, experiment, warmup, initial, features)


def downstream(experiment: Experiment, ahead: FreeRun, features: Sequence[str]) -> Experiment:
    """With the outputs and features of the run upstream as further inputs."""
    added = [*np.array(ahead.outputs.T), *(ahead.signals[name] for name in features)]
    before = experiment.before and (*experiment.before, *(float(signal[0]) for signal in added))
    holds = (*experiment.holds, *[None] * len(added))
    return replace(experiment, inputs=(*experiment.inputs, *added), holds=holds, before=before)


def first_failure(outputs: Array) -> int | None:
    return next(map(int, np.flatnonzero(np.isnan(outputs).any(axis=1))), None)


def warn_of_divergence(experiment: Experiment | Data, sample: int | None) -> None:
    if sample is not None:
        times = experiment.t if isinstance(experiment, Data) else experiment.clock.times
        warn(f"The run diverged at sample {sample} (t = {times[sample]:.6g}).")


def checked_run(
    system: System, experiment: Experiment, warmup: int | None = None, initial: Mapping[str, float] | None = None
) -> FreeRun:
    """A free run that warns if it diverges, or goes far beyond the training data."""
    run = free_run(system, experiment, warmup, initial)
    if run.diverged_at is not None:
        warn_of_divergence(experiment, run.diverged_at)
    elif system.ranges:
        _warn_of_extrapolation(system, experiment.inputs, run.outputs[run.warmup :])
    return run


def _warn_of_extrapolation(system: System, inputs: Sequence[Array], outputs: Array) -> None:
    names, signals = system.inputs.names + system.outputs.names, [*inputs, *outputs.T]
    for place, (least, most) in enumerate(_core.extremes(signals)):
        low, high = system.ranges.get(names[place], (-math.inf, math.inf))
        share = _FAR_INPUT if place < len(inputs) else _FAR_OUTPUT
        if max(low - least, most - high) > share * (high - low) + 1e-9 * abs(high):
            warn(
                f"The run goes far beyond the training range: {names[place]!r} runs from {least:.6g} to {most:.6g}, "
                f"but only from {low:.6g} to {high:.6g} in training. The data do not show that the model holds there."
            )
            return


def settled(
    system: System, inputs: Sequence[float], shown: Sequence[str] = ()
) -> tuple[list[SteadyState], Array] | None:
    """The stable steady state of each graph from upstream on, and the outputs there. None if it does not settle."""
    stages: list[SteadyState] = []
    if system.upstream:
        if not (ahead := settled(system.upstream, inputs, system.features)):
            return None
        stages, inputs = ahead[0], [*inputs, *ahead[1]]
    system.require(system.values)
    rest = steady_state(system, inputs, system.values)
    if not rest or rest.kind != "stable":
        return None
    sample, values = constant(inputs, 1, system.dt or 1.0), {**system.values, **rest.states}
    return [*stages, rest], system.showing(shown).run(sample, system.setup, values).outputs[0]


def step_response(
    system: System,
    samples: int | None = None,
    size: float = 1.0,
    level: float | Mapping[str, float] | None = None,
    name: str | None = None,
    dt: float | None = None,
) -> Data:
    names, dt = system.inputs.names, dt or system.dt
    if name is None and len(names) != 1:
        raise FreerunError(f"Say which input steps with input=. The model's are {list(names)}.")
    if (name := name or names[0]) not in names:
        raise unknown_name("input", name, names)
    before = system.operating_point(level)
    after = before | {name: before[name] + finite_number(size, "size")}

    def record(length: int) -> Data:
        # The first sample is at rest, so that a system downstream sees the outputs from before the step.
        return Data({own: np.r_[before[own], np.full(length, after[own])] for own in names}, dt=dt, hold="zoh")

    system.experiment(record(1))
    # What never settles, such as a tank that fills for ever, is stepped from its initial state.
    rest = settled(system, [*before.values()])
    started = _from_rest(system, rest[0]) if rest else system

    def run(length: int) -> FreeRun:
        return free_run(started, system.experiment(record(length)), 0)

    if samples is None:
        for length in _STEP_LENGTHS:
            # Before a dead time is over, nothing has moved yet.
            if 0 < (moving := _moving_until(run(length).outputs)) <= length // 2:
                break
        samples = min(max(3 * moving // 2, 10), length)
    samples = whole_number(samples, "samples", 1, 10**8)
    found = run(samples)
    inputs = {own: np.full(samples, value) for own, value in after.items()}
    response = Data(inputs, dict(zip(system.outputs.names, found.outputs[1:].T, strict=True)), dt=dt, hold="zoh")
    if found.diverged_at is not None:
        warn_of_divergence(response, max(found.diverged_at - 1, 0))
    elif not system.is_affine:
        _warn_of_extrapolation(system, [np.array([before[own], after[own]]) for own in names], found.outputs[:0])
    return response


def _from_rest(system: System, stages: Sequence[SteadyState]) -> System:
    upstream = system.upstream and _from_rest(system.upstream, stages[:-1])
    return replace(system, values={**system.values, **stages[-1].states}, settles=False, first=0, upstream=upstream)


def _moving_until(outputs: Array) -> int:
    """How many samples pass before every output stays at its last value, to a thousandth of its range."""
    with np.errstate(over="ignore", invalid="ignore"):
        allowed = 1e-3 * np.ptp(outputs, axis=0) + 1e-12 * np.abs(outputs[-1])
        is_near = (np.abs(outputs - outputs[-1]) <= allowed).all(axis=1)
    return int(np.flatnonzero(~is_near).max(initial=-1)) + 1
