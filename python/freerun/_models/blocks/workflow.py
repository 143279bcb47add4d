"""From the training records to a chain in the user's units, with its runs and its standard errors."""

import math
from dataclasses import replace

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup, Simulator
from ..._engine.system import TrainingStart
from ..._estimation.estimate import Context, Estimate
from ..._estimation.training import Training
from ..._estimation.uncertainty import Uncertainty, square_root
from ..whitebox.diagnosis import covariance_at
from .chain import Chain
from .estimation import estimate
from .filters import Filter
from .fitted import Fitted, Noise, Start, jacobian_by_values
from .fitter import ACROSS_JUMPS, Trial
from .fitting import Fitting
from .form import Form
from .units import in_users_units

# The searches need some samples to spare, and below five for each value a fit follows the noise.
_FEWEST_SAMPLES, _SAMPLES_FOR_A_VALUE = 20, 5


def fit(form: Form, training: Training, context: Context) -> Estimate:
    """The estimate's model is only the `Fitted` chain."""
    _check(form, training)
    control = context.control
    options = {"criterion": context.criterion, "loss": context.loss, "polish": context.polish}
    best = estimate(form, training, control, ranges=context.ranges, threads=context.threads, **options)  # type: ignore[arg-type]
    fitting, (scaled, _, states), noisy, search = best.fitting, best.trial, best.noise, best.search
    assert states is not None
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
    if not control.is_interrupted:
        with control.stoppable():
            uncertainty = _uncertainty(fitting, best.trial, noisy.colour.taps[0] if noisy else 0.0, fitted)
    evaluations = fitting.kernels.evaluations + (search.evaluations if search else 0)
    starts = [TrainingStart(dict(zip(chain.states, own, strict=True)), chain.delay) for own in states.tolist()]
    is_one_step = context.criterion == "one_step"
    return Estimate(
        fitted,
        search.message
        if search
        else f"splits of the linear model and random starts were tried, in {evaluations:,} runs",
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
        raise FreerunError(
            f"This model needs at least {least} measured samples, not {count}. Bring more, or fit fr.Linear."
        )


def _training_runs(chain: Chain, states: Array, training: Training) -> tuple[list[Array], Start]:
    """The outputs along each record, from its row of `states`, and how to start other records."""
    graph = chain.graph([0.0] * len(chain.states), False)
    simulator, runs, ends = Simulator(graph.showing([*dict(graph.hidden), *graph.states])), [], []
    for record, own in zip(training.experiments, states.tolist(), strict=False):
        assert record.measured is not None
        u = record.inputs[0][: len(record) - chain.delay]
        signals = simulator.run(
            Experiment.of_inputs(u), Setup(("zoh",)), dict(zip(chain.states, own, strict=True))
        ).outputs
        if not np.isfinite(signals).all():
            raise FreerunError("No candidate got through the data. Check the curve, and any ranges.")
        early = record.measured[: chain.delay][np.isfinite(record.measured[: chain.delay])]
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
        own, _ = in_users_units(moved, fitting.scales, fitting.training, np.zeros((0, len(chain.states))))
        frames = [value for curve in own.curves.values() for value in (curve.centre, curve.width)]
        return [*own.params.values(), *fitted.system_values(own).values(), *frames]

    jacobian = np.pad(
        jacobian_by_values(chain, read) * task.jacobian_at(point)[:count], ((0, 0), (0, len(point) - count))
    )
    of_params, of_system, of_frames = np.split(jacobian, [len(params), len(params) + len(names)])
    # A curve's values mean something only while its input keeps its scale, so that is held.
    covariance = covariance_at(task, point, fitter.setup, ACROSS_JUMPS[-1], held=of_frames)
    found = replace(Uncertainty.of([*params], np.array([*params.values()]), of_params, covariance), combinations={})
    return found.with_factor(names, of_system[:, :count] @ square_root(covariance.covariance[:count, :count]))
