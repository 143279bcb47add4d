"""Oscillators with a hysteretic force `z`, which remembers the path that the motion took."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.param import Param, ValueLike, as_value
from .._data import Records
from .._models.whitebox import ODE
from ._oscillator import Default, Observed, oscillator, signed_power, times_velocity
from ._scales import Scales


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

        return times_velocity(x.v, slope) / eta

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
    return p.z_ref * signed_power(x.z / p.z_ref, p.n)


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
