"""Noise that enters before the curve: its level and colour, and the bare curve, by the likelihood.

A Gaussian filter follows the noise and the last block's states. It takes the curve's mean, slope and scatter over the
doubt in its input by quadrature, so it holds both where the noise is white and where each sample reveals it closely.
The filter is one more difference equation, whose squared outputs add up to twice the negative log-likelihood.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array
from .._param import Param
from .._training.experiment import Experiment
from .._whitebox import Discrete
from .._whitebox.engine import Setup
from .._whitebox.task import Task
from .bench import Bench, Trial
from .chain import WIDEST, Chain
from .curves import Polynomial, Shape, Sigmoids, Spline, quadrature
from .filters import Filter
from .fitting import Fitting
from .sizes import recurved

_NODES = 7
# A finer spline grows ripples, which the quadrature takes for scatter that the filter can use.
_ANY_CURVE: list[Sequence[Shape]] = [Spline().options()[:4], Sigmoids().options()[:4], Polynomial().options()[1:4]]
_SAMPLES_IN_CHOICE = 16_000
_ITERATIONS = 40
_HIGHEST_ORDER = 4
# Of the scaled output's variance. It keeps the filter alive when the sensor has no noise of its own.
_LEAST_SENSOR_NOISE = 1e-9
# The filter starts this unsure of each state of the last block.
_FIRST_DOUBT = 25.0


class Noisy(NamedTuple):
    chain: Chain
    colour: Filter
    """From white noise of unit variance to the noise. It has one tap, which is the noise's standard deviation."""
    sensor: float
    """The logarithm of the standard deviation of the white noise on the output."""
    cost: float = math.inf
    """Twice the negative log-likelihood of a sample, but for a constant."""
    starts: Array | None = None

    @property
    def values(self) -> list[float]:
        return [*self.chain.values, *self.colour.values, self.sensor]

    def with_values(self, values: Sequence[Any]) -> "Noisy":
        count = len(self.chain.values)
        return Noisy(self.chain.with_values(values[:count]), self.colour.with_values(values[count:-1]), values[-1])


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
    centre = z + _dot(noise, expected)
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

    updates = {f"first{n}": value for n, value in enumerate(following)}
    for a in range(count):
        updates[f"mean{a}"] = ahead[a] + links[a] * trust * error
        updates |= {f"doubt{a} {b}": _dot(rows[b], products[a]) - links[a] * trust * links[b] for b in range(a + 1)}
    size = np.sqrt(u.seen * np.log(variance / floor))
    # These two add a constant to the cost. They give Gauss-Newton steps the half of the curvature that it would miss.
    angle = np.log(variance)
    turning = {"cosine": u.seen * np.cos(angle) / 2, "sine": u.seen * np.sin(angle) / 2}
    return updates, {"surprise": error * np.sqrt(trust), "size": size} | turning


