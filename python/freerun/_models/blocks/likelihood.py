"""The likelihood of a chain with noise before its curve, and Levenberg-Marquardt descents of it.

A Gauss-Hermite Kalman filter (Ito and Xiong, 2000) follows the noise and the last block's states. It linearises the
curve statistically, so it holds both where the noise is white and where each sample reveals it closely. The filter is
one more difference equation, whose squared outputs add up to sum(e^2 / S + log S) for innovations e of variance S.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.graph import Graph
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._estimation.holdout import size_penalty
from .chain import WIDE, Chain, Signals, discrete_graph
from .curves import quadrature
from .filters import Filter
from .fitter import ChainFitter

_NODES = 7
"""Exact for the variance of a curve of up to degree 6. Each node is a copy of the curve in the graph."""
_LEAST_VARIANCE = 1e-9
"""Of an innovation, for an output of unit size. It keeps the gain finite when the sensor has no noise."""
_FIRST_VARIANCE = 25.0
"""Of each state of the last block, which is of about unit size: a prior that the first samples overrule."""
_SETUP = Setup(("zoh",) * 3)
_NO_FILTER = Filter((), (1.0,))


class NoisyChain(NamedTuple):
    chain: Chain
    colour: Filter
    """From white noise of unit variance to the noise. It has one tap, which is the noise's standard deviation."""
    log_output_std: float
    """Of the white noise on the output."""
    shift: tuple[float, ...] = ()
    """If it has a value, that is added to the curve's input. A spline's knots can then move to the curve's bends.
    Otherwise the fit would move the bends to the knots, at little cost in likelihood and much in the output's level."""
    cost: float = math.inf
    """Twice the negative log-likelihood of a sample, but for a constant."""
    starts: Array | None = None

    @property
    def values(self) -> list[float]:
        return [*self.chain.values, *self.colour.values, self.log_output_std, *self.shift]

    def with_values(self, values: Sequence[Any]) -> "NoisyChain":
        count = len(self.chain.values)
        end = count + len(self.colour.values)
        chain = self.chain.with_values(values[:count])
        colour = self.colour.with_values(values[count:end])
        return NoisyChain(chain, colour, values[end], tuple(values[end + 1 :]))

    @property
    def shifted_chain(self) -> Chain:
        """With the shift taken into the curve."""
        ((place, curve),) = self.chain.curves.items()
        return self.chain.replacing(place, curve.seeing(-sum(self.shift), 1.0))


def _dot(row: Sequence[Any], other: Sequence[Any]) -> Any:
    """Leaves out plain zeros, which the compiler would not."""
    pairs = zip(row, other, strict=True)
    return sum((a * b for a, b in pairs if not any(isinstance(v, float) and v == 0 for v in (a, b))), 0.0)


def _matrix(block: Filter) -> list[list[Any]]:
    """[[A, B], [C, D]]: from the states and the input to the next states and the output."""
    columns = [block.step(unit[:-1], unit[-1]) for unit in np.eye(block.states + 1).tolist()]
    return [list(row) for row in zip(*([*states, output] for states, output in columns), strict=True)]


def _kalman_step(model: NoisyChain, x: Any, u: Any) -> tuple[Signals, Signals, Signals]:
    """The inputs are `u`, the measured `y`, and `seen`, which is 0 where that is missing."""
    ((place, curve),) = model.chain.curves.items()
    first, last = (model.chain.filters.get(at, _NO_FILTER) for at in (place - 1, place + 1))
    count = model.colour.states + last.states
    following, z = first.step([x[f"first{n}"] for n in range(first.states)], u.u)

    # The state has the noise's states and the last block's. It is augmented with new white noise, and with the error
    # of the curve's linearisation.
    mean = [x[f"mean{n}"] for n in range(count)] + [0.0, 0.0]
    covariance = [[x[f"cov{max(a, b)} {min(a, b)}"] for b in range(count)] + [0.0, 0.0] for a in range(count)]
    covariance += [[0.0] * count + [1.0, 0.0], [0.0] * (count + 2)]
    *rows, noise = ([*row[:-1], *[0.0] * last.states, row[-1], 0.0] for row in _matrix(model.colour))
    std = np.sqrt(_dot(noise, [_dot(row, noise) for row in covariance]) + 1e-14)  # The root has no derivative at 0.
    nodes, weights = quadrature(_NODES)
    centre = sum(model.shift, z) + _dot(noise, mean)
    values = [curve(centre + node * std if node else centre) for node in nodes]
    level = _dot(weights, values)
    linear_std = _dot([weight * node for weight, node in zip(weights, nodes, strict=True)], values)
    covariance[-1][-1] = np.maximum(_dot(weights, [(value - level) ** 2 for value in values]) - linear_std**2, 0.0)

    # `rows` takes the augmented state to the next state and, in its last row, to the output.
    slope = linear_std / std
    drive = [_dot([slope], [entry]) for entry in noise[:-1]] + [1.0]
    predicted = [_dot(row, mean) for row in rows]
    for *own, gain in _matrix(last):
        padded = [*[0.0] * model.colour.states, *own, 0.0, 0.0]
        rows.append([entry + _dot([gain], [driven]) for entry, driven in zip(padded, drive, strict=True)])
        predicted.append(_dot([*own, gain], [*mean[model.colour.states : count], level]))
    products = [[_dot(line, row) for line in covariance] for row in rows]
    cross = [_dot(row, products[-1]) for row in rows]
    variance = np.maximum(cross[-1], 0.0) + np.exp(2 * model.log_output_std) + _LEAST_VARIANCE
    innovation = u.y - predicted[-1] - model.chain.offset
    precision = u.seen / variance

    updates = {f"first{n}": value for n, value in enumerate(following)}
    for a in range(count):
        updates[f"mean{a}"] = predicted[a] + cross[a] * precision * innovation
        for b in range(a + 1):
            updates[f"cov{a} {b}"] = _dot(rows[b], products[a]) - cross[a] * precision * cross[b]
    # The cosine and sine add only a constant to the cost, but put the Fisher information of S into J'J.
    angle = np.log(variance)
    outputs = {"innovation": innovation * np.sqrt(precision)}
    outputs["log_variance"] = np.sqrt(u.seen * np.log(2 * variance / _LEAST_VARIANCE))
    return updates, outputs | {"cosine": u.seen * np.cos(angle) / 2, "sine": u.seen * np.sin(angle) / 2}, {}


