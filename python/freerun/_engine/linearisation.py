"""A system's small-signal model about an operating point, as a linear state-space system."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array, Mask
from .._base.errors import FreerunError, warn
from .simulator import Simulator
from .start import checked_initial
from .steady_state import SteadyState, steady_state
from .system import System

# In samples. The matrices are dense, and take 32 MB at this size.
_LONGEST_DELAY = 2000


class StateSpace(NamedTuple):
    a: Array
    b: Array
    c: Array
    d: Array


def from_jacobian(jacobian: Array, states: int) -> StateSpace:
    """`jacobian` has rows for the updates and the outputs, and columns for the states and the inputs."""
    updates, outputs = jacobian[:states], jacobian[states:]
    return StateSpace(updates[:, :states], updates[:, states:], outputs[:, :states], outputs[:, states:])


def series(first: StateSpace, then: StateSpace) -> StateSpace:
    a = np.block([[first.a, np.zeros((len(first.a), len(then.a)))], [then.b @ first.c, then.a]])
    return StateSpace(a, np.r_[first.b, then.b @ first.d], np.c_[then.d @ first.c, then.c], then.d @ first.d)


def fed_by(lines: StateSpace, system: StateSpace) -> StateSpace:
    """The two in series, with the system's own states first."""
    whole = series(lines, system)
    order = np.roll(np.arange(len(whole.a)), len(system.a))
    return StateSpace(whole.a[np.ix_(order, order)], whole.b[order], whole.c[:, order], whole.d)


def from_lags(table: Array) -> StateSpace:
    """The observer form of a difference equation, whose coefficients are shaped (lags from zero, outputs, signals)."""
    table = table[: 1 + np.flatnonzero(table.any(axis=(1, 2))).max(initial=0)]
    count = table.shape[1]
    size, direct = count * (len(table) - 1), table[0, :, count:]
    past, c = table[1:].reshape(size, table.shape[2]), np.eye(count, size)
    fed_back, forced = past[:, :count], past[:, count:]
    return StateSpace(np.eye(size, k=count) + fed_back @ c, forced + fed_back @ direct, c, direct)


def delayed(lags: Sequence[tuple[int, int]], inputs: int) -> StateSpace:
    """Gives each (input, lag) from a shift register of that input."""
    depths = [max([0, *(lag for own, lag in lags if own == which)]) for which in range(inputs)]
    if max(depths) > _LONGEST_DELAY:
        raise FreerunError(
            f"A delay of {max(depths):,} samples is over the limit of {_LONGEST_DELAY:,}. Give a longer dt."
        )
    held = [(which, lag) for which, depth in enumerate(depths) for lag in range(1, depth + 1)]
    columns = {pair: place for place, pair in enumerate([*held, *((which, 0) for which in range(inputs))])}
    rows = [*(columns[which, lag - 1] for which, lag in held), *(columns[pair] for pair in lags)]
    return from_jacobian(np.eye(len(columns))[rows], len(held))


def gains_at(system: StateSpace, points: Any) -> Any:
    """C (zI - A)^-1 B + D at each complex point, shaped (points, outputs, inputs). A's Schur form makes each cheap."""
    from scipy.linalg import schur, solve_triangular

    triangle, basis = schur(system.a, output="complex")
    b, c, identity = basis.conj().T @ system.b, system.c @ basis, np.eye(len(triangle))
    return np.array([c @ solve_triangular(z * identity - triangle, b) + system.d for z in points])


def sampled(system: StateSpace, dt: float, delays: Sequence[float]) -> StateSpace:
    """Exactly, for inputs that are held between samples and arrive late by any time."""
    from scipy.linalg import expm

    states, inputs = system.b.shape

    def after(time: float) -> Array:
        return expm(time * np.r_[np.c_[system.a, system.b], np.zeros((inputs, states + inputs))])[:states]

    whole = after(dt)
    lags, b, d = list[tuple[int, int]](), list[Array](), list[Array]()
    for which, time in enumerate(delays):
        late = math.floor(time / dt + 1e-9)
        lags.append((which, late))
        b.append(whole[:, states + which])
        d.append(system.d[:, which])
        if (share := time / dt - late) > 1e-9:
            # For the first part of an interval the older sample still acts, and it is what the outputs see.
            newer = after((1 - share) * dt)[:, states + which]
            lags.append((which, late + 1))
            b[-1:], d[-1:] = [newer, b[-1] - newer], [0 * d[-1], d[-1]]
    return fed_by(delayed(lags, inputs), StateSpace(whole[:, :states], np.array(b).T, system.c, np.array(d).T))


