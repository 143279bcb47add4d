"""Inputs to excite a system with.

Each is called as `kind(samples, dt=1.0, *, rms=1.0, seed=None, ...)` and returns an array of shape (samples,).
Frequencies are in cycles per unit of `dt`: hertz, if `dt` is in seconds. One seed gives one signal, and without
a seed each call gives another. `prbs` and `steps` are meant to be held between samples ("zoh"), and the others
are band-limited ("smooth").
"""

import math
from typing import Any

import numpy as np

from ._base.arrays import Array
from ._base.errors import FreerunError, finite_number, positive_number, whole_number
from ._data.signals import as_floats
from ._data.spectrum import ROUNDING, Band, as_band, lines_within

__all__ = ["chirp", "multisine", "noise", "prbs", "steps"]

_MOST_BITS, _MOST_SAMPLES = 32, 10**8
"""SciPy has no taps for a longer shift register, and that many samples take 800 MB."""
_Seed = int | None


def prbs(
    samples: int,
    dt: float = 1.0,
    *,
    rms: float = 1.0,
    seed: _Seed = None,
    clock_rate: float | None = None,
    bits: int | None = None,
) -> Array:
    """A maximal-length binary sequence, which switches between `rms` and `-rms`.

    No signal has more power for its peak, but two levels cannot show the shape of a static curve.

    Parameters
    ----------
    seed
        Chooses where in its period the sequence starts.
    clock_rate
        Ticks per unit of time, on which it may switch. The power halves at 0.44 of this frequency. Left out, it ticks
        at every sample.
    bits
        The shift register's length. The period is `2**bits - 1` ticks. Left out, it is the shortest that does not
        repeat within the record.

    Examples
    --------
    >>> import freerun as fr
    >>> u = fr.signals.prbs(14, dt=0.1, clock_rate=5, seed=0)
    >>> int((u == 1).sum()), int((u == -1).sum())
    (8, 6)
    """
    from scipy.signal import max_len_seq

    samples, dt, rms, random = _checked(samples, dt, rms, seed)
    ticks = _ticks(samples, dt, 1 / dt if clock_rate is None else clock_rate)
    count = int(ticks[-1]) + 1
    bits = whole_number(max(count.bit_length(), 2) if bits is None else bits, "bits", 2, _MOST_BITS)
    # A register of zeros never changes.
    register = (random.integers(1, 2**bits) >> np.arange(bits)) & 1
    return rms * (2.0 * max_len_seq(bits, register, count)[0][ticks] - 1)


