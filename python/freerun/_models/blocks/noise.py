"""Noise that enters before the curve: its likelihood, and the search for its level, its colour and the bare curve.

A Gauss-Hermite Kalman filter (Ito and Xiong, 2000) follows the noise and the last block's states. It linearises the
curve statistically, so it holds both where the noise is white and where each sample reveals it closely. The filter is
one more difference equation, whose squared outputs add up to sum(e^2 / S + log S) for innovations e of variance S.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.graph import Graph
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._estimation.holdout import size_penalty
from .chain import WIDE, Chain, Signals, discrete_graph
from .curves import Polynomial, Sigmoids, Spline, quadrature
from .filters import Filter
from .fitter import ChainFitter, Trial
from .fitting import Fitting
from .form import with_shape
from .starts import Roots, StartGenerator

_NODES = 7
"""Exact for the variance of a curve of up to degree 6. Each node is a copy of the curve in the graph."""
_LEAST_VARIANCE = 1e-9
"""Of an innovation, for an output of unit size. It keeps the gain finite when the sensor has no noise."""
_FIRST_VARIANCE = 25.0
"""Of each state of the last block, which is of about unit size: a prior that the first samples overrule."""
_SETUP = Setup(("zoh",) * 3)
_NO_FILTER = Filter((), (1.0,))
_ANY_CURVE = [Spline().options()[:4], Sigmoids().options()[:4], Polynomial().options()[1:4]]
"""A finer spline grows ripples, which the quadrature takes for variance that the Kalman filter can use."""
_SAMPLES_IN_RACE, _SAMPLES_IN_CHOICE = 3000, 16_000
"""About as in the plain search. The races have more, since the noise hides small differences."""
_HIGHEST_ORDER = 4
"""Of the noise's autoregression. The Kalman filter's work grows as the cube of its states."""
_NEIGHBOURS, _FINALISTS, _MOST_ROUNDS, _ITERATIONS = 12, 3, 4, 40
"""Bounds on the time, well under the plain search's, as a run of the Kalman filter costs ten or more of a chain's."""
_DITHER = 3e-3
"""White noise of this share of the output error is added to the output. With a very quiet sensor, the likelihood would
otherwise bend the curve to explain faint high frequencies, at which filters of low order are never right."""
_FIRST_COLOURS = [(0.0, 0.0), (-1.5, 0.0), (-2.0, 1.5)]
"""The bends of a white noise, a slow one, and a smooth one."""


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
        chain, colour = self.chain.with_values(values[:count]), self.colour.with_values(values[count:end])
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
    inputs = ["u", "y", "seen"]
    return discrete_graph(lambda x, u, p: _kalman_step(model.with_values([*held, *p]), x, u), states, ranges, inputs)


class Likelihood:
    """On one fitter's records, with white noise of standard deviation `dither` added to their outputs."""

    def __init__(self, fitter: ChainFitter, dither: float, random: np.random.Generator) -> None:
        records = [replace(r, measured=random.normal(np.asarray(r.measured), dither)) for r in fitter.records]
        self.fitter = replace(fitter, records=records)
        self.penalty = size_penalty(fitter.samples)
        """What a further value must save of the cost."""

    def _task(self, model: NoisyChain, form: tuple[Any, ...], held: tuple[float, ...]) -> Task:
        simulator = self.fitter.kernels.simulator((form[1:], held), lambda: _graph(model, held))
        records = []
        for record in self.fitter.shifted(model.chain.delay):
            seen = record.shares()[:, 0] > 0
            inputs = record.inputs[0], np.where(seen, np.asarray(record.measured)[:, 0], 0), seen.astype(float)
            records.append(Experiment.of_inputs(*inputs, measured=np.zeros((len(record), 4))))
        # A task's cost is in percent, and the mean over its four outputs.
        return Task(simulator, records, np.full(4, 100 / 4), threads=self.fitter.kernels.threads)

    def descend(self, models: Sequence[NoisyChain], iterations: int, held: tuple[float, ...] = ()) -> list[NoisyChain]:
        """Where each ends, best first. Their first values are `held`, so that with a chain's only the noises move."""
        forms = [(*model.chain.form, model.colour.order, len(model.shift)) for model in models]
        ends = []
        for form in dict.fromkeys(forms):
            group = [model for model, own in zip(models, forms, strict=True) if own == form]
            task = self._task(group[0], form, held)
            count = len(group[0].values) - len(held)
            at_rest = np.zeros(len(task.unknowns) - count)
            starts = (m.starts if m.starts is not None and m.starts.size == at_rest.size else at_rest for m in group)
            points = [task.point_at(np.r_[m.values[len(held) :], x]) for m, x in zip(group, starts, strict=True)]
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