class Likelihood:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._tasks = bench, dict[Any, Task]()

    def _task(self, model: Noisy) -> Task:
        if (key := (model.chain.form, model.colour.form)) not in self._tasks:
            self._tasks = {key: self._made(model)}
        return self._tasks[key]

    def _made(self, model: Noisy) -> Task:
        (place,), wide = model.chain.curves, Param(-WIDEST, WIDEST)
        first, last = (model.chain.filters.get(at, Filter((), (1.0,))).states for at in (place - 1, place + 1))
        doubts = [1.0] * model.colour.states + [_FIRST_DOUBT] * last
        states: dict[str, Any] = {f"first{n}": wide for n in range(first)}
        for a, doubt in enumerate(doubts):
            states |= {f"mean{a}": 0.0} | {f"doubt{a} {b}": doubt * (a == b) for b in range(a + 1)}
        ranges = model.chain.ranges() + [wide] * (len(model.colour.values) + 1)
        cache: list[tuple[dict[str, Any], dict[str, Any]]] = []

        def stepped(x: Any, u: Any, p: Any) -> tuple[dict[str, Any], dict[str, Any]]:
            known = dict(zip(states, x, strict=True))
            cache[:] = cache or [_filter_step(model.with_values(list(p)), known, u, _LEAST_SENSOR_NOISE / 2)]
            return cache[0]

        params = {f"p{n}": own for n, own in enumerate(ranges)}
        equations = Discrete(
            lambda *given: stepped(*given)[0], states, params, ["u", "y", "seen"], lambda *given: stepped(*given)[1]
        )
        records = []
        for record in self.bench.shifted(model.chain.delay):
            seen, zeros = record.shares()[:, 0] > 0, np.zeros((len(record), 4))
            assert record.measured is not None
            records.append(
                Experiment.of_inputs(
                    record.inputs[0], np.where(seen, record.measured[:, 0], 0), seen.astype(float), measured=zeros
                )
            )
        # A task's cost is in percent, and the mean over its four outputs.
        return Task(equations._engine, records, np.full(4, 25.0), threads=self.bench.workshop.threads)

    def descend(self, model: Noisy, iterations: int) -> Noisy:
        task, count = self._task(model), len(model.values)
        is_known = model.starts is not None and model.starts.size == len(task.unknowns) - count
        starts = model.starts if is_known and model.starts is not None else np.zeros(len(task.unknowns) - count)
        start = task.point_at(np.r_[model.values, starts])[None]
        point, (cost,), work = task.problem(Setup(("zoh",) * 3)).descend(
            start, ("forward", 1e-9), iterations, 0.01 / self.bench.samples
        )
        self.bench.workshop.evaluations += work
        values = task.unknowns_at(point[None])[0]
        return model.with_values(values[:count].tolist())._replace(cost=float(cost), starts=values[count:])

    def prefers(self, new: Noisy, old: Noisy) -> bool:
        """By the Bayesian information criterion, with a least gain for long records."""
        charge = max(math.log(self.bench.samples) / self.bench.samples, 5e-4)
        return old.cost - new.cost > charge * (len(new.values) - len(old.values))


def by_likelihood(fitting: Fitting, trial: Trial) -> Noisy:
    """From an output-error fit, whose curve is blurred."""
    whole = fitting.bench
    likelihood, ((place, stated),) = Likelihood(whole.excerpt(_SAMPLES_IN_CHOICE)), fitting.form.shapes.items()
    share = math.sqrt(max(trial.cost, 1e-8) / 100)

    def descend(model: Noisy) -> Noisy:
        fitting.control.progress.show("Following the noise")
        return likelihood.descend(model, _ITERATIONS)

    def longer(model: Noisy, most: int = _HIGHEST_ORDER) -> Noisy:
        while len(model.colour.bends) < most:
            rival = descend(model._replace(colour=replace(model.colour, bends=(*model.colour.bends, 0.0))))
            if not likelihood.prefers(rival, model):
                break
            model = rival
        return model

    def with_curve(model: Noisy, shape: Shape) -> Noisy:
        z = whole.signals(Trial(model.chain))[place]
        seen = z + model.colour.taps[0] * fitting.random.normal(size=len(z))
        return descend(
            model._replace(
                chain=recurved(Trial(model.chain), place, shape, seen, fitting.scales, fitting.random)[0].chain
            )
        )

    def first(chain: Chain, bends: tuple[float, ...]) -> Noisy:
        """With the output's error put down to the noise, and a little of it to the sensor."""
        size = share * float(whole.signals(Trial(chain))[place].std())
        return descend(Noisy(chain, Filter(bends, (size,)), math.log(share / 10)))

    # Output error tells the splits apart poorly under such noise, so its runners-up get a turn too.
    chains = [each.chain for each in fitting.whitened or [trial]]
    slow = min((longer(first(chain, (-1.5,)), 2) for chain in chains), key=lambda model: model.cost)
    white = first(slow.chain, ())
    best = longer(slow) if likelihood.prefers(slow, white) else white
    # The bare curve is sharper than the blurred one, and may need to be larger.
    for ladder in _ANY_CURVE if stated is None else [_ANY_CURVE[0] if stated == Spline() else stated.options()]:
        for shape in ladder if len(ladder) > 1 or best.chain.curves[place].shape != stated else ():
            rival = with_curve(best, shape)
            is_stated = stated is not None and shape is ladder[0]
            best = rival if is_stated or likelihood.prefers(rival, best) else best
    whole = fitting.final_bench(best.chain)
    return Likelihood(whole).descend(longer(best) if best.colour.bends else best, _ITERATIONS)
