"""The catalogue's oscillators, written again for SciPy as the textbooks have them, and records of their motion."""

import math

import numpy as np
from scipy.integrate import solve_ivp

import freerun as fr

MOTIONS = ["displacement", "velocity", "acceleration"]
LINEAR = {"m": 2.0, "c": 1.5, "k": 80.0}
LOOP = LINEAR | {"alpha": 120.0, "bg": 9.0, "bd": -3.0}
DEGRADING = {"d_alpha": -0.1, "d_nu": 0.004, "d_eta": 0.002}
PINCHING = {"zeta": 0.8, "p": 0.05, "q": 0.15, "psi": 3.0, "d_psi": 0.005, "lam": 0.5}
TRUTHS = {
    "linear_oscillator": LINEAR,
    "duffing": LINEAR | {"k3": 150.0},
    "bouc_wen": LOOP,
    "bouc_wen_baber_noori": LOOP | DEGRADING | PINCHING,
    "coulomb": LINEAR | {"Fc": 2.0},
    "dahl": LINEAR | {"Fc": 5.0, "sigma0": 60.0},
    "lugre": LINEAR | {"Fc": 4.0, "Fs": 7.0, "vs": 0.4, "sigma0": 100.0, "sigma1": 6.0},
}


def element(name, y, v, z, e, p):
    """The nonlinear force, and the rate of z."""
    sign, n = np.sign(v), p.get("n", 2 if name == "lugre" else 1)
    if name == "duffing":
        return p.get("k2", 0) * y**2 + p["k3"] * y**3, 0
    if name == "coulomb":
        return p["Fc"] * sign, 0
    if name == "dahl":
        gap = 1 - sign * p["sigma0"] * z / p["Fc"]
        return p["sigma0"] * z, v * np.sign(gap) * abs(gap) ** n
    if name == "lugre":
        level = p["Fc"] + (p["Fs"] - p["Fc"]) * math.exp(-(abs(v / p["vs"]) ** n))
        rate = v * (1 - sign * p["sigma0"] * z / level)
        return p["sigma0"] * z + p["sigma1"] * rate, rate
    if name == "linear_oscillator":
        return 0, 0
    shape = (p["bg"] * sign * np.sign(z) + p["bd"]) * abs(z) ** n
    if name == "bouc_wen":
        return z, v * (p["alpha"] - shape)
    a, nu, eta = p["alpha"] + p["d_alpha"] * e, 1 + p["d_nu"] * e, 1 + p["d_eta"] * e
    depth = p["zeta"] * (1 - math.exp(-p["p"] * e))
    width = (p["psi"] + p["d_psi"] * e) * (p["lam"] + depth)
    ultimate = (a / nu / (p["bg"] + p["bd"])) ** (1 / n)
    return z, (1 - depth * math.exp(-((z * sign - p["q"] * ultimate) ** 2) / width**2)) / eta * v * (a - nu * shape)


def solved(name, p, force, t):
    """Displacement, velocity and acceleration, in columns."""

    def rates(time, state):
        y, v, z, _ = state
        nonlinear, z_rate = element(name, *state, p)
        return [v, (force(time) - p["c"] * v - p["k"] * y - nonlinear) / p["m"], z_rate, z * v]

    start = [p.get(state, 0.0) for state in "yvze"]
    states = solve_ivp(rates, t[[0, -1]], start, t_eval=t, rtol=1e-9, atol=1e-11).y.T
    return np.c_[states[:, :2], [rates(*point)[1] for point in zip(t, states, strict=True)]]


def record(name, truth=None, *, observe="displacement", seed=0, samples=1500, noise=0.01):
    """The response to tones around the resonance, whose level swells and fades, with noise as a share of it."""
    random, t = np.random.default_rng(seed), 0.03 * np.arange(samples)
    tones = np.sin(np.outer(t, random.uniform(0.5, 16, 40)) + random.uniform(0, 2 * np.pi, 40)).sum(axis=1)
    # Friction shows best in a motion that it nearly stops.
    level = 5 if "Fc" in TRUTHS[name] else 15
    force = level * tones / tones.std() * (1 - 0.6 * np.cos(0.5 * t))
    model = getattr(fr.catalog, name)(observe=observe, **(truth or TRUTHS[name]))
    clean = model.simulate(fr.Data(force, dt=0.03, hold="smooth"))
    return fr.Data(force, clean + noise * clean.std(axis=0) * random.normal(size=clean.shape), dt=0.03)
