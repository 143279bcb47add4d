"""Physical models of the cascaded tanks: Torricelli's law and an overflow, with any choice of further effects.

`fr.catalog.cascaded_tanks` is one of them, and its docstring explains the terms that all share.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

import freerun as fr

FULL = 10.0
CUSHION = 2.0

CHOSEN = ("pump offset", "outlet height", "sensor square", "sensor cube", "backlash", "lower brim")
"""The effects in the catalogue's model."""

_COMMON = {
    "pump_gain": (0.01, 0.2),
    "upper_outlet": (0.01, 0.2),
    "transfer": (0.2, 5.0),
    "lower_outlet": (0.01, 0.2),
    "spill_share": (0.0, 1.0),
}

# Each effect's parameters: the range, then the value that switches it off.
EFFECTS = {
    "pump offset": {"pump_offset": ((-2.0, 2.0), 0.0)},
    "pump curve": {"pump_bend": ((-0.15, 0.15), 0.0)},
    "pump lag": {"pump_time": ((2.0, 30.0), 0.0)},
    "spill curve": {"spill_bend": ((-5.0, 10.0), 0.0)},
    # The upper level is not measured, so unless that tank empties, a drop to its outlet only changes its units.
    "outlet height": {"lower_drop": ((0.0, 10.0), 0.0)},
    "losses": {"upper_loss": ((-0.02, 0.02), 0.0), "lower_loss": ((-0.02, 0.02), 0.0)},
    "sensor offset": {"sensor_offset": ((-3.0, 3.0), 0.0)},
    "sensor square": {"sensor_square": ((-0.15, 0.15), 0.0)},
    "sensor cube": {"sensor_cube": ((-0.03, 0.03), 0.0)},
    "lower brim": {"lower_brim": ((7.0, 14.0), FULL)},
    "backlash": {"backlash": ((0.0, 0.5), 0.0)},
}


def variant(effects: Collection[str], **stepping: Any) -> fr.ODE:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        drive = x.drive if "pump lag" in effects else u.pump
        inflow = p.pump_gain * np.maximum(drive - p.pump_offset + p.pump_bend * (drive - 3) ** 2, 0)
        outflow = p.upper_outlet * np.sqrt(x.upper) + p.upper_loss * x.upper
        drain = p.lower_outlet * np.sqrt(x.lower + p.lower_drop) + p.lower_loss * x.lower
        upper = np.minimum(inflow - outflow, (FULL - x.upper) / CUSHION)
        spill = inflow - outflow - upper
        caught = spill * np.clip(p.spill_share + p.spill_bend * spill, 0, 1)
        lower = np.minimum(p.transfer * (outflow + caught) - drain, (p.lower_brim - x.lower) / CUSHION)
        rates = {"upper": upper, "lower": lower}
        if "pump lag" in effects:
            rates["drive"] = (u.pump - x.drive) / p.pump_time
        if "backlash" in effects:
            rates["slack"] = np.clip(lower, (-p.backlash - x.slack) / CUSHION, (p.backlash - x.slack) / CUSHION)
        return rates

    def sensor(x: Any, u: Any, p: Any) -> dict[str, Any]:
        level = x.lower - x.slack if "backlash" in effects else x.lower
        bend = (level - FULL / 2) ** 2 * (p.sensor_square + p.sensor_cube * (level - FULL / 2))
        return {"level": np.minimum(level + p.sensor_offset + bend, FULL)}

    params: dict[str, Any] = dict(_COMMON)
    for effect, own in EFFECTS.items():
        params |= {name: span if effect in effects else off for name, (span, off) in own.items()}
    states = dict.fromkeys(["upper", "lower"], (0.0, FULL))
    states |= {"drive": (0.0, FULL)} if "pump lag" in effects else {}
    states |= {"slack": (-0.5, 0.5)} if "backlash" in effects else {}
    limits = dict.fromkeys(["upper", "lower"], (0.0, None))
    return fr.ODE(equations, states, params, ["pump"], sensor, limits=limits, **stepping)
