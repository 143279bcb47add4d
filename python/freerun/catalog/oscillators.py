"""A mass that a force drives: on a plain or a hardening spring, with dry friction, or with hysteresis."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._base.param import Param, ValueLike, as_value
from .._data import Records
from .._models.whitebox import ODE
from ._oscillator import Default, Observed, Scales, oscillator


def linear_oscillator(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """A mass, a damper and a spring: the baseline that a nonlinear model has to beat.

        m y'' + c y' + k y = force

    The states are `y` and `v = y'`. `fr.catalog` describes the arguments.

    >>> import numpy as np
    >>> import freerun as fr
    >>> force = np.random.default_rng(0).normal(size=500)
    >>> y = fr.catalog.linear_oscillator(m=2, c=3, k=50).simulate(fr.Data(force, dt=0.05))
    >>> data = fr.Data(force, y, dt=0.05)
    >>> round(fr.catalog.linear_oscillator(data).fit(data, seed=0).params["k"], 1)
    50.0
    """
    return oscillator(lambda x, p: 0.0, {}, {}, data, observe, integrator, substeps, values)


def duffing(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """An oscillator whose spring hardens (`k3 > 0`) or softens.

        m y'' + c y' + k y + k2 y^2 + k3 y^3 = force

    `k2`, which makes the spring asymmetric, is 0 unless given. For two wells, give `k` a negative range.
    `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> fr.catalog.duffing(m=1, c=(0, 1), k=(1, 100), k3=(0, 1e4)).free
    ('c', 'k', 'k3')
    """

    def force(x: Any, p: Any) -> Any:
        return p.k2 * x.y**2 + p.k3 * x.y**3

    defaults: dict[str, Default] = {
        "k2": 0.0,
        # A spring that softened much more than this would have let the mass escape.
        "k3": lambda s: Param(-0.5 * s.stiffness / s.displacement**2, 2 * s.stiffness / s.displacement**2, guess=0),
    }
    return oscillator(force, {}, defaults, data, observe, integrator, substeps, values)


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
    defaults = {"Fc": _friction_level}
    return oscillator(lambda x, p: p.Fc * np.sign(x.v), {}, defaults, data, observe, integrator, substeps, values)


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
        return _times_velocity(x.v, lambda sign: _signed_power(1 - sign * force(x, p) / p.Fc, p.n))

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


def bouc_wen(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """An oscillator with Bouc-Wen hysteresis.

        m y'' + c y' + k y + z = force
        z' = alpha y' - bg |y'| |z|^(n-1) z - bd y' |z|^n

    `bg` and `bd` are the products beta gamma and beta delta, whose factors no data can tell apart. `n` is 1 unless
    given. The two terms in `|z|^n` are really `z_ref |z / z_ref|^n`, where `z_ref` is 1 except in one case: when
    `n` has a range and `bg` and `bd` are both left out, it is fixed at a force typical of the data, so that their
    size does not swing with `n`. `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> fr.catalog.bouc_wen(m=2, c=10, k=5e4, alpha=5e4, bg=(0, 2e3), bd=(-2e3, 2e3), n=(1, 2)).free
    ('bg', 'bd', 'n')
    """

    def rate(x: Any, p: Any) -> Any:
        power = _power(x, p)
        return p.alpha * x.v - p.bg * np.abs(x.v) * power - p.bd * x.v * np.abs(power)

    return oscillator(lambda x, p: x.z, {"z": rate}, _loop(values), data, observe, integrator, substeps, values)


def bouc_wen_baber_noori(
    data: Records | None = None,
    *,
    observe: Observed = "displacement",
    integrator: str | None = None,
    substeps: int | None = None,
    **values: ValueLike,
) -> ODE:
    """Bouc-Wen hysteresis that degrades and pinches as it absorbs the energy `e`.

        m y'' + c y' + k y + z = force
        z' = h (A y' - nu (bg |y'| |z|^(n-1) z + bd y' |z|^n)) / eta
        e' = z y'

        A = alpha + d_alpha e,  nu = 1 + d_nu e,  eta = 1 + d_eta e
        h = 1 - zeta1 exp(-((z sign(y') - q zu) / zeta2)^2),  zu^n = A / (nu (bg + bd))
        zeta1 = zeta (1 - exp(-p e)),  zeta2 = (psi + d_psi e) (lam + zeta1)

    `n` and `z_ref` are as in `bouc_wen`. Fix `zeta` at 0 for no pinching. `fr.catalog` describes the arguments.

    >>> import freerun as fr
    >>> loop = dict(m=1, c=0.2, k=10, alpha=30, bg=4, bd=2, d_alpha=0, d_nu=0, d_eta=(0, 1))
    >>> fr.catalog.bouc_wen_baber_noori(**loop, zeta=(0, 1), p=1, q=0.1, psi=1, d_psi=0, lam=0.5).free
    ('d_eta', 'zeta')
    """

    def rate(x: Any, p: Any) -> Any:
        a, nu, eta = p.alpha + p.d_alpha * x.e, 1 + p.d_nu * x.e, 1 + p.d_eta * x.e
        zeta1 = -p.zeta * np.expm1(-p.p * x.e)
        zeta2 = (p.psi + p.d_psi * x.e) * (p.lam + zeta1)
        # A loop that hardens has no ultimate force. The floor puts its pinch out of reach, where a root would fail.
        ultimate = p.z_ref * (np.maximum(a, 0) / np.maximum(nu * (p.bg + p.bd) * p.z_ref, 1e-12 * p.alpha)) ** (1 / p.n)
        power = _power(x, p)

        def slope(sign: int) -> Any:
            pinch = 1 - zeta1 * np.exp(-(((sign * x.z - p.q * ultimate) / np.maximum(zeta2, 1e-100)) ** 2))
            return pinch * (a - nu * (sign * p.bg * power + p.bd * np.abs(power)))

        return _times_velocity(x.v, slope) / eta

    defaults = _loop(values) | {
        "d_alpha": lambda s: Param(-2 * s.stiffness / s.energy, 2 * s.stiffness / s.energy, guess=0),
        "d_nu": lambda s: Param(0, 20 / s.energy, guess=0),
        "d_eta": lambda s: Param(0, 20 / s.energy, guess=0),
        "zeta": lambda s: Param(0, 1),
        "p": lambda s: Param(0.3 / s.energy, 1000 / s.energy),
        "q": lambda s: Param(0, 0.5),
        "psi": lambda s: Param(1e-3 * s.force, s.force),
        "d_psi": lambda s: Param(0, 0.5 * s.force / s.energy, guess=0),
        "lam": lambda s: Param(0.02, 2),
    }
    rates = {"z": rate, "e": lambda x, p: x.z * x.v}
    return oscillator(lambda x, p: x.z, rates, defaults, data, observe, integrator, substeps, values)


def _power(x: Any, p: Any) -> Any:
    """`|z|^(n-1) z`, with `z` measured against `z_ref`."""
    return p.z_ref * _signed_power(x.z / p.z_ref, p.n)


def _loop(values: Mapping[str, ValueLike]) -> dict[str, Default]:
    """The defaults of the parameters that shape the loop."""
    n = as_value(values.get("n", 1.0), "Parameter 'n'")
    # The units of bg and bd depend on n, and no one range would serve every n unless z were near one.
    is_rescaled = isinstance(n, Param) and not values.keys() & {"bg", "bd", "z_ref"}

    def typical_z(s: Scales) -> float:
        return 0.2 * s.force

    def bend(s: Scales) -> float:
        """The bg at which the loop bends over within the motion's size."""
        reference = typical_z(s) if is_rescaled else as_value(values.get("z_ref", 1.0), "Parameter 'z_ref'")
        ratio = typical_z(s) / _ends(reference)[1]
        return max(ratio ** (1 - exponent) for exponent in _ends(n)) / s.displacement

    return {
        "alpha": lambda s: Param(1e-2 * s.stiffness, 30 * s.stiffness),
        "bg": lambda s: Param(1e-2 * bend(s), 100 * bend(s)),
        "bd": lambda s: Param(-20 * bend(s), 20 * bend(s), guess=0),
        "n": 1.0,
        "z_ref": typical_z if is_rescaled else 1.0,
    }


def _ends(value: float | Param) -> tuple[float, float]:
    return (value.low, value.high) if isinstance(value, Param) else (value, value)


def _signed_power(base: Any, exponent: Any) -> Any:
    """`sign(base) * abs(base)**exponent`, with no jump to trace, and finite at zero for any positive exponent."""
    return base * np.maximum(np.abs(base), 1e-100) ** (exponent - 1)


def _times_velocity(v: Any, slope: Callable[[int], Any]) -> Any:
    """`v * slope(sign(v))`. That is continuous, and written so, it has no switch for the integrator to look for."""
    return np.maximum(v, 0) * slope(1) + np.minimum(v, 0) * slope(-1)
