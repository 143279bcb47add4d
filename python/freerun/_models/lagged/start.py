"""The past outputs that a lagged model's run begins with."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import FreerunError, finite_number, unknown_name
from ..._engine.solving import solved
from ..base import DEFAULT_WARMUP
from .frame import UsualPast
from .lags import Lag
from .training import Training, filled

if TYPE_CHECKING:
    from .model import Lagged

_RUN_IN, _RESTARTS = 500, 8
# In standard deviations of the training run: what only noise explains, and how much more a new record may vary.
_UNUSUAL, _LEEWAY = 8.0, 2.0
_LOOK_AHEAD, _SWING_WEIGHT = 1000, 10
_MOST_SETTLING_SAMPLES = 10**7


def warmed(model: "Lagged", window: Array, inputs: Array) -> Array:
    """The free run that follows some measured outputs. `inputs` begins with a lead of history."""
    lead, known, means = model.longest_lag, len(window), np.array([model._frame.means])
    guess = filled(window, means)
    pasts = model._frame.pasts
    may_doubt = bool(pasts) and known >= lead >= len(pasts[0].spreads)
    if may_doubt and (known > lead or not _is_usual(guess, pasts, means[0])):
        return _through_noise(model, window, guess, inputs[lead:])

    outputs, is_fed = np.zeros((len(inputs), window.shape[1])), np.zeros((len(inputs), window.shape[1]), bool)
    outputs[:lead], outputs[lead : lead + known] = guess[0], guess
    is_fed[lead : lead + known] = ~np.isnan(window) | (np.arange(known) < lead)[:, None]
    found = model._run(outputs, inputs, is_fed)
    np.copyto(found[:known], guess, where=is_fed[lead : lead + known])
    if may_doubt and not (np.abs(found - means) < _UNUSUAL * np.array(model._frame.spreads)).all():
        return _through_noise(model, window, guess, inputs[lead:])
    return found


def restart_error(model: "Lagged", training: Training) -> float:
    """The squared error of some runs within the longest record, each after a usual warm-up."""
    lead, count = model.longest_lag, len(model.outputs)
    measured, signals = (max(training.split(rows), key=len) for rows in (training.measured, training.signals))
    known, total = max(min(DEFAULT_WARMUP, len(measured) // 8), lead + 1), 0.0
    for first in np.linspace(0, len(measured) - 2 * known, _RESTARTS, endpoint=False).astype(int):
        own, inputs = measured[first : first + 5 * known], signals[first : first + 5 * known, count:]
        if first >= 0 and np.isfinite(own[:known]).all():
            run = warmed(model, own[:known], np.pad(inputs, ((lead, 0), (0, 0)), "edge"))
            total += float(
                np.nansum((np.nan_to_num(run, nan=1e100).clip(-1e100, 1e100) - own)[known:] ** 2 / training.variances)
            )
    return total


def _surprises(history: Array, pasts: Sequence[UsualPast], means: Array) -> Array:
    """How far the latest outputs lie along each of their usual axes, in standard deviations."""
    pairs = zip((history - means).T, pasts, strict=True)
    return np.concatenate([np.array(past.axes) @ own[-len(past.axes) :] / past.spreads for own, past in pairs])


def _is_usual(history: Array, pasts: Sequence[UsualPast], means: Array) -> bool:
    """Whether it could be free of noise: large values are no sign of it along axes where the noise is small."""
    is_telling = np.concatenate([np.array(past.spreads) < past.noise for past in pasts])
    return bool((np.abs(_surprises(history, pasts, means)[is_telling]) < _UNUSUAL).all())


def _through_noise(model: "Lagged", window: Array, guess: Array, inputs: Array) -> Array:
    """The run from the likeliest start. The last few measurements as they are would pass their noise on."""
    lead, frame = model.longest_lag, model._frame
    order, noises = len(frame.pasts[0].axes), np.array([past.noise for past in frame.pasts])

    def run(latest: Array, end: int | None) -> Array:
        history = np.concatenate([guess[: lead - order], latest.reshape(order, -1)])
        return np.concatenate([history, model._run_free(history, inputs[:end])])

    def errors(latest: Array) -> Array:
        found = run(latest, max(len(window), _LOOK_AHEAD))
        misses = np.where(np.isnan(window), 0, (found[: len(window)] - window) / noises)
        # A start that fits the window can still set off a slow swing, far larger than the output ever was.
        swings = _SWING_WEIGHT * (found - frame.means) / frame.spreads / len(found) ** 0.5
        surprises = _surprises(latest.reshape(order, -1), frame.pasts, np.array(frame.means))
        return np.r_[misses.ravel(), np.r_[surprises, swings.ravel()] / _LEEWAY]

    level = np.tile(guess[lead - order : lead].mean(axis=0), order)
    return run(solved(errors, level, np.tile(frame.spreads, order)), None)


def history(model: "Lagged", inputs: Array, is_periodic: bool, initial: Mapping[str, float] | None) -> Array:
    """The outputs before a record of which none is measured. `inputs` begins with a lead of history."""
    lead, names = model.longest_lag, model.outputs
    past = np.tile(_settled(model, inputs[lead]), (lead, 1))
    if initial is None:
        return _in_steady_state(model, past, inputs) if is_periodic and lead else past
    if not isinstance(initial, Mapping):
        raise FreerunError(f"initial must be a dict such as {{{names[0]!r}: 2.0}}, not {initial!r}.")
    places: dict[str, tuple[slice | int, int]] = {name: (slice(None), output) for output, name in enumerate(names)}
    places |= {Lag(o, lag).name(names): (lead - lag, o) for o in range(len(names)) for lag in range(1, lead + 1)}
    for name in initial.keys() - places.keys():
        raise unknown_name("past output", name, places)
    for name in filter(initial.__contains__, places):
        past[places[name]] = finite_number(initial[name], f"The initial value of {name!r}")
    return past


def _settled(model: "Lagged", inputs: Array) -> Array:
    """The outputs that stay as they are under constant inputs; where there are none, the training means."""
    lead, means, spreads = model.longest_lag, np.array(model._frame.means), np.array(model._frame.spreads)

    def after(outputs: Array, steps: int) -> Array:
        return model._run_free(np.tile(outputs, (lead, 1)), np.tile(inputs, (lead + steps, 1)))[-1]

    def drift(outputs: Array) -> Array:
        with np.errstate(all="ignore"):
            return (after(outputs, 1) - outputs) / spreads

    # Running in first finds the equilibrium that attracts, where there are several.
    for guess in (after(means, _RUN_IN), means):
        rest = solved(drift, guess, spreads)
        if np.abs(drift(rest)).max() < 1e-9 and (np.abs(rest - means) < 1e8 * spreads).all():
            return rest
    return means


def _in_steady_state(model: "Lagged", past: Array, inputs: Array) -> Array:
    for _ in range(min(max(_MOST_SETTLING_SAMPLES // len(inputs), 2), 10_000)):
        before, past = past, np.concatenate([past, model._run_free(past, inputs)])[-len(past) :]
        with np.errstate(invalid="ignore"):
            if not (np.abs(past - before) > 1e-12 * np.array(model._frame.spreads)).any():
                break
    return past
