"""What every oscillator shares: a mass, a damper and a spring, how they are observed, and where ranges come from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._base.errors import FreerunError, unknown_name
from .._base.param import Param, ValueLike, as_value
from .._data import Records, as_records
from .._models.whitebox import ODE
from ._scales import MOTIONS, Scales, scales_of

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

    Args:
        force: What the model adds to the damper and the spring.
        rates: The derivative of each state that it adds.
        defaults: The parameters that it adds.
    """
    observed = _as_motions(observe)
    states, params = _resolved(dict.fromkeys(["y", "v", *rates], 0.0), _LINEAR | {**defaults}, values, data, observed)

    def hidden(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"restoring_force": p.c * x.v + p.k * x.y + force(x, p)}

    def acceleration(x: Any, u: Any, p: Any) -> Any:
        return (u.force - hidden(x, u, p)["restoring_force"]) / p.m

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {"y": x.v, "v": acceleration(x, u, p)} | {name: rate(x, p) for name, rate in rates.items()}

    def outputs(x: Any, u: Any, p: Any) -> dict[str, Any]:
        motions = dict(zip(MOTIONS, (x.y, x.v, acceleration(x, u, p)), strict=True))
        return {name: motions[name] for name in observed}

    return ODE(equations, states, params, ["force"], outputs, hidden=hidden, integrator=integrator, substeps=substeps)


def signed_power(base: Any, exponent: Any) -> Any:
    """`sign(base) * abs(base)**exponent`, with no jump to trace, and finite at zero for any positive exponent."""
    return base * np.maximum(np.abs(base), 1e-100) ** (exponent - 1)


def times_velocity(v: Any, slope: Callable[[int], Any]) -> Any:
    """`v * slope(sign(v))`. That is continuous, and written so, it has no switch for the integrator to look for."""
    return np.maximum(v, 0) * slope(1) + np.minimum(v, 0) * slope(-1)


def _as_motions(observe: Any) -> tuple[str, ...]:
    names = tuple(observe) if isinstance(observe, list | tuple) else (observe,)
    for name in names:
        if not isinstance(name, str) or name not in MOTIONS:
            raise unknown_name("motion to observe", name, MOTIONS)
    if not names or len(set(names)) < len(names):
        raise FreerunError(f"observe must name one or more of {list(MOTIONS)}, once each, not {observe!r}.")
    return names


def _resolved(
    states: Mapping[str, float],
    defaults: Mapping[str, Default],
    values: Mapping[str, ValueLike],
    data: Records | None,
    observed: tuple[str, ...],
) -> tuple[dict[str, ValueLike], dict[str, ValueLike]]:
    """The initial states and the parameters. The linear fit is made only if some range needs it."""
    for name in values.keys() - defaults.keys() - states.keys():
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
        scales = scales_of(records, observed, given)
        params |= {name: params[name](scales) for name in missing}
    return {name: given.get(name, rest) for name, rest in states.items()}, params
