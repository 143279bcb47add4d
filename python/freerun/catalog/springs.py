"""Oscillators whose force depends on the present motion alone."""

from typing import Any

from .._base.param import Param, ValueLike
from .._data import Records
from .._models.whitebox import ODE
from ._oscillator import Default, Observed, oscillator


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
