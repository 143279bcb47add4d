"""Oscillators with dry friction. In each, `c` is the viscous part of it."""

from typing import Any

import numpy as np

from .._base.param import Param, ValueLike
from .._data import Records
from .._models.whitebox import ODE
from ._oscillator import Default, Observed, oscillator, signed_power, times_velocity
from ._scales import Scales


def coulomb(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """An oscillator with a friction force of constant size.

        m y'' + c y' + k y + Fc sign(y') = force

    `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> fr.catalog.coulomb(m=1, c=0, k=(1, 100), Fc=(0, 5)).free
    ('k', 'Fc')
    """

    def force(x: Any, p: Any) -> Any:
        return p.Fc * np.sign(x.v)

    return oscillator(force, {}, {"Fc": _friction_level}, data, observe, integrator, substeps, values)


def dahl(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """An oscillator with friction that builds up over a distance, as bristles of stiffness `sigma0` bend by `z`.

        m y'' + c y' + k y + sigma0 z = force
        z' = y' sign(r) |r|^n,  where r = 1 - sign(y') sigma0 z / Fc

    `n` is 1 unless given. `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> fr.catalog.dahl(m=1, c=0, k=10, Fc=(0.1, 5), sigma0=(10, 1e4)).free
    ('Fc', 'sigma0')
    """

    def force(x: Any, p: Any) -> Any:
        return p.sigma0 * x.z

    def bending(x: Any, p: Any) -> Any:
        return times_velocity(x.v, lambda sign: signed_power(1 - sign * force(x, p) / p.Fc, p.n))

    defaults: dict[str, Default] = {"Fc": _friction_level, "sigma0": _bristle_stiffness, "n": 1.0}
    return oscillator(force, {"z": bending}, defaults, data, observe, integrator, substeps, values)


def lugre(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """Dahl's bristles with damping, and friction that falls from `Fs` at rest to `Fc` above the speed `vs`.

        m y'' + c y' + k y + sigma0 z + sigma1 z' = force
        z' = y' - sigma0 |y'| z / s,  where s = Fc + (Fs - Fc) exp(-|y' / vs|^n)

    `c` is often written sigma2, and `n` is 2 unless given. `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> fr.catalog.lugre(m=1, c=0.4, k=0, Fc=(0.1, 5), Fs=(0.1, 5), vs=0.01, sigma0=1e5, sigma1=300).free
    ('Fc', 'Fs')
    """

    def bending(x: Any, p: Any) -> Any:
        stribeck = p.Fc + (p.Fs - p.Fc) * np.exp(-(np.abs(x.v / p.vs) ** p.n))
        return x.v - p.sigma0 * np.abs(x.v) * x.z / stribeck

    def force(x: Any, p: Any) -> Any:
        return p.sigma0 * x.z + p.sigma1 * bending(x, p)

    defaults: dict[str, Default] = {
        "Fc": _friction_level,
        "Fs": _friction_level,
        "vs": lambda s: Param(1e-3 * s.velocity, 10 * s.velocity),
        "sigma0": _bristle_stiffness,
        # Up to critical damping of the mass on the stiffest bristles.
        "sigma1": lambda s: Param(1e-3 * s.stiffness / s.frequency, 2 * (s.m * _bristle_stiffness(s).high) ** 0.5),
        "n": 2.0,
    }
    return oscillator(force, {"z": bending}, defaults, data, observe, integrator, substeps, values)


def _friction_level(s: Scales) -> Param:
    """In a linear fit, friction passes for the damper's force while it slides, and for the spring's while it sticks."""
    return Param(1e-2 * s.c * s.velocity, 10 * s.c * s.velocity + s.force)


def _bristle_stiffness(s: Scales) -> Param:
    """From bristles that the motion hardly bends to their limit, to ones that slip within a millionth of it."""
    return Param(1e-2 * s.stiffness, 1e6 * s.stiffness)
