"""What every oscillator shares: a mass, a damper and a spring, how they are observed, and the linear fit that
sets the ranges.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, Interrupted, muted, unknown_name, warn
from .._base.param import Param, Value, ValueLike, as_value
from .._data import Data, Ports, Records, as_records, clock_of, signals_of
from .._models.whitebox import ODE

MOTIONS = ("displacement", "velocity", "acceleration")
"""Each is the derivative of the one before."""

# An NMSE above this leaves the linear model's values too arbitrary to build on.
_POOR_FIT = 90.0
_MOST_SPECTRUM_SAMPLES = 2**18  # Ample for a median frequency, and it bounds the memory.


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


Observed: TypeAlias = str | Sequence[str]
Law: TypeAlias = Callable[[Any, Any], Any]
"""A function of the states and the parameters, `(x, p)`."""
Default: TypeAlias = float | Callable[[Scales], ValueLike]
"""What a parameter is when the user leaves it out: a number, or a range that follows the data's scales."""

# A nonlinear force passes for damping and stiffness in a linear fit, so the true ones may be anything down to zero.
_LINEAR: dict[str, Default] = {
    "m": lambda s: Param(s.m / 10, max(10 * s.m, s.stiffness / s.frequency**2), guess=s.m, scale="log"),
    "c": lambda s: Param(0, 4 * s.c + 0.1 * s.stiffness / s.frequency, guess=s.c),
    "k": lambda s: Param(0, 3 * s.stiffness, guess=s.k),
}


def oscillator(
    force: Law,
    rates: Mapping[str, Law],
    defaults: Mapping[str, Default],
    data: Records | None,
    observe: Observed,
    integrator: str | None,
    substeps: int | None,
    values: Mapping[str, ValueLike],
) -> ODE:
    """The model `m v' + c v + k y + force(x, p) = u.force`, with `y' = v`.

    Parameters
    ----------
    force
        What the model adds to the damper and the spring.
    rates
        The derivative of each state that it adds.
    defaults
        The parameters that it adds. The linear fit is made only if one of their ranges needs it.
    """
    observed: tuple[Any, ...] = tuple(observe) if isinstance(observe, list | tuple) else (observe,)
    for name in observed:
        if not isinstance(name, str) or name not in MOTIONS:
            raise unknown_name("motion to observe", name, MOTIONS)
    if not observed or len(set(observed)) < len(observed):
        raise FreerunError(f"observe must name one or more of {list(MOTIONS)}, once each, not {observe!r}.")

    states, defaults = ["y", "v", *rates], _LINEAR | {**defaults}
    for name in values.keys() - defaults.keys() - set(states):
        raise unknown_name("parameter or state", name, [*defaults, *states])
    given = {n: as_value(value, f"{'State' if n in states else 'Parameter'} {n!r}") for n, value in values.items()}
    for name in given.keys() & {"m", "n", "z_ref", "vs"}:
        if (value.low if isinstance(value := given[name], Param) else value) <= 0:
            raise FreerunError(f"Parameter {name!r} must be above zero, but is {values[name]!r}.")
    records = None if data is None else as_records(data)
    params: dict[str, Any] = {name: given.get(name, default) for name, default in defaults.items()}
    if missing := [name for name, value in params.items() if callable(value)]:
        if records is None:
            raise FreerunError(
                f"There is no value for {missing}, and no data to find ranges from. Pass the data as the first "
                f"argument, or give each a number or a range, as in {missing[0]}=(low, high)."
            )
        scales = _scales_of(records, observed, given)
        params |= {name: params[name](scales) for name in missing}
    initial = {name: given.get(name, 0.0) for name in states}

    def hidden(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"restoring_force": p.c * x.v + p.k * x.y + force(x, p)}

    def acceleration(x: Any, u: Any, p: Any) -> Any:
        return (u.force - hidden(x, u, p)["restoring_force"]) / p.m

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"y": x.v, "v": acceleration(x, u, p)} | {name: rate(x, p) for name, rate in rates.items()}

    def outputs(x: Any, u: Any, p: Any) -> dict[str, Any]:
        motions = dict(zip(MOTIONS, (x.y, x.v, acceleration(x, u, p)), strict=True))
        return {name: motions[name] for name in observed}

    return ODE(equations, initial, params, ["force"], outputs, hidden=hidden, integrator=integrator, substeps=substeps)


def _scales_of(records: list[Data], observed: tuple[str, ...], given: Mapping[str, Value]) -> Scales:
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
    known_mass = None if force else given.get("m")
    if not force and not (isinstance(known_mass, float) and any(start.values())):
        raise FreerunError(
            "The force is zero throughout, so the data show only ratios to the mass, and only from a start away "
            "from rest. Give m a number, and y or v a number or a range."
        )

    def mass(natural: Any, decay: Any, gain: Any) -> Any:
        return known_mass or gain * force * frequency**order / response / (natural**2 + (decay + frequency) * frequency)

    def motion(x: Any, u: Any, p: Any) -> dict[str, Any]:
        acceleration = u.force / mass(p.natural, p.decay, p.gain) - p.decay * x.v - p.natural**2 * x.y
        return dict(zip(MOTIONS, (x.y, x.v, acceleration), strict=True))

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"y": x.v, "v": motion(x, u, p)["acceleration"]}

    linear = ODE(equations, start, unknowns, ["force"], lambda x, u, p: {n: motion(x, u, p)[n] for n in observed})
    # What the linear fit has to say of the records, the user's own fit will say again.
    with muted():
        try:
            fitted = linear.fit(records, seed=0, progress=False)
        except Interrupted:
            raise KeyboardInterrupt from None  # Its best so far is not the model that was asked for.
        whole = ODE(equations, fitted.initial[0], fitted.params, ["force"], motion)
        driven = (Data(u, t=record.t, periodic=record.periodic) for record, u in zip(records, forces, strict=True))
        runs = [whole.simulate(own, initial=initial) for own, initial in zip(driven, fitted.initial, strict=True)]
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
        advice = "Bring a record of motion."
        raise FreerunError(f"The measured {observed[0]} never changes, so it gives no ranges. {advice}")
    return forces, responses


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
