"""From the training records to a chain in the user's units, by the default search or the optimiser that is named."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, unknown_name
from ..._base.param import Param, as_value
from ..._data.experiment import Experiment
from ..._engine.simulator import Simulator
from ..._engine.system import TrainingStart
from ..._engine.task import Task
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty, square_root
from ..._search import Control, Halted, Objective, Portable, Result, each_run, evolve
from ...optimizers import Optimizer
from ..whitebox.diagnosis import covariance_at
from ..whitebox.fitting import portable_objective
from .chain import Chain, in_users_units, scaled
from .curves import Curve, Spline, Static
from .filters import Filter
from .fitted import Fitted, Noise, Start, jacobian_by_values
from .fitter import ACROSS_JUMPS, HELD, SHORT, Trial
from .fitting import Fitting
from .form import Form, with_shape
from .noise import NoiseSearch, NoisyChain
from .starts import StartGenerator

# The searches need some samples to spare, and below five for each value a fit follows the noise.
_FEWEST_SAMPLES, _SAMPLES_FOR_A_VALUE = 20, 5
_Ends: TypeAlias = tuple[list[Trial], Result]
_KINDS = ("denominator", "numerator", "curve")
_STABLE_DRAWS = 400_000
"""Coefficients drawn for rejection sampling, which takes some tens of milliseconds."""


class Found(NamedTuple):
    fitting: Fitting
    """It has the scales, and its `kernels` have the counts of evaluations and failures, beside those of `search`."""
    trial: Trial
    """Between scaled signals, with states for each record that is longer than its delay."""
    noise: NoisyChain | None
    search: Result | None


def estimate(form: Form, training: Training, context: Context) -> Found:
    """The best chain of that form. After a halt it is the best so far, and `control.status` says why.

    `criterion="one_step"` refits it by prediction error, with an autoregressive noise on the output. The likelihood of
    a process noise is such a criterion already.
    """
    control, method = context.control, context.method
    if method and form.has_choices:
        raise FreerunError("A named method needs the orders, and each curve with its size, such as fr.Polynomial(3).")
    if method and not context.polish and context.criterion == "one_step":
        raise FreerunError('A named method fits the free run, so criterion="one_step" needs polish=True.')
    fitting = Fitting(form, training, control, context.threads, context.loss == "huber")
    trial = result = noise_search = None
    with control.stoppable():
        if method is None:
            fitting.latest = fitting.by_default_search()
        else:
            trials, result = _by_named_method(method, fitting, context.ranges)
            fitting.latest = trials[0]
            trial = None if context.polish else trials[0]
            control.check()
            if context.polish:
                fitting.latest = fitting.polished(trials)
        if trial is None and form.process_noise:
            noise_search = NoiseSearch(fitting, fitting.latest)
            noise_search.run()
        elif context.criterion == "one_step":
            fitting.latest = fitting.by_prediction_error(fitting.latest)
        trial = fitting.latest
        if fitting.kernels.is_hurried:
            raise Halted("time")

    noise = noise_search.best() if noise_search else None
    if noise:
        blurred = noise.chain.blurred(noise.colour.taps[0])
        trial = fitting.final_fitter(blurred).with_starts(blurred)._replace(chain=noise.chain)
    elif form.process_noise and control.status:
        fitting.notes.append("The fit stopped before it reached the process noise, so the curve is blurred by that.")
    return Found(fitting, trial or fitting.after_halt(context.polish or method is None), noise, result)


def fit(form: Form, training: Training, context: Context) -> Estimate:
    """The estimate's model is only the `Fitted` chain."""
    _check(form, training)
    fitting, trial, noisy, search = estimate(form, training, context)
    unit, _, states = trial
    chain, states = in_users_units(unit, fitting.scales, training, states)
    runs, start = _training_runs(chain, states, training.longer_than(chain.delay))
    notes, noise = training.two_level_notes(), None
    if noisy:
        ((place, curve),) = unit.curves.items()
        colour = Filter(noisy.colour.bends, (abs(noisy.colour.taps[0] * chain.curves[place].width / curve.width),))
        noise = Noise(colour, math.exp(noisy.log_output_std) * fitting.scales.y_width)
        notes.append("The training error is with the process noise off, as simulate has it.")
    if (count := fitting.final_fitter(chain).samples) < _SAMPLES_FOR_A_VALUE * len(chain.values):
        notes.append(f"{count} samples are few for {len(chain.values)} values. Score the model on other data.")

    fitted, uncertainty = Fitted(chain, start, noise), None
    if not context.control.is_interrupted:
        with context.control.stoppable():
            uncertainty = _uncertainty(fitting, trial, noisy.colour.taps[0] if noisy else 0.0, fitted)
    starts = [TrainingStart(dict(zip(chain.states, own, strict=True)), chain.delay) for own in states.tolist()]
    evaluations = fitting.kernels.evaluations + (search.evaluations if search else 0)
    failures = fitting.kernels.failures + (search.failures if search else 0)
    message = f"splits of the linear model and random starts were tried, in {evaluations:,} runs"
    by_record: Any = partial(training.for_each_record, chain.delay)
    found = Estimate(fitted, message, by_record(starts), by_record(runs))
    if search:
        found = replace(found, message=search.message, status=search.status, search=search)
    if context.criterion == "one_step":
        found = replace(found, criterion="one_step", outputs=())
    return replace(
        found, evaluations=evaluations, failures=failures, uncertainty=uncertainty, notes=notes + fitting.notes
    )


