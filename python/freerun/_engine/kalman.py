"""The extended Kalman filter, for predictions and for fits one step ahead.

The filter is a model like any other, derived from the user's. The measurements become its inputs, the
covariance its further states, and its gain one more parameter. So the same search and checks serve it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError
from .._base.param import Param
from .._data.experiment import Experiment
from .builder import UNBOUNDED
from .graph import Graph
from .simulator import Setup, Simulator
from .start import start_of, with_guesses
from .stepping import rough_run
from .system import System
from .task import Task

MOST_STATES = 30
"""The filter's step grows with the cube of the number of states."""

_GAIN = "\0gain"
_GAINS = Param(1e-7, 1e7)
_GAINS_TRIED = np.logspace(-7, 7, 15)


def _with_inputs(graph: Graph, count: int) -> Graph:
    return replace(graph, inputs=(*graph.inputs, *(f"\0input {index}" for index in range(count))))


def _fed(experiment: Experiment, signals: Sequence[Array]) -> Experiment:
    # Settling through earlier periods would show a filter the measurements to come.
    inputs, holds = (*experiment.inputs, *signals), (*experiment.holds, *["instant"] * len(signals))
    before = experiment.before and (*experiment.before, *[0.0] * len(signals))
    return replace(experiment, inputs=inputs, holds=holds, before=before, periodic=False, starts_at_rest=False)


def _filter(graph: Graph, variances: Array, experiment: Experiment) -> Simulator:
    """The noise is taken to be as large as each output's own spread. Only its ratio to the gain matters."""
    if len(graph.states) > MOST_STATES:
        raise FreerunError(
            f"Prediction needs a filter, which takes up to {MOST_STATES} states, not {len(graph.states)}."
        )
    # A state with no range of its own is as good as unknown at a thousand times the outputs' spread.
    widest = 1e3 * float(np.sqrt(np.nanmax(variances)))
    widths = [0.0] * len(graph.states)
    for place, value in enumerate(graph.states.values()):
        if isinstance(value, Param):
            widths[place] = widest if value == UNBOUNDED else value.high - value.low
    covariance = [width**2 if a == b else 0.0 for a, width in enumerate(widths) for b in range(a + 1)]
    extra = {f"\0state {index}": value for index, value in enumerate(covariance + [0.0] * len(widths))}
    derived = replace(
        _with_inputs(graph, 2 * len(variances)),
        params=graph.params | {_GAIN: _GAINS},
        states=graph.states | extra,
        nodes=(*graph.nodes, ("number", 0.0)),
        updates=(*graph.updates, *[len(graph.nodes)] * len(extra)),
    )
    interval = (experiment.clock.dt if graph.is_discrete else experiment.clock.usual_interval) or 1.0
    return Simulator(derived, (len(widths), len(graph.inputs), np.nan_to_num(variances, nan=1.0).tolist(), interval))


def _with_measurements(experiment: Experiment) -> Experiment:
    assert experiment.measured is not None
    is_there = experiment.shares() > 0
    pairs = zip(np.where(is_there, experiment.measured, 0.0).T, is_there.T.astype(float), strict=True)
    return _fed(experiment, [signal for pair in pairs for signal in pair])


def one_step_task(task: Task) -> Task:
    """The same unknowns and the gain, with the filter's one-step error for a cost."""
    simulator = _filter(task.simulator.graph, task.variances, task.experiments[0])
    experiments = [*map(_with_measurements, task.experiments)]
    return Task(simulator, experiments, task.variances, threads=task.threads, deadline=task.deadline)


def with_gains(point: Array, axis: int) -> Array:
    """Starts for a one-step task, from a point of the task that it came from and its count of shared unknowns."""
    return np.array([np.insert(point, axis, gain) for gain in np.linspace(0.1, 0.9, 9)])


def without_gain(points: Array, task: Task) -> Array:
    """Points of a one-step task, or their values, as those of the task that it came from."""
    return np.delete(points, task.unknowns.index(_GAIN), axis=-1) if _GAIN in task.unknowns else points


def _variances_of_run(simulator: Simulator, experiment: Experiment, setup: Setup, values: Mapping[str, float]) -> Array:
    """Each output's variance, roughly, from as much of a free run as an unstable model can be trusted for."""
    outputs = np.nan_to_num(simulator.run(experiment[:200], setup, values).outputs).clip(-1e100, 1e100)
    typical = np.median((outputs - outputs[0]) ** 2, axis=0)
    return np.where(typical > 0, typical, 1.0)


def predictions(system: System, experiment: Experiment, horizon: int) -> Array:
    """Each output, from the measurements up to `horizon` samples before it. They are NaN where they fail."""
    if system.predictor:
        return system.predictor(system, experiment, horizon)
    graph, setup = system.graph, system.setup
    values = with_guesses(system, system.values)
    if own_params := graph.params.keys() & graph.local:
        started = start_of(system, experiment, None).values
        values |= {name: started[name] for name in own_params}
    system.require(values)
    if system.training:
        variances = np.square(system.training.spreads)
    else:
        # Without a fit, a free run says how large the outputs are. The measurements may not, being later.
        variances = _variances_of_run(system.simulator, experiment, setup, values)

    count = len(graph.outputs)
    expected = _best_of_filters(graph, experiment, setup, values, variances)
    if horizon == 1:
        return expected[:, :count]
    # One run serves every `horizon`-th sample: it restarts from the filter's state just after the last.
    simulator = Simulator(_with_inputs(graph, 1 + len(graph.states)), len(graph.inputs))
    states, phases = np.nan_to_num(expected[:, count:]).T, np.arange(len(experiment)) % horizon
    predicted = np.empty((len(experiment), count))
    for phase in range(min(horizon, len(experiment))):
        is_due = (phases == (phase + 1) % horizon).astype(float)
        run = rough_run(simulator, _fed(experiment, [is_due, *states]), setup, values)
        predicted[phase::horizon] = run.outputs[phase::horizon]
    return np.where(np.isnan(expected[:, :count]), np.nan, predicted)


def _best_of_filters(
    graph: Graph, experiment: Experiment, setup: Setup, values: Mapping[str, float], variances: Array
) -> Array:
    """The expected outputs and then states, each sample from the gain that has predicted best before it.

    So the gain suits this record's noise, and yet no prediction depends on a later measurement.
    """
    simulator = _filter(graph.observing([*graph.outputs, *graph.state_places]), variances, experiment)
    fed = _with_measurements(experiment)
    known = {name: value for name, value in simulator.graph.values.items() if not isinstance(value, Param)} | {**values}
    best, least = np.full((len(fed), len(simulator.graph.outputs)), np.nan), np.full(len(fed), np.inf)
    assert fed.measured is not None
    for gain in _GAINS_TRIED:
        outputs = rough_run(simulator, fed, setup, known | {_GAIN: gain}).outputs
        with np.errstate(over="ignore"):
            errors = np.nansum((outputs[:, : len(variances)] - fed.measured) ** 2 / variances, axis=1)
            so_far = np.r_[0, np.cumsum(errors)[:-1]]
        is_better = (so_far < least) & np.isfinite(outputs).all(axis=1)
        best[is_better], least[is_better] = outputs[is_better], so_far[is_better]
    return best
