"""Wiener-Hammerstein systems with known blocks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import cheby1, lfilter

import freerun as fr
from freerun._base.arrays import Array

Filter = tuple[Array, Array]


class System(NamedTuple):
    first: Filter
    curve: Callable[[Array], Array]
    last: Filter

    def response(self, u: Array, noise: Array | float = 0.0) -> Array:
        """From rest, with `noise` added before the curve."""
        return lfilter(*self.last, self.curve(lfilter(*self.first, u) + noise))

    def record(self, seed: int, samples: int = 2000, noise: float = 0.0) -> fr.Data:
        """For a white input. `noise` is on the output, as a share of its spread."""
        random = np.random.default_rng(seed)
        y = self.response(u := random.normal(size=samples))
        return fr.Data(u, y + random.normal(0, noise * y.std(), samples))

    def with_process_noise(self, seed: int, samples: int, size: float, pole: float) -> fr.Data:
        """With first-order noise of that standard deviation before the curve, and a little on the output."""
        u, white, sensor = np.random.default_rng(seed).normal(size=(3, samples))
        noise = lfilter([size * (1 - pole**2) ** 0.5], [1, -pole], white)
        return fr.Data(1.5 * u, self.response(1.5 * u, noise) + 0.01 * sensor)


SATURATING = System(
    cheby1(2, 0.5, 0.25), lambda z: np.tanh(2 * z) + 0.1 * z, (np.array([0.2, 0.1]), np.array([1, -0.7]))
)

VERIFICATION = System(
    (np.array([0, 0.216]), np.array([1, -1.579, 0.67])),
    lambda z: 5 * z + 20 * z**2 + 50 * z**3,
    (np.array([0, 5.0]), np.array([1, -0.875])),
)
"""Eqs. 28 and 29 of Worden et al."""


def random_filter(order: int, random: np.random.Generator) -> Filter:
    """Of unit gain for white noise, with poles of radius 0.3 to 0.97 at any angle, and zeros anywhere."""
    poles: list[complex] = []
    while len(poles) < order:
        pole = random.uniform(0.3, 0.97) * np.exp(1j * np.pi * random.random() ** 2)
        is_pair = order - len(poles) > 1 and random.random() < 0.7
        poles += [pole, pole.conjugate()] if is_pair else [abs(pole) * np.sign(pole.real)]
    numerator, denominator = random.normal(size=order + 1), np.poly(poles).real
    return numerator / np.linalg.norm(lfilter(numerator, denominator, np.eye(1, 2000)[0])), denominator


def random_system(seed: int) -> tuple[System, tuple[int, int], fr.Polynomial | fr.Sigmoids]:
    """With its orders, from 1 to 3, and its kind of curve: a cubic or two sigmoids, by turns."""
    random = np.random.default_rng(seed)
    first, last = (int(order) for order in random.integers(1, 4, 2))
    a, b, c, d = random.normal(size=4)
    if seed % 2:
        curve, kind = lambda z: np.tanh((1 + abs(a)) * z + b / 2) + c * np.tanh(z + d), fr.Sigmoids(2)
    else:
        curve, kind = lambda z: z + a * z**2 / 2 + b * z**3 / 4, fr.Polynomial(3)
    return System(random_filter(first, random), curve, random_filter(last, random)), (first, last), kind
