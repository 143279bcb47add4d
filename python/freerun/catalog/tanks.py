"""Models of the rig in `fr.datasets.cascaded_tanks`: a pump fills a tank that drains into a second.

Times are in seconds, and levels in the sensor's volts. In each model, a keyword replaces the default range of the
parameter or initial state of that name: a number fixes it, and a `(low, high)` pair or a `Param` is estimated.
"""

from typing import Any

import numpy as np

from .._base.param import ValueLike
from .._models.whitebox import ODE

_FULL = 10.0
"""The level of a full upper tank, and the sensor's highest reading."""
_CUSHION = 2.0
"""The time constant with which a state meets its stop. Half a sample is too short to show, yet not stiff."""


def cascaded_tanks(*, integrator: str | None = None, substeps: int | None = None, **values: ValueLike) -> ODE:
    """The tanks with the flaws of a real pump and sensor. The input is `pump` and the output is `level`.

    The pump delivers nothing below an offset. Each tank drains by Torricelli's law, the lower through an outlet
    below its level's zero. A full upper tank spills its excess inflow, and the lower tank catches a share:

        inflow = pump_gain max(pump - pump_offset, 0)
        outflow = upper_outlet sqrt(upper)
        drain = lower_outlet sqrt(lower + lower_drop)
        upper' = inflow - outflow, stopping at 10
        spill = inflow - outflow - upper'
        lower' = transfer (outflow + spill_share spill) - drain, stopping at lower_brim

    The sensor sticks when the level turns, follows a cubic curve about mid-scale, and saturates:

        slack' = lower', stopping at -backlash and backlash
        d = lower - slack - 5
        level = min(5 + d + sensor_square d^2 + sensor_cube d^3, 10)

    To stop at `b`, a state `x` moves towards it no faster than `|b - x| / 2 s`. So no derivative jumps, and the
    cost has no steps. The effects were chosen by blocked cross-validation on the benchmark's training record.
    That record stays above 2.9 V, where the fitted curve turns back, so the fitted model cannot read lower.
    """

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        inflow = p.pump_gain * np.maximum(u.pump - p.pump_offset, 0)
        outflow = p.upper_outlet * np.sqrt(x.upper)
        drain = p.lower_outlet * np.sqrt(x.lower + p.lower_drop)
        upper = np.minimum(inflow - outflow, (_FULL - x.upper) / _CUSHION)
        spill = inflow - outflow - upper
        lower = np.minimum(p.transfer * (outflow + p.spill_share * spill) - drain, (p.lower_brim - x.lower) / _CUSHION)
        slack = np.clip(lower, (-p.backlash - x.slack) / _CUSHION, (p.backlash - x.slack) / _CUSHION)
        return {"upper": upper, "lower": lower, "slack": slack}

    def sensor(x: Any, u: Any, p: Any) -> dict[str, Any]:
        d = x.lower - x.slack - _FULL / 2
        return {"level": np.minimum(_FULL / 2 + d + p.sensor_square * d**2 + p.sensor_cube * d**3, _FULL)}

    params = {
        "pump_gain": (0.01, 0.2),
        "pump_offset": (-2.0, 2.0),
        "upper_outlet": (0.01, 0.2),
        "spill_share": (0.0, 1.0),
        "transfer": (0.2, 5.0),
        "lower_outlet": (0.01, 0.2),
        "lower_drop": (0.0, 10.0),
        "lower_brim": (7.0, 14.0),
        "backlash": (0.0, 0.5),
        "sensor_square": (-0.15, 0.15),
        "sensor_cube": (-0.03, 0.03),
    }
    states = {"upper": (0.0, _FULL), "lower": (0.0, _FULL), "slack": (-0.5, 0.5)}
    limits = dict.fromkeys(["upper", "lower"], (0.0, None))
    model = ODE(equations, states, params, ["pump"], sensor, limits=limits, integrator=integrator, substeps=substeps)
    return model.with_params(**values)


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