def _graph(model: NoisyChain, held: Sequence[float]) -> Graph:
    """Its parameters are the model's values after those that are `held`."""
    (place,) = model.chain.curves
    first, last = (model.chain.filters.get(at, _NO_FILTER).states for at in (place - 1, place + 1))
    states: dict[str, Any] = {f"first{n}": WIDE for n in range(first)}
    for a, variance in enumerate([1.0] * model.colour.states + [_FIRST_VARIANCE] * last):
        states |= {f"mean{a}": 0.0} | {f"cov{a} {b}": variance if a == b else 0.0 for b in range(a + 1)}
    ranges = model.chain.ranges()[len(held) :] + [WIDE] * (len(model.values) - len(model.chain.values))
    return discrete_graph(
        lambda x, u, p: _kalman_step(model.with_values([*held, *p]), x, u), states, ranges, ["u", "y", "seen"]
    )


class Likelihood:
    """On one fitter's records."""

    def __init__(self, fitter: ChainFitter) -> None:
        self.fitter = fitter
        self.penalty = size_penalty(fitter.samples)
        """What a further value must save of the cost."""

    def _task(self, model: NoisyChain, held: tuple[float, ...]) -> Task:
        key = (model.chain.form[1:], model.colour.form, len(model.shift), held)
        simulator = self.fitter.kernels.simulator(key, lambda: _graph(model, held))
        records = []
        for record in self.fitter.shifted(model.chain.delay):
            assert record.measured is not None
            seen = record.shares()[:, 0] > 0
            inputs = record.inputs[0], np.where(seen, record.measured[:, 0], 0), seen.astype(float)
            records.append(Experiment.of_inputs(*inputs, measured=np.zeros((len(record), 4))))
        # A task's cost is in percent, and the mean over its four outputs.
        return Task(simulator, records, np.full(4, 100 / 4), threads=self.fitter.kernels.threads)

    def descend(self, models: Sequence[NoisyChain], iterations: int, is_chain_held: bool = False) -> list[NoisyChain]:
        """Where each ends, best first. With `is_chain_held`, only the noises are fitted."""
        groups = defaultdict[Any, list[NoisyChain]](list)
        for model in models:
            held = tuple(model.chain.values) if is_chain_held else ()
            groups[model.chain.form, model.colour.form, len(model.shift), held].append(model)
        ends = []
        for (*_, held), group in groups.items():
            task = self._task(group[0], held)
            count = len(group[0].values) - len(held)
            at_rest = np.zeros(len(task.unknowns) - count)
            points = []
            for model in group:
                starts = model.starts if model.starts is not None and model.starts.size == at_rest.size else at_rest
                points.append(task.point_at(np.r_[model.values[len(held) :], starts]))
            # The cost is about 20, so this stops at a gain of about 0.1 in the log-likelihood. The difference is wider
            # than an output error's, as the filter rounds more.
            tolerance = 0.01 / self.fitter.samples
            found, costs = self.fitter.kernels.descend(task, _SETUP, points, ("forward", 1e-9), iterations, tolerance)
            for values, cost in zip(task.unknowns_at(found), costs, strict=True):
                end = group[0].with_values([*held, *values[:count].tolist()])
                ends.append(end._replace(cost=cost, starts=values[count:]))
        return sorted(ends, key=lambda model: model.cost)

    def prefers(self, new: NoisyChain, old: NoisyChain) -> bool:
        return old.cost - new.cost > self.penalty * (len(new.values) - len(old.values))
