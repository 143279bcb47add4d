"""Training records for the Bouc-Wen benchmark, simulated to its specification."""

from typing import Any

import numpy as np

from .. import signals
from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number, whole_number
from .._data import Data
from .._models.whitebox import ODE

DT = 1 / 750
_OVERSAMPLING = 20
_PARAMS = {"m": 2.0, "c": 10.0, "k": 5e4, "alpha": 5e4, "beta": 1e3, "gamma": 0.8, "delta": -1.1}
_REACH = 32
"""How many samples, at 750 Hz, the resampling filter sees on each side."""


def bouc_wen_record(
    force: Any = None,
    *,
    periodic: bool | None = None,
    periods: int = 1,
    noise: float = 8e-6,
    seed: int | None = None,
) -> Data:
    """An experiment on the Bouc-Wen benchmark's system, from force in newtons to displacement in metres.

    As the benchmark specifies, the force is interpolated to 15 kHz, and the response is low-pass filtered,
    brought back to 750 Hz and given noise. The integrator is Runge-Kutta of order 4, in place of Newmark's
    method of order 2, and its step is halved until the response settles. Nothing is downloaded.

    Args:
        force: Samples at 750 Hz. Left out, it is the benchmark's suggestion: 8192 samples of a random-phase
            multisine from 5 to 150 Hz, of 50 N RMS.
        periodic: Whether `force` is one period, to be recorded in steady state and not from rest. Left
            out, only the default force is.
        periods: How many periods to record, each with its own noise.
        noise: The standard deviation of the output's Gaussian noise, which fills 0 to 375 Hz.
        seed: Of the noise, and of the default force's phases.

    >>> import freerun as fr
    >>> fr.datasets.bouc_wen_record(seed=0)
    <Data: 8192 samples, dt=0.00133333, inputs ['u'], outputs ['y'], hold='smooth', periodic>
    """
    periodic = force is None if periodic is None else periodic
    if whole_number(periods, "periods", 1) > 1 and not periodic:
        raise FreerunError(f"periods={periods} needs a force that repeats. Pass periodic=True, or leave periods out.")
    if finite_number(noise, "noise") < 0:
        raise FreerunError(f"noise cannot be negative, and is {noise!r}.")
    random = np.random.default_rng(None if seed is None else whole_number(seed, "seed", 0))
    if force is None:
        force = signals.multisine(8192, DT, rms=50, band=(5, 150), seed=int(random.integers(2**63)))
    force = Data(force).u
    if force.size != len(force) or len(force) < 2:
        raise FreerunError(f"force must be one channel of two or more samples, but has shape {force.shape}.")

    force = force.ravel()
    clean = np.tile(_in_steady_state(force) if periodic else _from_rest(force), periods)
    measured = clean + random.normal(0, noise, len(clean))
    return Data(np.tile(force, periods), measured, dt=DT, hold="smooth", periodic=periodic)


def _in_steady_state(force: Array) -> Array:
    from scipy.signal import resample

    return resample(_response(resample(force, _OVERSAMPLING * len(force)), periodic=True), len(force))


def _from_rest(force: Array) -> Array:
    from scipy.signal import firwin, resample_poly

    # Flat to a part in a million up to 330 Hz. SciPy's default filter has ripple larger than the noise.
    taps = firwin(2 * _REACH * _OVERSAMPLING + 1, 1 / _OVERSAMPLING, window=("kaiser", 12.5))
    # The filters reach past both ends, so the force is continued there, and the run goes on past the last sample.
    continued = np.pad(force, (_REACH, 2 * _REACH), "reflect", reflect_type="odd")
    fine = resample_poly(continued, _OVERSAMPLING, 1, window=taps)[_REACH * _OVERSAMPLING :]
    return resample_poly(_response(fine, periodic=False), 1, _OVERSAMPLING, window=taps)[: len(force)]


def _response(force: Array, periodic: bool) -> Array:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {
            "y": x.v,
            "v": (u.force - p.c * x.v - p.k * x.y - x.z) / p.m,
            "z": p.alpha * x.v - p.beta * (p.gamma * np.abs(x.v) * x.z + p.delta * x.v * np.abs(x.z)),
        }

    # The step is left to be checked: from a few kilonewtons on, one a sample errs by more than the noise.
    system = ODE(equations, dict.fromkeys("yvz", 0.0), _PARAMS, ["force"], ["y"], integrator="rk4")
    response = system.simulate(Data(force, dt=DT / _OVERSAMPLING, hold="smooth", periodic=periodic))
    if not np.isfinite(response).all():
        raise FreerunError(f"The system diverges under a force that peaks at {np.abs(force).max():.4g} N. Lower it.")
    return response
