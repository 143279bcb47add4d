"""Running an excitation study: noisy simulated experiments, and whether two fits differ by more than the noise."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, unknown_name, whole_number
from .._data import Data, clock_of, signals_of
from .._data.signals import as_floats
from .._data.spectrum import Band, lines_within
from .._models.base import Model, system_of
from .._search.executors import results
from ..signals import noise as band_noise
from .result import ExcitationStudy, Trial

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Noise(NamedTuple):
    """Gaussian, independent between outputs, and flat within `band`."""

    rms: Array
    """For each output."""
    band: Band | None
    dt: float

    def draw(self, samples: int, random: np.random.Generator) -> Array:
        if self.band is None:
            return random.normal(0, self.rms, (samples, len(self.rms)))
        seeds = random.integers(2**63, size=len(self.rms))
        return self.rms * np.column_stack([band_noise(samples, self.dt, band=self.band, seed=s) for s in seeds])

    def chance_of_winning(self, errors: Array, rival_errors: Array) -> float:
        """The probability that a run has a lower sum of squares than its rival, on a record with new noise.

        Both errors are from the noise-free response, with a column for each output. With noise n, the rival's
        sum exceeds the run's by |r|^2 - |e|^2 - 2 n.(r - e), which is Gaussian. An F-test on the training
        record would take coloured noise for evidence.
        """
        errors, rival_errors = errors / self.rms, rival_errors / self.rms
        with np.errstate(over="ignore", invalid="ignore"):
            own, rival = float(np.sum(errors**2)), float(np.sum(rival_errors**2))
        if not math.isfinite(own + rival):
            return float(math.isfinite(own))
        gap = rival_errors - errors
        if self.band is None:
            variance = np.sum(gap**2)
        else:
            lines = lines_within(self.band, len(gap), self.dt)
            variance = np.sum(np.abs(np.fft.rfft(gap, axis=0)[lines]) ** 2) / len(lines)
        if not variance:
            return float(own < rival)
        return 0.5 * math.erfc((own - rival) / math.sqrt(8 * variance))


def excitation_study(
    system: Model,
    signals: Mapping[str, Data],
    levels: Sequence[float] | Mapping[str, Sequence[float]],
    *,
    linear: Model,
    nonlinear: Model,
    noise: float | Sequence[float],
    noise_band: Band | None = None,
    runs: int = 1,
    confidence: float = 0.99,
    seed: int | None = None,
    linear_options: Mapping[str, Any] | None = None,
    nonlinear_options: Mapping[str, Any] | None = None,
    executor: "Executor | None" = None,
    threads: int | None = None,
) -> ExcitationStudy:
    """Finds how hard, and with what, a system must be driven for its nonlinearity to show through the noise.

    For each signal at each level, this simulates `system`, adds noise, and fits both models, as in section 3
    of Worden et al. 2018. The nonlinearity counts as identifiable from the lowest level at which, and at every
    level above which, the nonlinear fit would beat the linear one on a repeat of the experiment with
    probability `confidence` or more. A repeat has the same input and new noise, so overfitting earns nothing.

    Parameters
    ----------
    system
        The truth: a model that has a value for everything.
    signals
        By name, records that hold an input, with its `dt` and `hold`, and whether it is `periodic`.
    levels
        The RMS values to scale every signal to, or a dict with a list for each signal.
    linear
        The baseline to fit.
    nonlinear
        The model to fit.
    noise
        The RMS of the Gaussian noise on the outputs: one for all, or one each.
    noise_band
        The noise's lowest and highest frequency. Left out, it is white.
    runs
        How often to fit each model to each record, with other seeds. The best fit is the one judged.
    seed
        One seed gives one study. Left out, one is drawn and reported.
    linear_options, nonlinear_options
        Further arguments for that model's `fit`, such as `method`.
    executor
        A `concurrent.futures.Executor` to hand each fit to, for the same study.
    threads
        For each fit. Left out, every core, or one under an executor.

    Examples
    --------
    >>> import freerun as fr
    >>> ranges = {"a": (0.1, 10), "b": (0, 10)}
    >>> lag = fr.ODE(lambda x, u, p: {"y": u.u - p.a * x.y - p.b * x.y**3}, {"y": 0}, ranges, ["u"])
    >>> steps = fr.Data(fr.signals.steps(200, seed=0), dt=0.1, hold="zoh")
    >>> study = fr.excitation_study(
    ...     lag.with_params(a=1, b=1), {"steps": steps}, [0.01, 0.1, 1, 10],
    ...     linear=lag.with_params(b=0), nonlinear=lag, noise=0.01, seed=0,
    ... )
    >>> study.identifiable_from
    {'steps': 1.0}
    """
    for name, model in (("system", system), ("linear", linear), ("nonlinear", nonlinear)):
        if not isinstance(model, Model):
            raise FreerunError(f"{name} must be a model, such as an fr.ODE, not {model!r}.")
    runs = whole_number(runs, "runs", 1)
    if not 0.5 < finite_number(confidence, "confidence") < 1:
        raise FreerunError(f"confidence must lie between 0.5 and 1, not {confidence!r}.")
    seed = int(np.random.default_rng().integers(2**32)) if seed is None else whole_number(seed, "seed", 0)
    outputs = system.outputs
    noise_rms = _positive_numbers(noise, "noise")
    if len(noise_rms) not in (1, len(outputs)):
        raise FreerunError(f"noise has {len(noise_rms)} values for the outputs {list(outputs)}. Give one, or one each.")
    _check_signals(signals, noise_band)
    levels = levels if isinstance(levels, Mapping) else dict.fromkeys(signals, levels)
    for name in levels.keys() - signals.keys():
        raise unknown_name("signal", name, signals)
    levels_of = {name: _positive_numbers(levels.get(name, []), f"levels for {name!r}") for name in signals}
    linear_options = _options(linear_options, "linear", executor)
    nonlinear_options = _options(nonlinear_options, "nonlinear", executor)

    plan = [(name, level) for name in signals for level in np.unique(levels_of[name]).tolist()]
    experiments, tasks = [], []
    for index, (name, level) in enumerate(plan):
        random = np.random.default_rng([seed, index])
        sensor = Noise(np.broadcast_to(noise_rms, len(outputs)), noise_band, signals[name].dt or 1.0)
        experiments.append(experiment := _simulated(system, signals[name], name, level, sensor, random))
        for model, options in ((linear, linear_options), (nonlinear, nonlinear_options)):
            tasks += [(model, experiment.data, own, options) for own in random.integers(2**32, size=runs).tolist()]
    with closing(results(_scored, tasks, executor, threads)) as fits:
        trials = [_judged(own, [*islice(fits, runs)], [*islice(fits, runs)]) for own in experiments]
    return ExcitationStudy(tuple(trials), system.params, float(confidence), seed)


class _Experiment(NamedTuple):
    signal: str
    level: float
    data: Data
    clean: Array
    sensor: Noise


def _simulated(
    system: Model, signal: Data, name: str, level: float, sensor: Noise, random: np.random.Generator
) -> _Experiment:
    inputs = _as_columns(signal.u)
    u = dict(zip(signal.inputs, inputs.T * (level / np.sqrt(np.mean(inputs**2))), strict=True))
    clock = {"t": signal.t} if signal.dt is None and clock_of(signal).is_stated else {"dt": signal.dt}
    settings: dict[str, Any] = {"hold": signal.hold, "periodic": signal.periodic, **clock}
    clean = _as_columns(system.simulate(Data(u, **settings), warmup=0))
    if not np.isfinite(clean).all():
        raise FreerunError(f"The system diverges under {name!r} at a level of {level:g}. Leave that level out.")
    y = dict(zip(system.outputs, (clean + sensor.draw(len(clean), random)).T, strict=True))
    return _Experiment(name, level, Data(u, y, **settings), clean, sensor)


def _scored(model: Any, data: Data, seed: int, options: Mapping[str, Any], threads: int | None) -> tuple[Any, float]:
    fitted = model.fit(data, seed=seed, **{"threads": threads, **options})
    return fitted, fitted.score(data, warmup=0).nmse


def _judged(experiment: _Experiment, linear: list[tuple[Any, float]], nonlinear: list[tuple[Any, float]]) -> Trial:
    name, level, data, clean, sensor = experiment
    linear_fits, linear_nmse = zip(*sorted(linear, key=lambda pair: pair[1]), strict=True)
    nonlinear_fits, nonlinear_nmse = zip(*sorted(nonlinear, key=lambda pair: pair[1]), strict=True)
    chance = sensor.chance_of_winning(*(_errors(fits[0], data, clean) for fits in (nonlinear_fits, linear_fits)))
    floor = float(np.mean(100 * sensor.rms**2 / _as_columns(data.y).var(axis=0)))
    return Trial(name, level, data, linear_fits, nonlinear_fits, linear_nmse, nonlinear_nmse, floor, chance)


def _errors(fit: Model, data: Data, clean: Array) -> Array:
    """A model may list its outputs in another order than the system does."""
    outputs = signals_of(data)[1]
    assert outputs
    columns = system_of(fit).outputs.columns(outputs)
    if len(columns) != clean.shape[1]:
        raise FreerunError(f"Both models must give all of the system's outputs, {list(data.outputs)}.")
    return _as_columns(fit.simulate(data, warmup=0))[:, np.argsort(columns)] - clean


def _check_signals(signals: Mapping[str, Data], noise_band: Band | None) -> None:
    if not isinstance(signals, Mapping) or not signals:
        raise FreerunError('signals must be a dict of name to record, such as {"chirp": fr.Data(u, dt=0.01)}.')
    for name, signal in signals.items():
        if not isinstance(signal, Data):
            raise FreerunError(f"The signal {name!r} is not a record. Wrap it as fr.Data(u, dt=..., hold=...).")
        if signal.u is None or not signal.u.any():
            raise FreerunError(f"The signal {name!r} has no input to scale: it is missing, or zero throughout.")
        if noise_band is not None:
            if signal.dt is None:
                raise FreerunError(f"noise_band needs evenly spaced samples. Give the signal {name!r} a dt.")
            lines_within(noise_band, len(signal), signal.dt)


def _options(options: Mapping[str, Any] | None, kind: str, executor: "Executor | None") -> Mapping[str, Any]:
    if not isinstance(options, Mapping | None) or "seed" in (options or {}):
        raise FreerunError(f"{kind}_options must be a dict of arguments for fit, other than seed, not {options!r}.")
    if executor is None:
        return options or {}
    for name in ("executor", "checkpoint"):
        if (options or {}).get(name) is not None:
            raise FreerunError(f"The {name} in {kind}_options cannot be combined with the study's executor.")
    return {"progress": False, **(options or {})}


def _positive_numbers(given: Any, what: str) -> Array:
    numbers = np.atleast_1d(as_floats(given, what))
    if numbers.ndim != 1 or not len(numbers) or not (np.isfinite(numbers) & (numbers > 0)).all():
        raise FreerunError(f"The {what} must be one or more numbers above zero, not {given!r}.")
    return numbers


def _as_columns(values: Any) -> Array:
    return np.reshape(values, (len(values), -1))
