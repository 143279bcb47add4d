"""The one rule for a run's first state. docs/running.md gives its cases, and `warmup` finds the most probable state."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, unknown_name, warn, whole_number
from .._data.experiment import Experiment
from .steady_state import settled_past, single_steady_state, steady_state
from .system import System, TrainingStart
from .warmup import Window, dead_time, measured_past, without_gross_errors

DEFAULT_WARMUP = 50
"""That of the public benchmarks."""


class Start(NamedTuple):
    values: Mapping[str, float]
    """Every parameter and state."""
    warmup: int
    first: int = 0
    """The sample at which the states hold."""
    has_lead_in: bool = False
    is_settled: bool = False
    sensitivity: Callable[[Mapping[str, float], Array], Mapping[str, float]] | None = None
    """From slightly other parameters, and standard normal draws times their scale, to the start's values for those."""


def hashes_of(experiment: Experiment) -> tuple[str, str]:
    return experiment.digest or (experiment.checksum(), experiment.hashed())


def training_start(system: System, experiment: Experiment) -> TrainingStart | None:
    """If this is one of the records that the system was fitted to."""
    if system.training and experiment.measured is not None:
        checksum = experiment.digest[0] if experiment.digest else experiment.checksum()
        if starts := [start for start in system.training.starts if checksum in start.hashes]:
            hashes = hashes_of(experiment)
            return next((start for start in starts if start.hashes == hashes), None)
    return None


def as_new(experiment: Experiment) -> Experiment:
    """Never to be taken for a training record, as held-out scoring needs."""
    return replace(experiment, digest=("new", ""))


def start_of(
    system: System, experiment: Experiment, warmup: int | None, initial: Mapping[str, float] | None = None
) -> Start:
    """For the system's own graph. `experiment` has that graph's inputs."""
    if warmup is not None:
        warmup = whole_number(warmup, "warmup", 0, len(experiment))
    if initial is not None:
        given = checked_initial(system, initial)
        if system.past:
            values = {**system.values, **settled_past(system, _first_inputs(experiment), system.values), **given}
            return Start(values, warmup or 0)
        start = _start(system, experiment, warmup, given)
    elif warmup is None and (saved := training_start(system, experiment)):
        start = Start({**system.values, **saved.values}, max(saved.first, 0), saved.first, saved.has_lead_in)
    else:
        start = _start(system, experiment, warmup, {})
    if len(start.values) < len(system.graph.values):
        system.require(start.values)
    return start