def linearised(
    system: System, inputs: Sequence[float], states: Mapping[str, float] | None, dt: float | None
) -> StateSpace:
    """`states` are in place of those that it settles at. A differential equation is sampled at `dt`, if given."""
    if states is not None and not (system.upstream or system).is_physical:
        raise FreerunError("state= is for white boxes. This model is settled at level=.")
    # The search for an equilibrium may pass through runs that diverge.
    with np.errstate(all="ignore"):
        return _linearised(system, inputs, states, dt, (), not system.is_affine)[0]


def _linearised(
    system: System,
    inputs: Sequence[float],
    states: Mapping[str, float] | None,
    dt: float | None,
    shown: Sequence[str],
    needs_rest: bool,
) -> tuple[StateSpace, Array]:
    """Also gives the outputs there, and then the `shown` signals."""
    ahead = None
    if system.upstream:
        (a, b, c, d), signals = _linearised(system.upstream, inputs, states, dt, system.features, needs_rest)
        ahead = StateSpace(a, b, np.r_[np.zeros((len(inputs), len(a))), c], np.r_[np.eye(len(inputs)), d])
        inputs, states = [*inputs, *signals.tolist()], None
    graph, count = system.graph, len(system.graph.states)
    rest = _operating_state(system, inputs, states, needs_rest)
    values, jacobian = _jacobian(system.showing(shown), system.values, rest, inputs)
    for (name, state), update in zip(rest.states.items(), values, strict=False):
        low, high = graph.limits.get(name, (-np.inf, np.inf))
        motion = update - state if graph.is_discrete else update
        if (state <= low and motion < 0) or (state >= high and motion > 0):
            raise FreerunError(f"At that level {name!r} is pressed against its limit, {state:g}. Give another level=.")

    found = from_jacobian(jacobian, count)
    lags = [(place, 0) for place in range(len(inputs))] + [(graph.inputs.index(name), lag) for name, lag in graph.lags]
    delays = [system.values[graph.delays[name]] if name in graph.delays else 0.0 for name in graph.inputs]
    if _is_input_output(system) and not shown:
        found = _observer_form(system, found, lags)
    elif graph.lags:
        found = fed_by(delayed(lags, len(inputs)), found)
    elif not graph.is_discrete and dt:
        found = sampled(found, dt, delays)
    elif any(delays):
        raise FreerunError("A continuous state-space system cannot hold a delay. Give dt= for a sampled one.")
    return series(ahead, found) if ahead else found, values[count:]


def _operating_state(
    system: System, inputs: Sequence[float], states: Mapping[str, float] | None, needs_rest: bool
) -> SteadyState:
    system.require(system.values)
    names = list(system.graph.states)
    if system.graph.uses_time and needs_rest:
        raise FreerunError("The equations depend on the time u.t, so they have no steady operating point.")
    if states is not None or not needs_rest:
        values = {**system.values, **checked_initial(system, {} if states is None else states)}
        return SteadyState({name: values[name] for name in names}, "stable", np.zeros(len(names)))
    rest = steady_state(system, inputs, system.values)
    if rest is None:
        advice = ", or the operating point itself as state=" if system.is_physical else ""
        raise FreerunError(
            f"The model does not settle at that level, and has no equilibrium near. Give another level={advice}."
        )
    if rest.kind == "unstable":
        told = {system.past[name].signal if name in system.past else name: value for name, value in rest.states.items()}
        shown = ", ".join(f"{name} = {value:.6g}" for name, value in told.items())
        warn(f"The model does not settle at that level. It is linearised about the equilibrium {shown}.")
    return rest


def _is_input_output(system: System) -> bool:
    """Whether its only states are its own past outputs."""
    graph = system.graph
    if not system.settles or system.past.keys() != graph.states.keys():
        return False
    pasts = zip(map(system.past.get, graph.states), graph.updates, strict=True)
    return all(past and (past.lag > 1 or update == graph.outputs[past.output][1]) for past, update in pasts)


