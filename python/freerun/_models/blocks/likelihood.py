"""The likelihood of a chain with noise before its curve, and Gauss-Newton descents of it.

A Gaussian filter follows the noise and the last block's states. It takes the curve's mean, slope and scatter over the
doubt in its input by quadrature, so it holds both where the noise is white and where each sample reveals it closely.
The filter is one more difference equation, whose squared outputs add up to twice the negative log-likelihood.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.param import Param
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup, Simulator
from ..._engine.task import Task
from ..whitebox import Discrete
from .chain import WIDEST, Chain
from .curves import quadrature
from .filters import Filter
from .fitter import ChainFitter

_NODES = 7
# Of the scaled output's variance. It keeps the filter alive when the sensor has no noise of its own.
_LEAST_SENSOR_NOISE = 1e-9
# The filter starts this unsure of each state of the last block.
_FIRST_DOUBT = 25.0
# A surprise of this many standard deviations multiplies the doubts by about half the most.
_SHOCK, _MOST_GROWTH = 8.0, 9.0


class Noisy(NamedTuple):
    chain: Chain
    colour: Filter
    """From white noise of unit variance to the noise. It has one tap, which is the noise's standard deviation."""
    sensor: float
    """The logarithm of the standard deviation of the white noise on the output."""
    slide: tuple[float, ...] = ()
    """If it has a value, that is added to the curve's input. A spline's knots can then move to the curve's bends.
    Otherwise the fit would move the bends to the knots, at little cost in likelihood and much in the output's level."""
    cost: float = math.inf
    """Twice the negative log-likelihood of a sample, but for a constant."""
    starts: Array | None = None

    @property
    def values(self) -> list[float]:
        return [*self.chain.values, *self.colour.values, self.sensor, *self.slide]

    def with_values(self, values: Sequence[Any]) -> "Noisy":
        count, end = len(self.chain.values), len(self.chain.values) + len(self.colour.values)
        chain, colour = self.chain.with_values(values[:count]), self.colour.with_values(values[count:end])
        return Noisy(chain, colour, values[end], tuple(values[end + 1 :]))

    @property
    def slid(self) -> Chain:
        """With the slide taken into the curve."""
        ((place, curve),) = self.chain.curves.items()
        return self.chain.replacing(place, curve.seeing(-sum(self.slide), 1.0))


def _dot(row: Sequence[Any], other: Sequence[Any]) -> Any:
    """Leaves out plain zeros, which the compiler would not."""
    pairs = (
        (a, b) for a, b in zip(row, other, strict=True) if not any(isinstance(v, float) and v == 0 for v in (a, b))
    )
    return sum((a * b for a, b in pairs), 0.0)


def _matrix(block: Filter) -> list[list[Any]]:
    """From the states and the input to the next states and the output."""
    columns = [block.step(unit[:-1], unit[-1]) for unit in np.eye(block.states + 1).tolist()]
    return [list(row) for row in zip(*([*states, output] for states, output in columns), strict=True)]


def _filter_step(model: Noisy, states: dict[str, Any], u: Any, floor: float) -> tuple[dict[str, Any], dict[str, Any]]:
    chain, ((place, curve),) = model.chain, model.chain.curves.items()
    first, last = (chain.filters.get(at, Filter((), (1.0,))) for at in (place - 1, place + 1))
    noises, count = model.colour.states, model.colour.states + last.states
    following, z = first.step([states[f"first{n}"] for n in range(first.states)], u.u)
    means = [states[f"mean{n}"] for n in range(count)]

    # The doubts are of the noise's states and the last block's, then of fresh noise, and of the curve's scatter.
    doubts = [[states[f"doubt{max(a, b)} {min(a, b)}"] for b in range(count)] + [0.0, 0.0] for a in range(count)]
    doubts += [[0.0] * count + [1.0, 0.0], [0.0] * (count + 2)]
    *noise_rows, noise = ([*row[:-1], *[0.0] * last.states, row[-1], 0.0] for row in _matrix(model.colour))
    expected = [*means, 0.0, 0.0]
    spread = np.sqrt(_dot(noise, [_dot(row, noise) for row in doubts]) + 1e-14)
    nodes, weights = quadrature(_NODES)
    centre = sum(model.slide, z) + _dot(noise, expected)
    values = [curve(centre + node * spread if node else centre) for node in nodes]
    level = _dot(weights, values)
    swing = _dot([weight * node for weight, node in zip(weights, nodes, strict=True)], values)
    doubts[-1][-1] = np.maximum(_dot(weights, [(value - level) ** 2 for value in values]) - swing**2, 0.0)

    slope = swing / spread
    drive = [_dot([slope], [entry]) for entry in noise[:-1]] + [1.0]
    rows, ahead = list(noise_rows), [_dot(row, expected) for row in noise_rows]
    for *own, gain in _matrix(last):
        padded = [*[0.0] * noises, *own, 0.0, 0.0]
        rows.append([entry + _dot([gain], [driven]) for entry, driven in zip(padded, drive, strict=True)])
        ahead.append(_dot([*own, gain], [*means[noises:], level]))
    products = [[_dot(doubt, row) for doubt in doubts] for row in rows]
    links = [_dot(row, products[-1]) for row in rows]
    variance = np.maximum(links[-1], 0.0) + np.exp(2 * model.sensor) + _LEAST_SENSOR_NOISE
    error, trust = u.y - ahead[-1] - chain.offset, u.seen / variance
    # Where the curve is flat the filter can lose the noise. Left sure of itself, it would stay lost, and make the cost
    # too rough to descend.
    shock = (error * error * trust / _SHOCK**2) ** 2
    growth = 1 + _MOST_GROWTH * shock / (1 + shock)

    updates = {f"first{n}": value for n, value in enumerate(following)}
    for a in range(count):
        updates[f"mean{a}"] = ahead[a] + links[a] * trust * error
        for b in range(a + 1):
            updates[f"doubt{a} {b}"] = growth * (_dot(rows[b], products[a]) - links[a] * trust * links[b])
    size = np.sqrt(u.seen * np.log(variance / floor))
    # These two add a constant to the cost. They give Gauss-Newton steps the half of the curvature that it would miss.
    angle = np.log(variance)
    turning = {"cosine": u.seen * np.cos(angle) / 2, "sine": u.seen * np.sin(angle) / 2}
    return updates, {"surprise": error * np.sqrt(trust), "size": size} | turning


