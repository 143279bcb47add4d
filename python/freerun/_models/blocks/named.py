"""Fits by the population optimiser that the user names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name
from ..._base.param import Param, as_value
from ..._engine.task import Task
from ..._search import Control, Objective, Portable, Result, each_run, evolve
from ...optimizers import Optimizer
from ..whitebox import Discrete
from ..whitebox.portable import portable_objective
from .chain import Block, Chain
from .curves import Curve, Spline, Static
from .filters import Filter
from .fitter import HELD, Trial
from .fitting import Fitting
from .sizes import recurved
from .starts import StartGenerator

_KINDS = ("denominator", "numerator", "curve")
_STABLE_DRAWS = 400_000


def _sample(fitting: Fitting) -> Trial:
    """A chain of the stated orders."""
    form, linear = fitting.form, fitting.linear
    if form.has_choices:
        raise FreerunError("A named method needs the orders, and each curve with its size, such as fr.Polynomial(3).")
    # The numerators can make up for a delay that is a little short, and nothing can for one too long.
    delay = max(linear.delay - 2, 0) if form.delay is None else form.delay
    generator = StartGenerator(fitting.layout(form.orders or []), fitting.fitter.excerpt(2000), fitting.random)
    return generator.splits(linear.delayed(delay), 1)[0]


def in_lattices(method: Optimizer, fitting: Fitting) -> tuple[list[Trial], Result]:
    """Each run's end, best first."""
    trial, control = _sample(fitting), fitting.control
    fitter = fitting.final_fitter(trial.chain)
    for place, shape in fitting.form.shapes.items():
        assert shape
        trial = recurved(trial, place, shape, fitter.signals(trial)[place], fitting.scales, fitting.random)[0]
    chain = trial.chain
    generator = StartGenerator(
        [block.order if isinstance(block, Filter) else block for block in chain.blocks],
        fitter.excerpt(2000),
        fitting.random,
    )
    lower, upper = fitter.box(chain)

    def first(size: int) -> Array:
        trials = (chain.with_values(trial.chain.values) for trial in generator.at_random(size, chain.delay))
        return np.clip([fitter.point(Trial(own)) for own in trials], lower, upper)

    result = _runs(method, portable_objective(fitter.task(chain), fitter.setup, lower, upper, lower), first, control)
    ends = sorted((fitter.trial(chain, run.x, run.cost) for run in result.runs), key=lambda trial: trial.cost)
    return ends, result.mapped(lambda points: fitter.task(chain).unknowns_at(points)[:, : len(chain.values)])


def _checked_ranges(ranges: Mapping[str, Any]) -> dict[str, Param]:
    if not isinstance(ranges, Mapping) or set(_KINDS) - ranges.keys():
        raise FreerunError(f"ranges must be a dict with a (low, high) pair for each of {list(_KINDS)}, not {ranges!r}.")
    for name in ranges.keys() - set(_KINDS):
        raise unknown_name("range", name, _KINDS)
    values = {name: as_value(ranges[name], f"The range for the {name}") for name in _KINDS}
    if not all(isinstance(value, Param) for value in values.values()):
        raise FreerunError(f"Each of ranges must be a (low, high) pair, unlike {ranges!r}.")
    return values  # type: ignore[return-value]