def _check(form: Form, training: Training) -> None:
    if len(training.inputs) != 1 or len(training.outputs) != 1:
        raise FreerunError(
            f"A block model has one input and one output, but the data has {list(training.inputs)} and "
            f"{list(training.outputs)}. Pass one of each, or fit fr.NARX."
        )
    if not training.moves[0]:
        raise FreerunError(f"The input {training.inputs[0]!r} never changes, so there is nothing to learn from it.")
    unknowns = sum(2 * poles + zeros + 1 for poles, zeros in form.orders or ())
    least = max(_FEWEST_SAMPLES, 2 * (unknowns + sum(len(shape.names) for shape in form.shapes.values() if shape)))
    if (count := int((training.shares[training.after(form.delay or 0)] > 0).sum())) < least:
        advice = "Bring more, or fit fr.Linear."
        raise FreerunError(f"This model needs at least {least} measured samples, not {count}. {advice}")


def _training_runs(chain: Chain, states: Array, training: Training) -> tuple[list[Array], Start]:
    """The outputs along each record, from its row of `states`, and how to start other records."""
    graph = chain.graph(0.0)
    simulator, runs, ends = Simulator(graph.showing([*dict(graph.hidden), *graph.states])), [], []
    for record, own in zip(training.experiments, states.tolist(), strict=False):
        u = record.inputs[0][: len(record) - chain.delay]
        signals = simulator.run(Experiment.of_inputs(u), HELD, dict(zip(chain.states, own, strict=True))).outputs
        if not np.isfinite(signals).all():
            raise FreerunError("No candidate got through the data. Check the curve, and any ranges.")
        early = np.asarray(record.measured)[: chain.delay]
        before = np.nanmean(early) if np.isfinite(early).any() else signals[0, 0]
        runs.append(np.r_[np.full(chain.delay, before), signals[:, 0]][:, None])
        ends += [np.r_[u.min(), signals[:, 1:].min(axis=0)], np.r_[u.max(), signals[:, 1:].max(axis=0)]]
    lows, highs = tuple(np.min(ends, axis=0).tolist()), tuple(np.max(ends, axis=0).tolist())
    return runs, Start(tuple(states[0].tolist()), float(runs[0][0, 0]), lows, highs)


def _uncertainty(fitting: Fitting, trial: Trial, noise: float, fitted: Fitted) -> Uncertainty:
    """With the gains fixed by convention. Under process noise of that size, it is that of a fit to the mean output."""
    chain, fitter = trial.chain, fitting.final_fitter(trial.chain)
    seen = trial._replace(chain=chain.blurred(noise)) if noise else trial
    task, point, count = fitter.task(seen.chain), fitter.point(seen), len(chain.values)
    params, names = fitted.chain.params, list(fitted.system_values(fitted.chain))

    def read(moved: Chain) -> list[float]:
        own, _ = in_users_units(moved, fitting.scales, fitting.training)
        frames = [value for curve in own.curves.values() for value in (curve.centre, curve.width)]
        return [*own.params.values(), *fitted.system_values(own).values(), *frames]

    by_values = jacobian_by_values(chain, read) * task.jacobian_at(point)[:count]
    jacobian = np.pad(by_values, ((0, 0), (0, len(point) - count)))
    of_params, of_system, of_frames = np.split(jacobian, [len(params), len(params) + len(names)])
    # A curve's values mean something only while its input keeps its scale, so that is held.
    covariance = covariance_at(task, point, fitter.setup, ACROSS_JUMPS[-1], held=of_frames)
    found = replace(Uncertainty.of([*params], np.array([*params.values()]), of_params, covariance), combinations={})
    return found.with_factor(names, of_system[:, :count] @ square_root(covariance.covariance[:count, :count]))


