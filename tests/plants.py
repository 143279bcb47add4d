"""Small systems with known answers."""

import numpy as np
import scipy.signal

import freerun as fr


def lag(a=(0.1, 10), b=(0.1, 10), start=0.0, **options):
    """x' = -a x + b u"""
    return fr.ODE(lambda x, u, p: {"x": -p.a * x.x + p.b * u.u}, {"x": start}, {"a": a, "b": b}, ["u"], **options)


def lag_response(u, dt, a=1.0, b=1.0, start=0.0):
    """Exact, for a held input."""
    pole = np.exp(-a * dt)
    return scipy.signal.lfilter([0, b * (1 - pole) / a], [1, -pole], u) + start * pole ** np.arange(len(u))


def steps(samples=400, seed=0):
    return np.repeat(np.random.default_rng(seed).uniform(-1, 1, samples // 10 + 1), 10)[:samples]


def lag_record(samples=400, seed=0, noise=0.0, start=0.0):
    u = steps(samples, seed)
    y = lag_response(u, 0.1, start=start) + np.random.default_rng(seed + 100).normal(0, noise, samples)
    return fr.Data(u, y, dt=0.1)


def quadratic(start=0.0):
    """y[k] = a y[k-1] + b u[k-1] + c u[k-2]^2"""
    return fr.Discrete(
        lambda x, u, p: {"y": p.a * x.y + p.b * u.u + p.c * x.past**2, "past": u.u},
        states={"y": start, "past": 0.0},
        params={"a": (-0.95, 0.95), "b": (-3, 3), "c": (-3, 3)},
        inputs=["u"],
        outputs=["y"],
    )


QUADRATIC_TRUTH = {"a": 0.5, "b": 1.0, "c": 0.1}


def quadratic_signals(samples=500, seed=0, start=0.0):
    u = np.random.default_rng(seed).uniform(-1, 1, samples)
    drive = np.r_[start, u[:-1] + 0.1 * np.r_[0, u[:-2] ** 2]]
    return u, scipy.signal.lfilter([1], [1, -0.5], drive)
