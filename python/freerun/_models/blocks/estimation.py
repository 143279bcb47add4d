"""From the training records, by whichever search is asked for, to a chain in the user's units with its errors."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data.experiment import Experiment
from ..._engine.simulator import Simulator
from ..._engine.system import TrainingStart
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty, square_root
from ..._search import Control, Halted, Result
from ..whitebox.diagnosis import covariance_at
from . import named
from .chain import Chain, in_users_units
from .filters import Filter
from .fitted import Fitted, Noise, Start, jacobian_by_values
from .fitter import ACROSS_JUMPS, HELD, Trial
from .fitting import Fitting
from .form import Form
from .noise import NoiseSearch, NoisyChain

# The searches need some samples to spare, and below five for each value a fit follows the noise.
_FEWEST_SAMPLES, _SAMPLES_FOR_A_VALUE = 20, 5


class Found(NamedTuple):
    fitting: Fitting
    """It has the scales, and its `kernels` have the counts of evaluations and failures, beside those of `search`."""
    trial: Trial
    """Between scaled signals, with states for each record that is longer than its delay."""
    noise: NoisyChain | None
    search: Result | None
    notes: list[str]


def estimate(form: Form, training: Training, control: Control, **options: Any) -> Found:
    """The best chain of that form. After a halt it is the best so far, and `control.status` says why.

    `criterion="one_step"` refits it by prediction error, with an autoregressive noise on the output. The likelihood of
    a process noise is such a criterion already. The `options` are those of a `Context`.
    """
    context, method = Context(control, **options), control.options.method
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
            trials, result = named.search(method, fitting, context.ranges)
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
    return Found(fitting, trial or fitting.after_halt(context.polish or method is None), noise, result, fitting.notes)


def fit(form: Form, training: Training, context: Context) -> Estimate:
    """The estimate's model is only the `Fitted` chain."""
    _check(form, training)
    best = estimate(form, training, **vars(context))
    fitting, (scaled, _, states), noisy, search = best.fitting, best.trial, best.noise, best.search
    chain, states = in_users_units(scaled, fitting.scales, training, states)
    runs, start = _training_runs(chain, states, training.longer_than(chain.delay))
    notes, noise = training.two_level_notes(), None
    if noisy:
        ((place, curve),) = scaled.curves.items()
        colour = Filter(noisy.colour.bends, (abs(noisy.colour.taps[0] * chain.curves[place].width / curve.width),))
        noise = Noise(colour, math.exp(noisy.log_output_std) * fitting.scales.y_width)
        notes.append("The training error is with the process noise off, as simulate has it.")
    if (count := fitting.final_fitter(chain).samples) < _SAMPLES_FOR_A_VALUE * len(chain.values):
        notes.append(f"{count} samples are few for {len(chain.values)} values. Score the model on other data.")

    fitted, uncertainty = Fitted(chain, start, noise), None
    if not context.control.is_interrupted:
        with context.control.stoppable():
            uncertainty = _uncertainty(fitting, best.trial, noisy.colour.taps[0] if noisy else 0.0, fitted)
    evaluations = fitting.kernels.evaluations + (search.evaluations if search else 0)
    starts = [TrainingStart(dict(zip(chain.states, own, strict=True)), chain.delay) for own in states.tolist()]
    is_one_step = context.criterion == "one_step"
    tried = f"splits of the linear model and random starts were tried, in {evaluations:,} runs"
    return Estimate(
        fitted,
        search.message if search else tried,
        training.for_each_record(chain.delay, starts),
        () if is_one_step else training.for_each_record(chain.delay, runs),
        criterion="one_step" if is_one_step else "free_run",
        status=search.status if search else "converged",
        evaluations=evaluations,
        failures=fitting.kernels.failures + (search.failures if search else 0),
        search=search,
        uncertainty=uncertainty,
        notes=[*notes, *best.notes],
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
        early = np.ma.masked_invalid(np.asarray(record.measured)[: chain.delay]).compressed()
        runs.append(np.r_[np.full(chain.delay, early.mean() if len(early) else signals[0, 0]), signals[:, 0]][:, None])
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