class _DirectForm(Filter):
    """Transposed direct form II. Its bends and taps are the a and b of eq. 24."""

    def step(self, states: Sequence[Any], value: Any) -> tuple[list[Any], Any]:
        head, *following = *states, 0.0
        output = self.taps[0] * value + head
        for coefficients, signal in ((self.taps[1:], value), (self.bends, output)):
            for place, coefficient in enumerate(coefficients):
                following[place] = following[place] + coefficient * signal
        return following, output


def _by_named_method(method: Optimizer, fitting: Fitting, ranges: Any) -> _Ends:
    """Each run's end, best first. With `ranges` it searches the ARX coefficients, and otherwise the lattices."""
    # The numerators can make up for a delay that is a little short, and nothing can for one too long.
    delay = max(fitting.linear.delay - 2, 0) if fitting.form.delay is None else fitting.form.delay
    generator = StartGenerator(fitting.layout(fitting.form.orders or []), fitting.fitter.excerpt(SHORT), fitting.random)
    (split,) = generator.splits(fitting.linear.delayed(delay), 1)
    if ranges is not None:
        return _in_coefficients(method, fitting, ranges, split.chain, generator)
    return _in_lattices(method, fitting, split)


def _in_lattices(method: Optimizer, fitting: Fitting, trial: Trial) -> _Ends:
    fitter = fitting.final_fitter(trial.chain)
    for place, shape in fitting.form.shapes.items():
        assert shape
        trial = with_shape(trial, place, shape, fitter.signals(trial)[place], fitting.scales, fitting.random)[0]
    chain = trial.chain
    generator = StartGenerator(chain.blocks, fitter.excerpt(SHORT), fitting.random)
    task = fitter.task(chain)
    # Half the widths of the box that is worth a search, for signals of unit size. Every point in it is stable.
    widths = []
    for block in chain.blocks:
        if isinstance(block, Filter):
            # A bend of 4 is a time constant of 1,500 samples.
            widths += [4.0] * len(block.bends) + [max(1.0, 2 * np.abs(block.taps).max())] * len(block.taps)
        else:
            widths += [np.inf if block.is_users else 3.0] * len(block.values)
    # The states stay all but at rest, and are left to the polish.
    widths += ([1.0] if chain.has_offset else []) + [1e-3] * (len(chain.states) * len(fitter.records))
    lower, upper = (task.point_at(sign * np.array(widths)) for sign in (-1, 1))

    def first(size: int) -> Array:
        chains = (chain.with_values(trial.chain.values) for trial in generator.at_random(size, chain.delay))
        return np.clip([fitter.point(Trial(own)) for own in chains], lower, upper)

    result = _runs(method, portable_objective(task, fitter.setup, lower, upper, lower), first, fitting.control)
    ends = sorted((fitter.trial(chain, run.x, run.cost) for run in result.runs), key=lambda trial: trial.cost)
    return ends, result.mapped(lambda points: task.unknowns_at(points)[:, : len(chain.values)])


def _in_coefficients(method: Optimizer, fitting: Fitting, given: Any, chain: Chain, generator: StartGenerator) -> _Ends:
    """The route of Worden et al.: over ARX coefficients (eq. 24) in the user's units, with each record from rest.

    As in their later work, the first population has only stable filters.
    """
    if not isinstance(given, Mapping) or set(_KINDS) - given.keys():
        raise FreerunError(f"ranges must be a dict with a (low, high) pair for each of {list(_KINDS)}, not {given!r}.")
    for name in given.keys() - set(_KINDS):
        raise unknown_name("range", name, _KINDS)
    ranges: dict[str, Any] = {name: as_value(given[name], f"The range for the {name}") for name in _KINDS}
    if not all(isinstance(value, Param) for value in ranges.values()):
        raise FreerunError(f"Each of ranges must be a (low, high) pair, unlike {given!r}.")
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
        gain *= fitting.scales.y_width if place == len(like.blocks) - 1 else 1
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
