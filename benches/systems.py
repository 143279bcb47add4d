"""The equations that several benchmarks share, written as a user would write them."""

from typing import Any

import numpy as np

import freerun as fr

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
    """Without the catalogue's exponent, which the peers' kernels would pay for."""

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