class NoiseSearch:
    """Maximum likelihood, from an output-error fit whose curve is blurred."""

    def __init__(self, fitting: Fitting, plain: Trial) -> None:
        self._fitting = fitting
        # Output error tells the splits apart poorly under such noise, so its runners-up get a turn too.
        self._chains = [trial.chain for trial in [plain, *fitting.rivals]]
        self._error = math.sqrt(max(plain.cost, 1e-8) / 100)
        """The output error's size, over the output's. The floor keeps its logarithm finite."""
        ((self._place, self._stated),) = fitting.form.shapes.items()
        self._dithered = partial(Likelihood, dither=_DITHER * self._error, random=fitting.random)
        self._short = self._dithered(fitting.fitter.excerpt(_SAMPLES_IN_RACE))
        self._long = self._dithered(fitting.fitter.excerpt(_SAMPLES_IN_CHOICE))
        self._latest: NoisyChain | None = None

    def run(self) -> None:
        self._latest = best = self._race([self._with_noise(chain) for chain in self._chains])
        best = self._with_best_filters(self._with_best_colour(best))
        # A truer curve shows finer differences between filters.
        best = self._with_best_colour(self._with_best_filters(self._with_best_curve(best)))
        self._latest = self._dithered(self._fitting.final_fitter(best.chain)).descend([best], _ITERATIONS)[0]

    def best(self) -> NoisyChain | None:
        """So far, with the dither taken out of the output's noise."""
        if not (best := self._latest):
            return None
        self._fitting.notes.append(f"The likelihood was fitted with dither of {_DITHER:.1%} of the output error added.")
        variance = math.exp(2 * best.log_output_std) - (_DITHER * self._error) ** 2
        log_std = math.log(variance) / 2 if variance > 0 else -math.inf
        return best._replace(chain=best.shifted_chain, shift=(), log_output_std=log_std)

    def _race(self, starts: Sequence[NoisyChain]) -> NoisyChain:
        """Successive halving, as in `Multistart`."""
        self._fitting.control.progress.show("Following the noise")
        if len(starts) > _FINALISTS:
            starts = self._short.descend(starts, 8)
            starts = self._short.descend(starts[: 2 * _FINALISTS], 20)
            starts = [start._replace(starts=None) for start in starts[:_FINALISTS]]
        return self._long.descend(self._long.descend(starts, 12)[:1], _ITERATIONS)[0]

    def _with_noise(self, chain: Chain) -> NoisyChain:
        """The noises come first, or the filters would bend to make up for a wrong colour and lose their split."""
        # At first nearly all of the output error is put down to the process noise.
        std = self._error * float(self._long.fitter.signals(Trial(chain))[self._place].std())
        starts = [NoisyChain(chain, Filter(bends, (std,)), math.log(self._error / 30)) for bends in _FIRST_COLOURS]
        return self._short.descend(starts, 20, held=tuple(chain.values))[0]

    def _with_best_colour(self, best: NoisyChain) -> NoisyChain:
        """Raises the noise's order while that pays or, if it does not at all, lowers it."""
        first = best
        for change in (1, -1):
            while 0 <= len(best.colour.bends) + change <= _HIGHEST_ORDER:
                bends = (*best.colour.bends, 0.0) if change > 0 else best.colour.bends[:-1]
                rival = self._race([best._replace(colour=replace(best.colour, bends=bends))])
                if not self._long.prefers(rival, best):
                    break
                self._latest = best = rival
            if best is not first:
                break
        return best

    def _with_best_filters(self, best: NoisyChain) -> NoisyChain:
        """Output error can spend poles on a line of the noise, or put a zero on the wrong side of the curve."""
        for _ in range(_MOST_ROUNDS):
            generator = StartGenerator(best.chain.blocks, self._short.fitter, self._fitting.random)
            chains = list(generator.with_new_poles(best.chain, _NEIGHBOURS))
            roots = Roots.of(best.chain)
            for delay in sorted({roots.delay - 1, roots.delay, roots.delay + 1} & set(self._fitting.delays)):
                splits = generator.splits(roots.delayed(delay), _NEIGHBOURS // (1 if delay == roots.delay else 4))
                chains += [generator.with_filters_of(best.chain, split.chain) for split in splits]
            rival = self._race([best._replace(chain=chain, starts=None) for chain in chains] or [best])
            if (gain := best.cost - rival.cost) > 0:
                self._latest = best = rival
            # A gain that a few more values could give by chance is from the same minimum.
            if not gain > 3 * self._long.penalty:
                break
        return best

    def _with_best_curve(self, best: NoisyChain) -> NoisyChain:
        """The bare curve is sharper than the blurred one, and may need to be larger, or to have its terms elsewhere."""
        shapes = [shape for sizes in _ANY_CURVE for shape in sizes]
        if self._stated:
            shapes = list(_ANY_CURVE[0] if self._stated == Spline() else self._stated.options())
        for shape in shapes:
            trial = Trial(best.shifted_chain)
            z = self._fitting.fitter.signals(trial)[self._place]
            z = z + best.colour.taps[0] * self._fitting.random.normal(size=len(z))
            trials = with_shape(trial, self._place, shape, z, self._fitting.scales, self._fitting.random)
            shift = (0.0,) if isinstance(shape, Spline) and not isinstance(shape.knots, tuple) else ()
            rival = self._race([best._replace(chain=each.chain, shift=shift) for each in trials])
            # A stated spline is always placed anew, for the wider input that the noise gives it.
            if (isinstance(self._stated, Spline) and shape is shapes[0]) or self._long.prefers(rival, best):
                self._latest = best = rival
        return best
