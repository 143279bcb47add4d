"""Each family's small-signal model about an operating point."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, warn
from .._engine.solving import solved
from .._models.base import Model
from .._models.blocks.model import BlockModel
from .._models.gp import GPNARX
from .._models.gp.member import Member
from .._models.greybox import GreyBox
from .._models.lagged import Lag, Lagged
from .._models.lagged.start import _RUN_IN, _settled
from .._models.narx.model import PolynomialModel
from .._models.whitebox.model import WhiteBox
from . import _systems as systems
from ._graphs import black_inputs, blend, known_signals, narx_graph, narx_lags, observer
from ._rest import Rest
from ._slopes import checked_slopes, is_affine
from ._systems import System

_NO_REST = "The model has no equilibrium at that level, so it has no linearisation there. Give another level=."


class Point(NamedTuple):
    inputs: Array
    states: Mapping[str, float] | None = None
    """A white box's, in place of those that it settles at."""
    dt: float | None = None
    """What a differential equation is sampled at, if it is."""


def linearised(model: Model, point: Point, shown: Sequence[str] | None = None) -> tuple[System, Array]:
    """Also gives the outputs there. `shown` is for a part of a grey box: the states to give after its outputs."""
    if isinstance(model, WhiteBox):
        return _white_box(model, point, shown)
    if isinstance(model, GreyBox):
        return _grey_box(model, point)
    if point.states is not None:
        raise FreerunError(f"state= is for white boxes. A {type(model).__name__} is settled at level=.")
    if isinstance(model, BlockModel):
        chain = model._fitted.chain
        states = dict(zip(chain.states, chain.settled(point.inputs[0]).tolist(), strict=True))
        system, outputs = _white_box(model._fitted.equations, Point(point.inputs, states), None)
        return systems.series(systems.delay(chain.delay), system), outputs
    if isinstance(model, PolynomialModel):
        return _narx(model, point.inputs)
    if isinstance(model, GPNARX):
        return _process(model, point.inputs)
    raise FreerunError(f"A {type(model).__name__} is not one of freerun's model families, so it cannot be linearised.")


def _white_box(model: WhiteBox, point: Point, shown: Sequence[str] | None) -> tuple[System, Array]:
    graph, simulator = model._graph, observer(model, shown) if shown else model._simulator
    model._require(model._values[0])
    rest, count = Rest(model, point.inputs), len(graph.states)
    is_linear = is_affine(simulator._equations, len(rest.parameters))
    if simulator._uses_time and (shown is not None or not is_linear):
        raise FreerunError("The equations depend on the time u.t, so they have no steady operating point.")
    if point.states is not None:
        states = np.array([(model._values[0] | model._checked_initial(point.states))[name] for name in graph.states])
    else:
        states = rest.start if is_linear and shown is None else rest.find()
    at = np.r_[states, point.inputs, [0.0] * simulator._uses_time]
    values = np.array(simulator._equations.values_at([*rest.parameters, *at]))
    for name, state, motion in zip(graph.states, states, values[:count] - states * graph.is_discrete, strict=True):
        low, high = graph.limits.get(name, (-np.inf, np.inf))
        if (state <= low and motion < 0) or (state >= high and motion > 0):
            raise FreerunError(f"At that level {name!r} is pressed against its limit, {state:g}. Give another level=.")
    names, sizes = [*graph.states, *graph.inputs], np.r_[rest.sizes, np.zeros(len(graph.inputs))]
    system = systems.from_slopes(
        checked_slopes(simulator._equations, rest.parameters, at, sizes, names)[:, : len(names)], count
    )
    delays = [model._values[0][graph.delays[name]] if name in graph.delays else 0.0 for name in graph.inputs]
    if not graph.is_discrete and point.dt:
        system = systems.sampled(system, point.dt, delays)
    elif any(delays):
        raise FreerunError("A continuous state-space system cannot hold a delay. Give dt= for a sampled one.")
    return system, values[count:]


def _by_lag(model: Lagged, lags: Sequence[Lag], slopes: Array) -> System:
    """`slopes` has a row for each output and a column for each lag."""
    count = len(model.outputs)
    table = np.zeros((model.longest_lag + 1, count, count + len(model.inputs)))
    for (signal, lag), column in zip(lags, slopes.T, strict=False):
        table[lag, :, signal] = column
    return systems.from_lags(table)


