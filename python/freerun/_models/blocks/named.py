"""Fits by the population optimiser that the user names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name
from ..._base.param import Param, as_value
from ..._engine.simulator import Simulator
from ..._engine.task import Task
from ..._search import Control, Objective, Portable, Result, each_run, evolve
from ...optimizers import Optimizer
from ..whitebox.portable import portable_objective
from .chain import Chain, in_users_units, scaled
from .curves import Curve, Spline, Static
from .filters import Filter
from .fitter import HELD, SHORT, Trial
from .fitting import Fitting
from .sizes import with_shape
from .starts import StartGenerator

_KINDS = ("denominator", "numerator", "curve")
_STABLE_DRAWS = 400_000
"""Coefficients drawn for rejection sampling, which takes some tens of milliseconds."""


class _DirectForm(Filter):
    """Transposed direct form II. Its bends and taps are the a and b of eq. 24."""

    def step(self, states: Sequence[Any], value: Any) -> tuple[list[Any], Any]:
        head, *following = *states, 0.0
        output = self.taps[0] * value + head
        for coefficients, signal in ((self.taps[1:], value), (self.bends, output)):
            for place, coefficient in enumerate(coefficients):
                following[place] = following[place] + coefficient * signal
        return following, output


def search(method: Optimizer, fitting: Fitting, ranges: Any) -> tuple[list[Trial], Result]:
    """Each run's end, best first. With `ranges` it searches the ARX coefficients, and otherwise the lattices."""
    checked = None if ranges is None else _checked_ranges(ranges)
    # The numerators can make up for a delay that is a little short, and nothing can for one too long.
    delay = max(fitting.linear.delay - 2, 0) if fitting.form.delay is None else fitting.form.delay
    generator = StartGenerator(fitting.layout(fitting.form.orders or []), fitting.fitter.excerpt(SHORT), fitting.random)
    (split,) = generator.splits(fitting.linear.delayed(delay), 1)
    if checked:
        return _in_coefficients(method, fitting, checked, split.chain, generator)
    return _in_lattices(method, fitting, split)


def _in_lattices(method: Optimizer, fitting: Fitting, trial: Trial) -> tuple[list[Trial], Result]:
    fitter = fitting.final_fitter(trial.chain)
    for place, shape in fitting.form.shapes.items():
        assert shape
        trial = with_shape(trial, place, shape, fitter.signals(trial)[place], fitting.scales, fitting.random)[0]
    chain = trial.chain
    generator = StartGenerator(chain.blocks, fitter.excerpt(SHORT), fitting.random)
    task = fitter.task(chain)
    lower, upper = (task.point_at(sign * _half_widths(chain, len(fitter.records))) for sign in (-1, 1))

    def first(size: int) -> Array:
        chains = (chain.with_values(trial.chain.values) for trial in generator.at_random(size, chain.delay))
        return np.clip([fitter.point(Trial(own)) for own in chains], lower, upper)

    result = _runs(method, portable_objective(task, fitter.setup, lower, upper, lower), first, fitting.control)
    ends = sorted((fitter.trial(chain, run.x, run.cost) for run in result.runs), key=lambda trial: trial.cost)
    return ends, result.mapped(lambda points: task.unknowns_at(points)[:, : len(chain.values)])


def _half_widths(chain: Chain, records: int) -> Array:
    """Of the box that is worth a population's search, for signals of unit size. Every point in it is stable."""
    widths = []
    for block in chain.blocks:
        if isinstance(block, Filter):
            # A bend of 4 is a time constant of 1,500 samples.
            widths += [4.0] * len(block.bends) + [max(1.0, 2 * np.abs(block.taps).max())] * len(block.taps)
        else:
            widths += [np.inf if block.is_users else 3.0] * len(block.values)
    if chain.has_offset:
        widths.append(1.0)
    # The states stay all but at rest, and are left to the polish.
    return np.array(widths + [1e-3] * (len(chain.states) * records))


def _checked_ranges(ranges: Mapping[str, Any]) -> dict[str, Param]:
    if not isinstance(ranges, Mapping) or set(_KINDS) - ranges.keys():
        raise FreerunError(f"ranges must be a dict with a (low, high) pair for each of {list(_KINDS)}, not {ranges!r}.")
    for name in ranges.keys() - set(_KINDS):
        raise unknown_name("range", name, _KINDS)
    values = {name: as_value(ranges[name], f"The range for the {name}") for name in _KINDS}
    if not all(isinstance(value, Param) for value in values.values()):
        raise FreerunError(f"Each of ranges must be a (low, high) pair, unlike {ranges!r}.")
    return values  # type: ignore[return-value]


