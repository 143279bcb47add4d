"""The sizes of an oscillator and its motion, from a linear fit that needs no ranges."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, FreerunWarning, Interrupted, warn
from .._base.param import Param, Value
from .._data import Data, Ports, clock_of, signals_of
from .._models.whitebox import ODE

MOTIONS = ("displacement", "velocity", "acceleration")
"""Each is the derivative of the one before."""

# An NMSE above this leaves the linear model's values too arbitrary to build on.
_POOR_FIT = 90.0
_MOST_SPECTRUM_SAMPLES = 2**18


@dataclass(frozen=True)
class Scales:
    m: float
    c: float
    k: float
    displacement: float
    """An RMS, as is the velocity."""
    velocity: float
    duration: float
    """Of the longest record."""

    @property
    def frequency(self) -> float:
        """Of the motion, in radians per unit of time."""
        return self.velocity / self.displacement

    @property
    def stiffness(self) -> float:
        """Force per displacement, of all three elements. Unlike `k`, it does not vanish for a free mass."""
        return self.k + self.c * self.frequency + self.m * self.frequency**2

    @property
    def force(self) -> float:
        return self.stiffness * self.displacement

    @property
    def energy(self) -> float:
        """What the damper absorbs over a record."""
        return self.c * self.velocity**2 * self.duration


def scales_of(records: list[Data], observed: tuple[str, ...], given: Mapping[str, Value]) -> Scales:
    """Fits `m y'' + c y' + k y = force`, from the initial state that `given` holds."""
    forces, responses = _signals(records, observed)
    duration = max(float(np.ptp(record.t)) for record in records)
    interval = min(float(np.ptp(record.t)) / (len(record) - 1) for record in records if len(record) > 1)
    response, force = _rms(np.concatenate(responses)), _rms(np.concatenate(forces))
    order = MOTIONS.index(observed[0])
    frequency = _median_frequency(*max(zip(records, responses, strict=True), key=lambda pair: len(pair[0])))
    start = {name: given.get(name, 0.0) for name in ("y", "v")}

    # The unknowns are two rates, which the record's length and its sampling bound, and a gain that is near one
    # whatever the rates are. So no range depends on the units.
    unknowns: dict[str, Value] = {
        "natural": Param(0.1 / duration, np.pi / interval, scale="log"),
        "decay": Param(0.01 / duration, np.pi / interval, scale="log"),
        "gain": Param(1e-3, 1e3) if force else 1.0,
    }
    known_mass = None if force else _mass_of_a_free_decay(given, start)

    def mass(natural: Any, decay: Any, gain: Any) -> Any:
        return known_mass or gain * force * frequency**order / response / (natural**2 + (decay + frequency) * frequency)

    def motion(x: Any, u: Any, p: Any) -> dict[str, Any]:
        acceleration = u.force / mass(p.natural, p.decay, p.gain) - p.decay * x.v - p.natural**2 * x.y
        return dict(zip(MOTIONS, (x.y, x.v, acceleration), strict=True))

    def linear(states: Mapping[str, Value], params: Mapping[str, Value], outputs: tuple[str, ...]) -> ODE:
        return ODE(
            lambda x, u, p: {"y": x.v, "v": motion(x, u, p)["acceleration"]},
            states,
            params,
            ["force"],
            lambda x, u, p: {name: motion(x, u, p)[name] for name in outputs},
        )

    # What the linear fit has to say of the records, the user's own fit will say again.
    with warnings.catch_warnings(action="ignore", category=FreerunWarning):
        try:
            fitted = linear(start, unknowns, observed).fit(records, seed=0, progress=False)
        except Interrupted:
            raise KeyboardInterrupt from None  # Its best so far is not the model that was asked for.
        whole = linear(fitted.initial[0], fitted.params, MOTIONS)
        runs = [
            whole.simulate(Data(u, t=record.t, periodic=record.periodic), initial=initial)
            for record, u, initial in zip(records, forces, fitted.initial, strict=True)
        ]
    assert fitted.report
    if (nmse := min(fitted.report.nmse.values())) > _POOR_FIT:
        warn(
            f"A linear oscillator explains next to nothing of the {observed[0]} (NMSE {nmse:.0f}%), so the ranges "
            "taken from it may be wrong. Check observe=, the signals' signs and offsets, and the initial state."
        )

    # A linear model that misses part of the response also falls short of its size.
    sizes = [_rms(column) for column in np.concatenate(runs).T]
    displacement, velocity = (size * response / sizes[order] for size in sizes[:2])
    m, found = mass(**fitted.params), fitted.params
    return Scales(m, m * found["decay"], m * found["natural"] ** 2, displacement, velocity, duration)


def _signals(records: list[Data], observed: tuple[str, ...]) -> tuple[list[Array], list[Array]]:
    """Each record's force, and the first of its observed motions."""
    inputs = Ports("input", ("force",)).remembering(signals_of(record)[0] for record in records)
    outputs = Ports("output", observed).remembering(signals_of(record)[1] for record in records)
    forces, responses = [], []
    for record in records:
        given, measured = signals_of(record)
        if given is None:
            raise FreerunError("An oscillator needs its force as the Data's u. For a free decay, give zeros.")
        if measured is None:
            raise FreerunError("Ranges are found from the measured response. Give the Data a y.")
        if not clock_of(record).is_stated:
            raise FreerunError("A differential equation needs the sample times. Give the Data dt= or t=.")
        forces.append(given.values[:, inputs.columns(given)[0]])
        responses.append(measured.values[:, outputs.columns(measured)[0]])
    if not any(len(np.unique(response[~np.isnan(response)])) > 1 for response in responses):
        raise FreerunError(
            f"The measured {observed[0]} never changes, so it gives no ranges. Bring a record of motion."
        )
    return forces, responses


def _mass_of_a_free_decay(given: Mapping[str, Value], start: Mapping[str, Value]) -> float:
    mass = given.get("m")
    if not isinstance(mass, float) or not any(start.values()):
        raise FreerunError(
            "The force is zero throughout, so the data show only ratios to the mass, and only from a start away "
            "from rest. Give m a number, and y or v a number or a range."
        )
    return mass


def _rms(signal: Array) -> float:
    return float(np.sqrt(np.nanmean(signal**2)))


def _median_frequency(record: Data, response: Array) -> float:
    """In radians per unit of time. Noise moves the median of the power far less than its mean."""
    known = ~np.isnan(response)
    if known.sum() < 2:
        return float(2 * np.pi / np.ptp(record.t))
    times = np.linspace(record.t[0], record.t[-1], min(len(record), _MOST_SPECTRUM_SAMPLES))
    power = np.cumsum(np.abs(np.fft.rfft(np.interp(times, record.t[known], response[known]))[1:]) ** 2)
    return float(2 * np.pi * (1 + np.searchsorted(power, power[-1] / 2)) / np.ptp(times))