def _narx(model: PolynomialModel, inputs: Array) -> tuple[System, Array]:
    # A term with no weight, as `with_params` can leave, does not make a model nonlinear.
    whole, spreads = model._equation.process, np.array(model._frame.spreads)
    equation = whole.keeping(lambda term: whole.coefficients[term] != 0)
    graph, lags, outputs = narx_graph(equation), narx_lags(equation), _settled(model, inputs)
    at = np.r_[np.r_[outputs, inputs][[lag.signal for lag in lags]], 0.0]
    is_linear = is_affine(graph, 0)
    if (
        not is_linear
        and not (np.abs(graph.values_at(at.tolist()) - outputs) <= 1e-8 * spreads + 1e-12 * np.abs(outputs)).all()
    ):
        raise FreerunError(_NO_REST)
    sizes = np.r_[spreads, 0 * inputs][[lag.signal for lag in lags]]
    slopes = checked_slopes(graph, [], at, sizes, [lag.name(equation.words.signals) for lag in lags])
    system = _by_lag(model, lags, slopes)
    if not is_linear:
        _warn_if_unstable(system, outputs)
    return system, outputs


def _warn_if_unstable(system: System, outputs: Array) -> None:
    if len(system.a) and np.abs(np.linalg.eigvals(system.a)).max() > 1 + 1e-9:
        shown = ", ".join(f"{value:.6g}" for value in outputs)
        warn(f"The model does not settle at that level. It is linearised about the equilibrium with outputs {shown}.")


def _process(model: GPNARX, inputs: Array) -> tuple[System, Array]:
    """Each fit in the average runs by itself, and so has an equilibrium of its own."""
    count, (centres, spreads) = len(model.outputs), np.array([model._scaling.centres, model._scaling.spreads])
    start = model._standardised(_settled(model, inputs), inputs)
    each, outputs = [], centres[:count].copy()
    for member in model._fits:
        rest, slopes = _member(member, start, count)
        each.append(_by_lag(model, member.lags, spreads[:count, None] * slopes / spreads[[s for s, _ in member.lags]]))
        outputs += member.share * rest * spreads[:count]
    shares = np.hstack([member.share * np.eye(count) for member in model._fits])
    _warn_if_unstable(system := systems.series(systems.stacked(each), systems.gain(shares)), outputs)
    return system, outputs


def _member(member: Member, start: Array, count: int) -> tuple[Array, Array]:
    """Its standardised outputs at rest, and their slopes by each lag."""

    def last(signals: Array) -> Array:
        return member.run(signals, np.zeros((len(signals), count), bool), member.lead)[-1]

    def constant(outputs: Array, steps: int = 1) -> Array:
        return np.tile(np.r_[outputs, start[count:]], (member.lead + steps, 1))

    for guess in (last(constant(start[:count], _RUN_IN)), start[:count]):
        rest = solved(lambda outputs: last(constant(outputs)) - outputs, guess, np.ones(count))
        if np.abs(last(constant(rest)) - rest).max() < 1e-6:
            break
    else:
        raise FreerunError(_NO_REST)

    def secant(lag: Lag, width: float) -> Array:
        change = np.zeros((member.lead + 1, len(start)))
        change[-1 - lag.lag, lag.signal] = width
        return (last(constant(rest) + change) - last(constant(rest) - change)) / (2 * width)

    # The weights are large and cancel, so the differences are wide, with Richardson's correction.
    return rest, np.array([(4 * secant(lag, 1e-3) - secant(lag, 2e-3)) / 3 for lag in member.lags]).T


def _grey_box(model: GreyBox, point: Point) -> tuple[System, Array]:
    white, features = linearised(model._white, point, model._states)
    known, names = np.r_[point.inputs, features], known_signals(model)
    parts, values = [systems.gain(np.eye(len(known)))], [known]
    for correction in model._corrections:
        graph = black_inputs(model, correction)
        black, outputs = linearised(correction.black, Point(np.array(graph.values_at(known.tolist()))))
        parts.append(systems.series(systems.gain(checked_slopes(graph, [], known, 0 * known, names)), black))
        values.append(outputs)
    graph, at = blend(model), np.concatenate(values)
    slopes = checked_slopes(
        graph, [], at, 0 * at, [*names, *(n for each in model._corrections for n in each.black.outputs)]
    )
    first = systems.stacked([systems.gain(np.eye(len(point.inputs))), white])
    return systems.series(first, systems.stacked(parts), systems.gain(slopes)), np.array(graph.values_at(at.tolist()))
