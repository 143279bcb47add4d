"""Models of the rig in `fr.datasets.cascaded_tanks`: a pump fills a tank that drains into a second.

Times are in seconds, and levels in the sensor's volts. In each model, a keyword replaces the default range of the
parameter or initial state of that name: a number fixes it, and a `(low, high)` pair or a `Param` is estimated.
"""

from typing import Any

import numpy as np

from .._param import ValueLike
from .._whitebox import ODE

_FULL = 10.0
"""The level of a full upper tank, and the sensor's highest reading."""


def tanks_model_1(*, integrator: str | None = None, substeps: int | None = None, **values: ValueLike) -> ODE:
    """Worden et al.'s Model 1 (eq. 32): Torricelli's law in each tank, and an overflow from the upper one.

        upper' = k4 pump - k1 sqrt(upper)
        lower' = gain k1 sqrt(upper) - k3 sqrt(lower) + (spill pump, while the upper tank is full)

    The input is `pump` and the output is `lower`. The printed equations give the paper's figures once the levels
    are held within 0 to 10, the lower tank has its own gain on what flows in (as in eq. 31), and the overflow has
    its own coefficient.
    """
    return _worden(False, integrator, substeps).with_params(**values)


def tanks_model_2(*, integrator: str | None = None, substeps: int | None = None, **values: ValueLike) -> ODE:
    """Worden et al.'s Model 2 (eq. 33), which adds to `tanks_model_1` a loss in proportion to each level.

        outflow = k1 sqrt(upper) - k5 upper
        upper' = k4 pump - outflow
        lower' = gain outflow - k3 sqrt(lower) + k6 lower + (spill pump, while the upper tank is full)

    The overflow starts with a jump, which makes the cost jagged, so fits from different seeds differ a little.
    """
    return _worden(True, integrator, substeps).with_params(**values)


def _worden(has_losses: bool, integrator: str | None, substeps: int | None) -> ODE:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        outflow = p.k1 * np.sqrt(x.upper) - (p.k5 * x.upper if has_losses else 0)
        drain = p.k3 * np.sqrt(x.lower) - (p.k6 * x.lower if has_losses else 0)
        overflow = np.where(x.upper >= _FULL, p.spill * u.pump, 0)
        return {"upper": p.k4 * u.pump - outflow, "lower": p.gain * outflow - drain + overflow}

    params = dict.fromkeys(["k1", "k3", "k4", "spill"], (0.0, 0.5)) | {"gain": (0.1, 10.0)}
    params |= dict.fromkeys(["k5", "k6"] if has_losses else [], (-0.1, 0.1))
    levels = dict.fromkeys(["upper", "lower"], (0.0, _FULL))
    return ODE(equations, levels, params, ["pump"], ["lower"], limits=levels, integrator=integrator, substeps=substeps)