def _start(system: System, experiment: Experiment, warmup: int | None, given: dict[str, float]) -> Start:
    graph = system.graph
    values = {**system.values, **given} if given else system.values
    if not graph.local and not graph.lags:
        return Start(values, warmup or 0, 0, experiment.periodic)

    unknown = [name for name in graph.local if name not in given] if given else graph.local
    own_params = [name for name in unknown if name in graph.params]
    if len(values) < len(graph.values):
        system.require({*values, *unknown})
    has_lead_in, rest = experiment.periodic, None
    if experiment.before is not None and len(unknown) > len(own_params):
        if own_params:
            # The state of rest depends on values that are still to be found.
            has_lead_in = True
        else:
            rest = _at_rest(system, experiment.before, values, unknown)

    if warmup is None:
        is_history_known = experiment.periodic or experiment.before is not None
        is_state_known = has_lead_in or rest or not unknown
        needs_one = own_params or not is_state_known or (graph.lags and not is_history_known)
        if experiment.measured is None or not needs_one:
            return rest or _without_outputs(system, experiment, values, unknown, 0)._replace(has_lead_in=has_lead_in)
        usual = min(DEFAULT_WARMUP, len(experiment) // 4)
        least = dead_time(graph, experiment, values) if graph.delays else system.longest_lag
        # Past outputs are measured directly. Any other state shows only in samples after the dead time.
        if least and not system.past:
            least += usual // 2
        warmup = min(max(usual, least), len(experiment))
    elif warmup == 0 and not rest:
        return _as_stated(system, experiment, values)._replace(has_lead_in=has_lead_in)

    if rest:
        return rest._replace(warmup=warmup)
    if experiment.measured is not None and unknown and warmup:
        if math.isnan(experiment.measured.item(0)) and np.isnan(experiment.measured[:warmup]).all():
            warn(f"The first {warmup} outputs are all missing, so they cannot set the start. Give a longer warmup.")
        else:
            return _from_warmup(system, experiment, values, unknown, warmup, has_lead_in)
    return _without_outputs(system, experiment, values, unknown, warmup)._replace(has_lead_in=has_lead_in)


def _from_warmup(
    system: System,
    experiment: Experiment,
    values: Mapping[str, float],
    unknown: list[str],
    warmup: int,
    has_lead_in: bool,
) -> Start:
    experiment = without_gross_errors(system, experiment, warmup)
    if system.feeds_back:
        past, first = measured_past(system, experiment, warmup)
        return Start({**values, **past}, warmup, first)
    experiment = replace(experiment, starts_at_rest=has_lead_in and not experiment.periodic)
    window = Window(system, experiment, warmup, values, unknown)
    return Start(window.most_probable(), warmup, window.first, has_lead_in, False, window.sensitivity)


def _as_stated(system: System, experiment: Experiment, values: Mapping[str, float]) -> Start:
    if system.settles:
        return _settled_past(system, _first_inputs(experiment), values)
    is_history_known = experiment.periodic or experiment.before is not None
    return Start(values, 0, 0 if is_history_known else min(system.first, len(experiment) - 1))


def _without_outputs(
    system: System, experiment: Experiment, values: Mapping[str, float], unknown: list[str], warmup: int
) -> Start:
    """Settled at the first input. With no input or no single steady state, as in training."""
    states = [name for name in unknown if name in system.graph.states]
    trained = system.training.starts[0] if system.training and system.training.starts else None
    if experiment.periodic or not states or (system.settles and not trained):
        return _as_stated(system, experiment, values)._replace(warmup=warmup)
    can_settle = experiment.inputs and values.keys() >= system.graph.free.keys() - states
    if can_settle and (rest := _settled_states(system, _first_inputs(experiment), values, states)):
        return rest._replace(warmup=warmup)
    if trained and system.past and not system.upstream:
        return Start({**values, **trained.values}, warmup, min(max(trained.first, 0), len(experiment) - 1))
    return _as_stated(system, experiment, values)._replace(warmup=warmup)


def _at_rest(system: System, inputs: tuple[float, ...], values: Mapping[str, float], states: list[str]) -> Start | None:
    if system.past and not (system.training and system.training.errors):
        return _settled_past(system, inputs, values)
    return _settled_states(system, inputs, values, states)


def _settled_past(system: System, inputs: tuple[float, ...], values: Mapping[str, float]) -> Start:
    def sensitivity(other: Mapping[str, float], _: Array) -> Mapping[str, float]:
        return {**other, **settled_past(system, inputs, other)}

    return Start(sensitivity(values, np.zeros(0)), 0, is_settled=True, sensitivity=sensitivity)


def _settled_states(
    system: System, inputs: tuple[float, ...], values: Mapping[str, float], states: list[str]
) -> Start | None:
    """None where the state of rest is not settled by the inputs alone, as an integrator's is not."""

    def sensitivity(other: Mapping[str, float], _: Array) -> Mapping[str, float]:
        found = steady_state(system, inputs, other, (8,))
        return {**other, **{name: found.states[name] for name in states}} if found else other

    if not (rest := single_steady_state(system, inputs, with_guesses(system, values))):
        return None
    settled = {**values, **{name: rest.states[name] for name in states}}
    return Start(settled, 0, is_settled=True, sensitivity=sensitivity)


def with_guesses(system: System, values: Mapping[str, float]) -> dict[str, float]:
    """A state that has no value lies in the middle of its range."""
    free, states = system.graph.free, system.graph.states
    return {name: own.low / 2 + own.high / 2 for name, own in free.items() if name in states} | {**values}


def _first_inputs(experiment: Experiment) -> tuple[float, ...]:
    return experiment.before or tuple(float(signal[0]) for signal in experiment.inputs)


def checked_initial(system: System, initial: Mapping[str, float]) -> dict[str, float]:
    """By state. An output's name stands for all of its past."""
    if not isinstance(initial, Mapping):
        raise FreerunError(f"initial must be a dict of state name to value, not {initial!r}.")
    graph, meanings = system.graph, dict[str, list[str]]()
    if system.settles:
        for output, name in enumerate(graph.output_names):
            own = {state: past.lag for state, past in system.past.items() if past.output == output}
            meanings[name] = list(own)
            for lag in range(1, system.longest_lag + 1):
                meanings[f"{name}[k-{lag}]"] = [state for state in own if own[state] == lag]
    else:
        meanings = {name: [name] for name in graph.states}
    for name in initial.keys() - meanings.keys():
        raise unknown_name("past output" if system.settles else "state", name, meanings)
    given: dict[str, float] = {}
    for name, states in meanings.items():
        if name in initial:
            given |= dict.fromkeys(states, finite_number(initial[name], f"The initial value of {name!r}"))
    if graph.limits:
        graph.with_values(given)  # Refuses a value outside the state's limits.
    return given