def in_coefficients(method: Optimizer, fitting: Fitting, given: Any) -> tuple[list[Chain], Result]:
    """The route of Worden et al.: over ARX coefficients (eq. 24) in the user's units, with each record from rest.

    As in their later work, the first population has only stable filters.
    """
    ranges, chain, control, kinds = _checked_ranges(given), _sample(fitting).chain, fitting.control, list[Param]()
    for place, shape in fitting.form.shapes.items():
        if shape is None or (isinstance(shape, Spline) and not isinstance(shape.knots, tuple)):
            raise FreerunError("With ranges=, a spline has no knots to go by. Use fr.Sigmoids or fr.Polynomial.")
        chain = chain.replacing(place, Static(shape, (0.0,) * len(shape.names)))
    for block in chain.blocks:
        if isinstance(block, Filter):
            kinds += [ranges["denominator"]] * len(block.bends) + [ranges["numerator"]] * len(block.taps)
        else:
            kinds += (
                block.shape.ranges.values() if isinstance(block.shape, Curve) else [ranges["curve"]] * len(block.values)
            )

    def step(x: Any, u: Any, p: Any) -> tuple[list[Any], Any]:
        value, following = u.u, list[Any]()
        for block, states in chain.with_values([*p, 0.0]).by_block(list(x)):
            moved, value = (
                _direct_form(block, states, value) if isinstance(block, Filter) else block.step(states, value)
            )
            following += moved
        return following, value

    model = Discrete(
        lambda x, u, p: dict(zip(chain.states, step(x, u, p)[0], strict=True)),
        dict.fromkeys(chain.states, 0.0),
        {f"p{place}": replace(kind, scale="linear") for place, kind in enumerate(kinds)},
        ["u"],
        lambda x, u, p: {"y": step(x, u, p)[1]},
    )
    records = [
        replace(record, inputs=(np.pad(record.inputs[0], (chain.delay, 0))[: len(record)],), periodic=False)
        for record in fitting.training.experiments
    ]
    task = Task(model._simulator, records, fitting.training.variances, threads=fitting.kernels.threads)
    generator, lows, highs = (
        StartGenerator(fitting.layout(fitting.form.orders or []), fitting.fitter.excerpt(2000), fitting.random),
        *np.array([(kind.low, kind.high) for kind in kinds]).T,
    )

    def first(size: int) -> Array:
        rows = []
        denominators = [
            _stable(len(block.bends), size, ranges["denominator"], fitting.random) for block in chain.filters.values()
        ]
        for own in zip(*denominators, strict=True):
            filters = [
                Filter.of(fitting.random.normal(size=len(b.taps)), d)
                for b, d in zip(chain.filters.values(), own, strict=True)
            ]
            rows.append(_coefficients(generator.chain(filters, chain.delay).chain, chain, fitting))
        return np.clip((np.array(rows) - lows) / (highs - lows), 0, 1)

    objective = portable_objective(task, HELD, np.zeros(len(kinds)), np.ones(len(kinds)), lows)
    result = _runs(method, objective, first, control).mapped(task.unknowns_at)
    ends = (chain.with_values([*run.x.tolist(), 0.0]) for run in sorted(result.runs, key=lambda run: run.cost))
    return [replace(end, blocks=tuple(map(_as_lattice, end.blocks))) for end in ends], result


def _runs(method: Optimizer, objective: Portable[Objective], first: Callable[[int], Array], control: Control) -> Result:
    """`first` makes each run's first population. A random one would waste most of it on signals of the wrong size."""
    size = method.population or method._usual_population(len(objective.here.lower))
    starts = ((int(control.random(1 + run).integers(2**63)), first(size)) for run in range(control.options.runs))
    return Result.of_runs([*each_run(partial(_run, method), objective, starts, control)])


def _run(method: Optimizer, objective: Objective, control: Control, start: tuple[int, Array]) -> Result:
    seed, population = start
    return evolve(objective._replace(guesses=population), method, control, seed, 1, control.budget)[0]


def _coefficients(scaled: Chain, like: Chain, fitting: Fitting) -> list[float]:
    """A chain between scaled signals as eq. 24 has it, with curves of the other's kinds that are nearly straight."""
    values, scales, random = list[float](), fitting.scales, fitting.random
    for place, (block, own) in enumerate(zip(scaled.blocks, like.blocks, strict=True)):
        gain = (1 / scales.u_width if place == 0 else 1) * (scales.y_width if place == len(like.blocks) - 1 else 1)
        if isinstance(block, Filter):
            values += [*-block.denominator[1:], *gain * block.numerator]
        elif isinstance(own, Static) and isinstance(own.shape, Curve):
            values += [random.uniform(each.low, each.high) for each in own.shape.ranges.values()]
        else:
            values += (random.normal(size=len(own.values)) * 0.5).tolist()
    return values


def _direct_form(block: Filter, states: Sequence[Any], value: Any) -> tuple[list[Any], Any]:
    """Reads its bends and taps as the a and b of eq. 24."""
    output, following = block.taps[0] * value + (states[0] if states else 0.0), [*states[1:], 0.0][: len(states)]
    for coefficients, signal in ((block.taps[1:], value), (block.bends, output)):
        for place, coefficient in enumerate(coefficients):
            following[place] = following[place] + coefficient * signal
    return following, output


def _as_lattice(block: Block) -> Block:
    return block if isinstance(block, Static) else Filter.of(block.taps, np.r_[1, -np.array(block.bends)])


def _stable(order: int, count: int, allowed: Param, random: np.random.Generator) -> Array:
    """Stable denominators whose coefficients, as eq. 24 has them, are within a range."""
    rows = np.ones((_STABLE_DRAWS // (order + 1), 1))
    for reflections in random.uniform(-1, 1, (order, len(rows), 1)):
        rows = np.pad(rows, ((0, 0), (0, 1)))
        rows = rows + reflections * rows[:, ::-1]
    if not len(inside := rows[((-rows[:, 1:] > allowed.low) & (-rows[:, 1:] < allowed.high)).all(axis=1)]):
        raise FreerunError(f"No stable filter was found with its denominator in ({allowed.low:g}, {allowed.high:g}).")
    return inside[np.arange(count) % len(inside)]
