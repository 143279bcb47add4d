"""Simulated plants, each with a white box that leaves some of its physics out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import freerun as fr
from freerun._base.arrays import Array


class Plant(NamedTuple):
    equations: Callable[[Any, Any, Any], dict[str, Any]]
    """The white box is these with the parameter `extra` at zero. The first state is measured."""
    states: dict[str, float]
    truth: dict[str, float]
    excitation: Callable[[int, int], Array]
    """From a length and a seed."""
    dt: float

    def white(self) -> fr.ODE:
        ranges = {name: (value / 10, value * 10) for name, value in self.truth.items()}
        return fr.ODE(self.equations, self.states, ranges | {"extra": 0.0}, ["u"], [next(iter(self.states))])

    def record(self, seed: int, samples: int = 1000) -> fr.Data:
        """With 2 % noise."""
        u = self.excitation(samples, seed)
        y = self.white().with_params(**self.truth, extra=1.0).simulate(fr.Data(u, dt=self.dt))
        return fr.Data(u, y + np.random.default_rng(seed).normal(0, 0.02 * y.std(), samples), dt=self.dt, hold="zoh")


def _noise(rms: float, top: float) -> Callable[[int, int], Array]:
    return lambda samples, seed: fr.signals.noise(samples, rms=rms, band=(0.002, top), seed=seed)


def _steps(low: float, high: float, hold: int) -> Callable[[int, int], Array]:
    return lambda samples, seed: np.repeat(np.random.default_rng([seed, 1]).uniform(low, high, samples // hold), hold)


PLANTS = {
    "Spring that hardens": Plant(
        lambda x, u, p: {"y": x.v, "v": p.b * u.u - p.c * x.v - p.k * x.y - p.extra * 0.3 * x.y**3},
        {"y": 0.0, "v": 0.0},
        {"b": 1.0, "c": 0.5, "k": 1.0},
        _noise(1.0, 0.12),
        0.4,
    ),
    "Motor with dry friction": Plant(
        lambda x, u, p: {
            "w": p.k * x.i - p.c * x.w - p.extra * 0.4 * np.tanh(8 * x.w),
            "i": p.r * (u.u - x.i - 0.3 * x.w),
        },
        {"w": 0.0, "i": 0.0},
        {"k": 1.0, "c": 0.3, "r": 3.0},
        _steps(-1.5, 1.5, 20),
        0.2,
    ),
    "Heater that radiates, with a slow sensor": Plant(
        lambda x, u, p: {"s": p.lag * (x.T - x.s), "T": p.b * u.u - p.a * x.T - p.extra * 0.02 * ((1 + x.T) ** 4 - 1)},
        {"s": 0.0, "T": 0.0},
        {"lag": 0.5, "b": 0.8, "a": 0.1},
        _steps(0, 1, 25),
        0.5,
    ),
    "Tank with a curved valve": Plant(
        lambda x, u, p: {"h": p.b * (u.u + p.extra * 0.8 * u.u * (u.u - 1)) - p.a * np.sqrt(x.h)},
        {"h": 1.0},
        {"b": 0.4, "a": 0.15},
        _steps(0.2, 1, 20),
        1.0,
    ),
    "Pendulum with drag": Plant(
        lambda x, u, p: {"y": x.v, "v": p.b * u.u - p.c * x.v - p.g * np.sin(x.y) - p.extra * 0.8 * x.v * np.abs(x.v)},
        {"y": 0.0, "v": 0.0},
        {"b": 1.0, "c": 0.1, "g": 1.0},
        _noise(0.4, 0.15),
        0.4,
    ),
    "Lag with a sensor that saturates": Plant(
        lambda x, u, p: {"y": p.fast * (x.z - p.extra * (x.z - np.tanh(x.z)) - x.y), "z": p.b * u.u - p.a * x.z},
        {"y": 0.0, "z": 0.0},
        {"fast": 2.0, "b": 0.4, "a": 0.2},
        _steps(-1, 1, 10),
        0.5,
    ),
    "Nothing left out": Plant(
        lambda x, u, p: {"h": p.b * u.u - p.a * np.sqrt(x.h)},
        {"h": 1.0},
        {"b": 0.4, "a": 0.15},
        _steps(0.2, 1, 20),
        1.0,
    ),
}
