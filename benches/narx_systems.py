"""Difference equations with known terms, and the continuous plants of Billings and Mao."""

from typing import NamedTuple

import numpy as np
import scipy.signal

import freerun as fr
from freerun._base.arrays import Array


class Known(NamedTuple):
    terms: dict[str, float]
    lags: int
    degree: int
    """The lags and degree that a user might state, which are wider than the terms need."""
    low: float = -1.0
    high: float = 1.0
    colour: float = 0.0
    """The pole of the filter that the uniform input goes through."""

    def record(self, seed: int, samples: int = 1000, noise: float = 0.05) -> fr.Data:
        """`noise` is white, on the output, as a share of its standard deviation."""
        model, random = fr.NARX(terms=self.terms), np.random.default_rng(seed)
        u = random.uniform(self.low, self.high, (samples + 100, len(model.inputs)))
        u = scipy.signal.lfilter([(1 - self.colour**2) ** 0.5], [1, -self.colour], u, axis=0)
        y = model.simulate(fr.Data(u))[100:]
        return fr.Data(u[100:].squeeze(), y + random.normal(0, noise * y.std(), samples))


KNOWN = {
    "quadratic input": Known({"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1}, 3, 3),
    "bilinear": Known({"y[k-1]": 0.5, "y[k-1]*u[k-2]": 0.3, "u[k-1]": 0.8, "u[k-3]^2": 0.4}, 4, 3),
    "resonant Hammerstein": Known({"y[k-1]": 1.5, "y[k-2]": -0.7, "u[k-1]": 1.0, "u[k-2]": 0.5, "u[k-1]^3": 0.6}, 4, 3),
    "Duffing map": Known({"y[k-1]": 1.6, "y[k-2]": -0.85, "y[k-1]^3": -0.1, "u[k-1]": 0.2}, 4, 3, colour=0.5),
    "offset and square": Known(
        {"y[k-1]": 0.5, "u[k-2]": 0.8, "u[k-1]^2": 1.0, "y[k-2]^2": -0.05, "1": 0.5}, 4, 2, colour=0.5
    ),
    "alternating": Known(
        {"y[k-1]": -1.7, "y[k-2]": -0.8, "u[k-1]": 1.0, "u[k-2]": 0.8, "y[k-1]*u[k-1]": 0.1}, 4, 3, -0.5, 0.5
    ),
    "positive input": Known({"y[k-1]": 0.9, "y[k-1]^2": -0.1, "u[k-1]": 0.4, "y[k-2]*u[k-2]": -0.2}, 3, 3, 0.0, 1.0),
    "two inputs": Known({"y[k-2]": 0.6, "u1[k-1]": 0.7, "u1[k]*u2[k-2]": 0.5, "y[k-1]*u2[k-1]^2": -0.3}, 3, 3),
    "slow and cubic": Known(
        {"y[k-1]": 0.95, "y[k-1]^3": -0.05, "u[k-2]": 0.1, "u[k-1]*u[k-3]": 0.03}, 4, 3, colour=0.8
    ),
}


class Plant(NamedTuple):
    numerator: list[float]
    denominator: list[float]
    dt: float
    lags: int
    cutoff1: float
    is_hammerstein: bool = False

    def response(self, u: Array) -> Array:
        """From rest, with the linear part's input joined by straight lines between the samples."""
        drive = u + 0.5 * u**2 if self.is_hammerstein else u
        return scipy.signal.lsim((self.numerator, self.denominator), drive, self.dt * np.arange(len(u)))[1]

    def records(self, seed: int, noise: float = 0.0, ticks: int = 5) -> tuple[fr.Data, fr.Data]:
        """400 samples for training, with noise as a share of the output's spread, and the next 400 without."""
        random = np.random.default_rng(seed)
        binary = fr.signals.prbs(800, self.dt, rms=3, seed=seed, clock_rate=1 / (ticks * self.dt))
        u = random.uniform(-1, 1, 800) if self.is_hammerstein else binary
        y = self.response(u)
        noisy = y[:400] + random.normal(0, noise * y.std(), 400)
        return fr.Data(u[:400], noisy, dt=self.dt), fr.Data(u[400:], y[400:], dt=self.dt)


PLANTS = {
    "heat exchanger": Plant([0.8], [900, 420, 43, 1], 2.0, 3, 0.999),
    "third order": Plant([458], [1, 31, 259, 229], 0.05, 4, 0.9998),
    "Hammerstein": Plant([256 * 0.976, 256], [26.27, 36.31, 10.14, 1], 1.0, 3, 0.9998, True),
}
