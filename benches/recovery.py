"""How surely the defaults recover known parameters: each catalogue oscillator, and the Lorenz system.

Each seed has its own input, noise and search. The oscillators' ranges come from their linear fit, which is timed.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp

import freerun as fr
from tests import oscillators

from .timing import print_table, spread

LORENZ = {"sigma": 10.0, "rho": 28.0, "beta": 8 / 3}
Trial = Callable[[int], tuple[Callable[[], fr.ODE], dict[str, float], float]]
"""From a seed: the fit to make, the true values, and the NMSE that they score."""


def oscillator(name: str, seed: int) -> tuple[Callable[[], fr.ODE], dict[str, float], float]:
    observe, make, truth = oscillators.MOTIONS[seed % 3], getattr(fr.catalog, name), oscillators.TRUTHS[name]
    data = oscillators.record(name, observe=observe, seed=seed)
    floor = make(observe=observe, **truth).score(fr.Data(data.u, data.y, dt=data.dt, hold="smooth")).nmse
    return lambda: make(data, observe=observe).fit(data, seed=seed, progress=False), truth, floor


def lorenz(seed: int) -> tuple[Callable[[], fr.ODE], dict[str, float], float]:
    """Fifty time units of the first state alone, with noise of 0.5."""

    def rates(a: float, b: float, c: float, sigma: float, rho: float, beta: float) -> list[float]:
        return [sigma * (b - a), a * (rho - c) - b, a * b - beta * c]

    random, t = np.random.default_rng(seed), np.arange(0, 50, 0.02)
    start = random.normal([-6, -8, 22])
    clean = solve_ivp(lambda _, x: rates(*x, **LORENZ), (0, 50), start, t_eval=t, rtol=1e-8, atol=1e-8).y[0]
    data = fr.Data(None, clean + random.normal(0, 0.5, len(t)), t=t)
    states, ranges = (
        {"a": (-30, 30), "b": (-30, 30), "c": (0, 60)},
        {"sigma": (1, 30), "rho": (5, 60), "beta": (0.5, 10)},
    )
    model = fr.ODE(lambda x, u, p: rates(*x, *p), states, ranges, outputs=["a"])
    return lambda: model.fit(data, seed=seed, progress=False), LORENZ, np.nan


def rows(seeds: int) -> Iterator[list[object]]:
    trials: dict[str, Trial] = {name: partial(oscillator, name) for name in oscillators.TRUTHS} | {"Lorenz": lorenz}
    for name, trial in trials.items():
        errors, seconds, found = [], [], 0
        for fit, truth, floor in map(trial, range(seeds)):
            start = time.perf_counter()
            fitted = fit()
            seconds.append(time.perf_counter() - start)
            errors.append(max(100 * abs(fitted.params[key] / value - 1) for key, value in truth.items()))
            found += np.mean([*fitted.report.nmse.values()]) <= 1.01 * floor
        yield [name, "" if np.isnan(floor) else f"{found} of {seeds}", spread(errors), spread(seconds)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=9)
    print_table(
        ["Model", "As good as the truth", "Worst parameter's error, %", "Seconds"], rows(parser.parse_args().seeds)
    )
