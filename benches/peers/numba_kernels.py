"""The fastest peer: RK4 in numba, with the candidates as the vectorised inner loop.

A model is a function `(states, input, parameters) -> derivatives` on tuples, which numba inlines. Fast-math
is on, since it is faster.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

compiled = numba.njit(fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")


def bouc_wen(y: float, v: float, z: float, force: float, p: Any) -> tuple[float, float, float]:
    m, c, k, alpha, bg, bd = p
    return v, (force - c * v - k * y - z) / m, alpha * v - bg * abs(v) * z - bd * v * abs(z)


def stribeck(y: float, v: float, z: float, force: float, p: Any) -> tuple[float, float, float]:
    """An oscillator with smoothed Stribeck friction, driven through a lag."""
    m, k, sliding, extra, speed, lag = p
    friction = (sliding + extra * np.exp(-((v / speed) ** 2))) * np.tanh(100 * v)
    return v, (z - k * y - friction) / m, (force - z) / lag


def kernels(rates: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`cost(candidates, u, y, h)` and `simulate(parameters, u, h)`, for three states and six parameters."""
    f = inlined(rates)

    @inlined
    def step(y: float, v: float, z: float, start: float, end: float, h: float, p: Any) -> Any:
        middle = 0.5 * (start + end)
        a = f(y, v, z, start, p)
        b = f(y + 0.5 * h * a[0], v + 0.5 * h * a[1], z + 0.5 * h * a[2], middle, p)
        c = f(y + 0.5 * h * b[0], v + 0.5 * h * b[1], z + 0.5 * h * b[2], middle, p)
        d = f(y + h * c[0], v + h * c[1], z + h * c[2], end, p)
        return (
            y + h / 6 * (a[0] + 2 * (b[0] + c[0]) + d[0]),
            v + h / 6 * (a[1] + 2 * (b[1] + c[1]) + d[1]),
            z + h / 6 * (a[2] + 2 * (b[2] + c[2]) + d[2]),
        )

    @compiled
    def cost(candidates: Any, u: Any, measured: Any, h: float) -> Any:
        n = len(candidates)
        p0, p1, p2 = candidates[:, 0].copy(), candidates[:, 1].copy(), candidates[:, 2].copy()
        p3, p4, p5 = candidates[:, 3].copy(), candidates[:, 4].copy(), candidates[:, 5].copy()
        y, v, z, total = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
        for k in range(len(u)):
            start, end, target = u[k], u[min(k + 1, len(u) - 1)], measured[k]
            for i in range(n):
                total[i] += (y[i] - target) ** 2
                y[i], v[i], z[i] = step(
                    y[i], v[i], z[i], start, end, h, (p0[i], p1[i], p2[i], p3[i], p4[i], p5[i])
                )
        return total * (100 / (len(u) * measured.var()))

    @compiled
    def simulate(p: Any, u: Any, h: float) -> Any:
        outputs, y, v, z = np.empty(len(u)), 0.0, 0.0, 0.0
        for k in range(len(u)):
            outputs[k] = y
            y, v, z = step(y, v, z, u[k], u[min(k + 1, len(u) - 1)], h, p)
        return outputs

    return cost, simulate