def _in_coefficients(
    method: Optimizer, fitting: Fitting, ranges: dict[str, Param], chain: Chain, generator: StartGenerator
) -> tuple[list[Trial], Result]:
    """The route of Worden et al.: over ARX coefficients (eq. 24) in the user's units, with each record from rest.

    As in their later work, the first population has only stable filters.
    """
    kinds = list[Param]()
    for place, block in enumerate(chain.blocks):
        if isinstance(block, Filter):
            chain = chain.replacing(place, _DirectForm(block.bends, block.taps))
            kinds += [ranges["denominator"]] * len(block.bends) + [ranges["numerator"]] * len(block.taps)
            continue
        shape = fitting.form.shapes[place]
        if shape is None or (isinstance(shape, Spline) and not isinstance(shape.knots, tuple)):
            raise FreerunError("With ranges=, a spline has no knots to go by. Use fr.Sigmoids or fr.Polynomial.")
        chain = chain.replacing(place, Static(shape, (0.0,) * len(shape.names)))
        kinds += shape.ranges.values() if isinstance(shape, Curve) else [ranges["curve"]] * len(shape.names)
    simulator = Simulator(chain.graph(0.0, [replace(kind, scale="linear") for kind in kinds]))
    records = [replace(record, periodic=False) for record in fitting.training.experiments]
    records = [replace(r, inputs=(np.pad(r.inputs[0], (chain.delay, 0))[: len(r)],)) for r in records]
    task = Task(simulator, records, fitting.training.variances, threads=fitting.kernels.threads)
    lows, highs = np.array([(kind.low, kind.high) for kind in kinds]).T

    def first(size: int) -> Array:
        filters = []
        for block in chain.filters.values():
            denominators = _stable(len(block.bends), size, ranges["denominator"], fitting.random)
            filters.append([Filter.of(fitting.random.normal(size=len(block.taps)), own) for own in denominators])
        chains = (generator.scaled(list(own), chain.delay).chain for own in zip(*filters, strict=True))
        return np.clip((np.array([_coefficients(own, chain, fitting) for own in chains]) - lows) / (highs - lows), 0, 1)

    objective = portable_objective(task, HELD, np.zeros(len(kinds)), np.ones(len(kinds)), lows)
    result = _runs(method, objective, first, fitting.control).mapped(task.unknowns_at)
    trials = []
    for run in sorted(result.runs, key=lambda run: run.cost):
        end = chain.with_values(run.x.tolist())
        for place, direct in end.filters.items():
            end = end.replacing(place, Filter.of(direct.taps, np.r_[1, -np.array(direct.bends)]))
        trials.append(Trial(scaled(end, fitting.scales, fitting.training)))
    # These start at rest in the user's units, whose states are an affine function of the scaled ones.
    best = trials[0].chain
    _, (zero, one) = in_users_units(best, fitting.scales, fitting.training, np.ones((2, len(best.states))) * [[0], [1]])
    trials[0] = Trial(best, starts=np.tile(zero / (zero - one), (len(fitting.final_fitter(best).records), 1)))
    return trials, result


def _runs(method: Optimizer, objective: Portable[Objective], first: Callable[[int], Array], control: Control) -> Result:
    """`first` makes each run's first population. A random one would waste most of it on signals of the wrong size."""
    size = method.population or method._usual_population(len(objective.here.lower))
    starts = ((int(control.random(1 + run).integers(2**63)), first(size)) for run in range(control.options.runs))
    return Result.of_runs([*each_run(partial(_run, method), objective, starts, control)])


def _run(method: Optimizer, objective: Objective, control: Control, start: tuple[int, Array]) -> Result:
    seed, population = start
    return evolve(objective._replace(guesses=population), method, control, seed, 1, control.budget)[0]


def _coefficients(scaled: Chain, like: Chain, fitting: Fitting) -> list[float]:
    """A chain between scaled signals as eq. 24 has it, with random curves of the other's kinds."""
    values = list[float]()
    for place, (block, own) in enumerate(zip(scaled.blocks, like.blocks, strict=True)):
        gain = 1 / fitting.scales.u_width if place == 0 else 1
        if place == len(like.blocks) - 1:
            gain *= fitting.scales.y_width
        if isinstance(block, Filter):
            values += [*-block.denominator[1:], *gain * block.numerator]
        elif isinstance(own, Static) and isinstance(own.shape, Curve):
            values += [fitting.random.uniform(each.low, each.high) for each in own.shape.ranges.values()]
        else:
            values += fitting.random.normal(0, 0.5, len(own.values)).tolist()  # So that its output is of order one.
    return values


def _stable(order: int, count: int, allowed: Param, random: np.random.Generator) -> Array:
    """Stable denominators whose coefficients, as eq. 24 has them, are within a range."""
    rows = np.ones((_STABLE_DRAWS // (order + 1), 1))
    for reflections in random.uniform(-1, 1, (order, len(rows), 1)):
        rows = np.pad(rows, ((0, 0), (0, 1)))
        rows = rows + reflections * rows[:, ::-1]
    inside = rows[((-rows[:, 1:] > allowed.low) & (-rows[:, 1:] < allowed.high)).all(axis=1)]
    if not len(inside):
        raise FreerunError(f"No stable filter was found with its denominator in ({allowed.low:g}, {allowed.high:g}).")
    return inside[np.arange(count) % len(inside)]