def _observer_form(system: System, found: StateSpace, lags: Sequence[tuple[int, int]]) -> StateSpace:
    """It has as many states for each output as the longest lag, where shift registers have the sum of the lags."""
    outputs = len(system.graph.outputs)
    table = np.zeros((system.longest_lag + 1, outputs, outputs + len(system.graph.inputs)))
    for name, column in zip(system.graph.states, found.c.T, strict=True):
        table[system.past[name].lag, :, system.past[name].output] = column
    for (place, lag), column in zip(lags, found.d.T, strict=True):
        table[lag, :, outputs + place] = column
    return from_lags(table)


def _jacobian(
    simulator: Simulator, values: Mapping[str, float], rest: SteadyState, inputs: Sequence[float]
) -> tuple[Array, Array]:
    """The updates and outputs, and their derivatives by the states, the inputs and the lagged inputs."""
    graph, parameters = simulator.graph, [values[name] for name in simulator.parameters]
    levels = dict(zip(graph.inputs, inputs, strict=True))
    names = [name.removeprefix("past ") for name in graph.states]
    names += [*graph.inputs, *(f"{name}[k-{lag}]" for name, lag in graph.lags)]
    point = [*rest.states.values(), *inputs, *(levels[name] for name, _ in graph.lags)]
    if graph.uses_time:
        point.append(0.0)
    rows = len(graph.states) + len(graph.outputs)

    # Each expansion's value is one more variable, which the chain rule then takes out.
    found = np.array(simulator.equations.values_at([*parameters, *point, *np.zeros(len(graph.calls))]))
    gradients, first = np.zeros((len(graph.calls), len(found))), rows
    for gradient, (expansion, arguments) in zip(gradients, graph.calls, strict=True):
        own = slice(first, first + len(arguments))
        value, gradient[own] = expansion.value_and_gradient(found[own])
        point.append(value)
        first = own.stop
    found = np.array(simulator.equations.values_at([*parameters, *point]))
    jacobian = np.array(simulator.equations.jacobian_at([*parameters, *point]))
    if not (simulator.is_affine and np.isfinite(jacobian).all()):
        _check_smooth(simulator, parameters, np.array(point), jacobian, names, rest.sizes)
    direct, by_expansions = jacobian[:, : len(names)], jacobian[:rows, len(point) - len(graph.calls) :]
    return found[:rows], direct[:rows] + by_expansions @ gradients @ direct


def _check_smooth(
    simulator: Simulator, parameters: Sequence[float], point: Array, jacobian: Array, names: Sequence[str], sizes: Array
) -> None:
    """Refuses a jump, a corner or an infinite derivative, by secants. `sizes` are the states' usual ones."""
    here = np.array(simulator.equations.values_at([*parameters, *point]))
    rounding = 1e-12 * (np.abs(here) + np.abs(jacobian) @ np.abs(point))

    def miss(column: int, step: float) -> Array:
        there = simulator.equations.values_at([*parameters, *(point + step * (np.arange(len(point)) == column))])
        return np.abs((there - here) / step - jacobian[:, column])

    def closes_in(column: int, step: float, noise: Array) -> Mask:
        """A secant closes in on a true derivative as it narrows."""
        return miss(column, step / 64) <= miss(column, step) / 2 + 1e-4 * np.abs(jacobian[:, column]) + noise

    for (column, name), side in itertools.product(enumerate(names), (1, -1)):
        width = 1e-5 * (max(sizes[column] if column < len(sizes) else 0.0, abs(point[column])) or 1.0)
        is_smooth = closes_in(column, side * width, 64 * rounding / width)
        # A curve can be smooth on a scale far below the usual size of its variable.
        for finer in (1e-4 * width, 1e-8 * width):
            is_smooth |= miss(column, side * finer) < 1e-4 * np.abs(jacobian[:, column])
        if not is_smooth.all():
            raise FreerunError(
                f"The equations jump, bend sharply or have no finite slope at {name!r} = {point[column]:.6g}, so they "
                "have no linearisation there. Give another level= or, for a white box, state=."
            )