def _simulator(model: Noisy, is_chain_held: bool) -> Simulator:
    (place,), wide = model.chain.curves, Param(-WIDEST, WIDEST)
    first, last = (model.chain.filters.get(at, Filter((), (1.0,))).states for at in (place - 1, place + 1))
    doubts = [1.0] * model.colour.states + [_FIRST_DOUBT] * last
    states: dict[str, Any] = {f"first{n}": wide for n in range(first)}
    for a, doubt in enumerate(doubts):
        states |= {f"mean{a}": 0.0} | {f"doubt{a} {b}": doubt * (a == b) for b in range(a + 1)}
    held = model.chain.values if is_chain_held else []
    ranges = model.chain.ranges()[len(held) :] + [wide] * (len(model.values) - len(model.chain.values))
    cache: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def stepped(x: Any, u: Any, p: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        known = dict(zip(states, x, strict=True))
        cache[:] = cache or [_filter_step(model.with_values([*held, *p]), known, u, _LEAST_SENSOR_NOISE / 2)]
        return cache[0]

    params = {f"p{n}": own for n, own in enumerate(ranges)}
    return Discrete(
        lambda *given: stepped(*given)[0], states, params, ["u", "y", "seen"], lambda *given: stepped(*given)[1]
    )._simulator


class Likelihood:
    """On one fitter's records. Those of one fit may share `simulators`, so that each form is compiled once."""

    def __init__(self, fitter: ChainFitter, simulators: dict[Any, Simulator]) -> None:
        self.fitter, self._simulators = fitter, simulators

    def _task(self, model: Noisy, is_chain_held: bool) -> Task:
        key = (model.chain.form[1:], model.colour.form, len(model.slide), is_chain_held and tuple(model.chain.values))
        if key not in self._simulators:
            self._simulators[key] = _simulator(model, is_chain_held)
        records = []
        for record in self.fitter.shifted(model.chain.delay):
            seen, zeros = record.shares()[:, 0] > 0, np.zeros((len(record), 4))
            assert record.measured is not None
            measured = np.where(seen, record.measured[:, 0], 0)
            records.append(Experiment.of_inputs(record.inputs[0], measured, seen.astype(float), measured=zeros))
        # A task's cost is in percent, and the mean over its four outputs.
        return Task(self._simulators[key], records, np.full(4, 25.0), threads=self.fitter.kernels.threads)

    def descend(self, models: Sequence[Noisy], iterations: int, is_chain_held: bool = False) -> list[Noisy]:
        """Where each ends, best first. With `is_chain_held`, only the noises are fitted."""
        groups, ends = defaultdict[Any, list[Noisy]](list), list[Noisy]()
        for model in models:
            held = tuple(model.chain.values) if is_chain_held else ()
            groups[model.chain.form, model.colour.form, len(model.slide), held].append(model)
        for (*_, held), group in groups.items():
            task, count = self._task(group[0], is_chain_held), len(group[0].values) - len(held)
            at_rest, points = np.zeros(len(task.unknowns) - count), []
            for model in group:
                starts = model.starts if model.starts is not None and model.starts.size == at_rest.size else at_rest
                points.append(task.point_at(np.r_[model.values[len(held) :], starts]))
            found, costs, work = task.problem(Setup(("zoh",) * 3)).descend(
                np.array(points), ("forward", 1e-9), iterations, 0.01 / self.fitter.samples
            )
            self.fitter.kernels.evaluations += work
            for values, cost in zip(task.unknowns_at(found.reshape(len(group), -1)), costs.tolist(), strict=True):
                end = group[0].with_values([*held, *values[:count].tolist()])
                ends.append(end._replace(cost=cost, starts=values[count:]))
        return sorted(ends, key=lambda model: model.cost)

    @property
    def charge(self) -> float:
        """What a further value must gain: the Bayesian information criterion's, with a least gain for long records."""
        return max(math.log(self.fitter.samples) / self.fitter.samples, 5e-4)

    def prefers(self, new: Noisy, old: Noisy) -> bool:
        return old.cost - new.cost > self.charge * (len(new.values) - len(old.values))
