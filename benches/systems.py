"""The equations that several benchmarks share, written as a user would write them."""

from typing import Any

import freerun as fr
import numpy as np

BOUC_WEN_TRUTH = {"m": 2.0, "c": 10.0, "k": 5e4, "alpha": 5e4, "bg": 800.0, "bd": -1100.0}
BOUC_WEN_RANGES = {
    "m": (1.5, 2.5),
    "c": (5, 30),
    "k": (1e4, 1e6),
    "alpha": (1e4, 1e6),
    "bg": (-2e3, 2e3),
    "bd": (-2e3, 2e3),
}
"""Table 2 of Worden et al."""


def bouc_wen(**stepping: Any) -> fr.ODE:
    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        return {
            "y": x.v,
            "v": (u.force - p.c * x.v - p.k * x.y - x.z) / p.m,
            "z": p.alpha * x.v - p.bg * np.abs(x.v) * x.z - p.bd * x.v * np.abs(x.z),
        }

    return fr.ODE(equations, dict.fromkeys("yvz", 0.0), BOUC_WEN_RANGES, ["force"], ["y"], **stepping)


def chirp_record(seed: int = 0) -> fr.Data:
    """The paper's training record: a 1000 N chirp from 2 to 75 Hz, for 2 s at 15 kHz, with 8e-6 m of noise."""
    t = np.arange(30_000) / 15e3
    force = 1000 * np.sin(2 * np.pi * t * (2 + 73 * t / 4))
    clean = bouc_wen().with_params(**BOUC_WEN_TRUTH).simulate(fr.Data(force, t=t, hold="smooth"))
    return fr.Data(force, clean + np.random.default_rng(seed).normal(0, 8e-6, len(t)), dt=1 / 15e3)


def tanks(has_losses: bool, **stepping: Any) -> fr.ODE:
    """Worden et al.'s Model 1 (eq. 32), or Model 2 (eq. 33), which adds a loss in proportion to each level.

    The printed equations give the paper's figures once the levels are held within 0 to 10, the lower tank
    has its own gain on what flows in (as in eq. 31), and the overflow has its own coefficient.
    """

    def equations(x: Any, u: Any, p: Any) -> dict[str, Any]:
        outflow = p.k1 * np.sqrt(x.upper) - (p.k5 * x.upper if has_losses else 0)
        drain = p.k3 * np.sqrt(x.lower) - (p.k6 * x.lower if has_losses else 0)
        overflow = np.where(x.upper >= 10, p.spill * u.pump, 0)
        return {"upper": p.k4 * u.pump - outflow, "lower": p.gain * outflow - drain + overflow}

    params = dict.fromkeys(["k1", "k3", "k4", "spill"], (0.0, 0.5)) | {"gain": (0.1, 10.0)}
    params |= dict.fromkeys(["k5", "k6"] if has_losses else [], (-0.1, 0.1))
    levels = dict.fromkeys(["upper", "lower"], (0.0, 10.0))
    return fr.ODE(equations, levels, params, ["pump"], ["lower"], limits=levels, **stepping)