def multisine(
    samples: int,
    dt: float = 1.0,
    *,
    rms: float = 1.0,
    seed: _Seed = None,
    band: Band | None = None,
    period: int | None = None,
    odd: bool = False,
) -> Array:
    """Sines of equal amplitude and random phase, each with a whole number of cycles in a period.

    Parameters
    ----------
    band
        The lowest and highest frequency. Left out, all between zero and half the sample rate.
    period
        The samples after which it repeats. Left out, the record is one period.
    odd
        Whether to leave out the even harmonics, so that whatever the output has there comes of noise or of an even
        nonlinearity.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> u = fr.signals.multisine(100, dt=0.01, band=(3, 6), seed=0)
    >>> np.flatnonzero(np.abs(np.fft.rfft(u)) > 1e-9)
    array([3, 4, 5, 6])
    """
    samples, dt, rms, random = _checked(samples, dt, rms, seed)
    period = samples if period is None else whole_number(period, "period", 3, _MOST_SAMPLES)
    lines = lines_within(band, period, dt, odd)
    spectrum = np.zeros(period // 2 + 1, complex)
    spectrum[lines] = np.exp(2j * np.pi * random.random(len(lines)))
    return np.resize(_scaled(np.fft.irfft(spectrum, period), rms), samples)


def chirp(
    samples: int, dt: float = 1.0, *, rms: float = 1.0, seed: _Seed = None, band: Band | None = None, log: bool = False
) -> Array:
    """A sine of amplitude `rms * sqrt(2)` that starts at zero and rises in frequency.

    All its power meets a resonance at once, so it drives a nonlinearity harder than noise of the same level.

    Parameters
    ----------
    seed
        Has no effect. It is taken so that any kind of signal can stand in for another.
    band
        The frequency at the start, and at time `samples * dt`. Left out, zero to half the sample rate.
    log
        Whether to spend the same time on each octave, not on each hertz.

    Examples
    --------
    >>> import freerun as fr
    >>> u = fr.signals.chirp(1000, dt=0.001, band=(1, 20), rms=10)
    >>> float(u[0]), round(float(u.max()), 2)
    (0.0, 14.14)
    """
    samples, dt, rms, _ = _checked(samples, dt, rms, seed)
    low, high = as_band(band, dt)
    t, duration = np.arange(samples) * dt, samples * dt
    if log and low == 0:
        raise FreerunError("A chirp with log=True cannot start at zero frequency. Give a band that starts above it.")
    if log and low < high:
        rate = math.log(high / low) / duration
        cycles = low * np.expm1(rate * t) / rate
    else:
        cycles = t * (low + (high - low) * t / (2 * duration))
    return math.sqrt(2) * rms * np.sin(2 * np.pi * cycles)


def noise(samples: int, dt: float = 1.0, *, rms: float = 1.0, seed: _Seed = None, band: Band | None = None) -> Array:
    """Gaussian noise with no power outside a band, scaled so that its mean is zero and its RMS exactly `rms`.

    Parameters
    ----------
    band
        The lowest and highest frequency. Left out, the noise is white.

    Examples
    --------
    >>> import freerun as fr
    >>> round(float(fr.signals.noise(1000, dt=0.01, band=(0, 5), rms=2, seed=0).std()), 9)
    2.0
    """
    samples, dt, rms, random = _checked(samples, dt, rms, seed)
    lines = lines_within(band, samples, dt)
    spectrum = np.zeros(samples // 2 + 1, complex)
    spectrum[lines] = random.standard_normal(len(lines)) + 1j * random.standard_normal(len(lines))
    return _scaled(np.fft.irfft(spectrum, samples), rms)


def steps(
    samples: int,
    dt: float = 1.0,
    *,
    rms: float = 1.0,
    seed: _Seed = None,
    clock_rate: float | None = None,
    levels: Any = None,
) -> Array:
    """Evenly spaced levels about zero in a random order, which show a static curve over its whole range.

    Parameters
    ----------
    clock_rate
        Steps per unit of time. Left out, the record has ten, or one for each of `levels`.
    levels
        The values to step through, in order, and over again if need be. `rms` does not scale them.

    Examples
    --------
    >>> import freerun as fr
    >>> fr.signals.steps(6, levels=[0, 2, 1])
    array([0., 0., 2., 2., 1., 1.])
    """
    samples, dt, rms, random = _checked(samples, dt, rms, seed)
    if levels is not None:
        levels = as_floats(levels, "levels")
        if levels.ndim != 1 or not 0 < len(levels) <= samples or not np.isfinite(levels).all():
            raise FreerunError(f"levels must be a list of 1 to {samples} finite numbers, not {levels!r}.")
    if clock_rate is None:
        clock_rate = (min(10, samples) if levels is None else len(levels)) / (samples * dt)
    ticks = _ticks(samples, dt, clock_rate)
    if levels is not None:
        return levels[ticks % len(levels)]
    if not ticks[-1]:
        raise FreerunError(f"At a clock_rate of {clock_rate:g}, the record ends before its first step. Raise it.")
    return _scaled(random.permutation(np.linspace(-1, 1, ticks[-1] + 1))[ticks], rms)


def _checked(samples: int, dt: float, rms: float, seed: _Seed) -> tuple[int, float, float, np.random.Generator]:
    if finite_number(rms, "rms") < 0:
        raise FreerunError(f"rms cannot be negative, and is {rms!r}.")
    random = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
    return whole_number(samples, "samples", 1, _MOST_SAMPLES), positive_number(dt, "dt"), float(rms), random


def _ticks(samples: int, dt: float, clock_rate: float) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    """How often the clock has ticked by each sample."""
    ticks_a_sample = positive_number(clock_rate, "clock_rate") * dt
    if ticks_a_sample > 1 + ROUNDING:
        raise FreerunError(f"clock_rate is {clock_rate:g}, above the sample rate of {1 / dt:g}. Lower it, or check dt.")
    return (np.arange(samples) * (ticks_a_sample * (1 + ROUNDING))).astype(np.int64)


def _scaled(signal: Array, rms: float) -> Array:
    return signal * (rms / np.sqrt(np.mean(signal**2)))
