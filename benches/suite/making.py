"""Making a problem: a model with wide ranges, and a noisy record of it at known values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import scipy.signal

import freerun as fr


class Problem(NamedTuple):
    model: fr.ODE
    data: fr.Data
    truth: Mapping[str, float] | None = None
    hold: str = "zoh"
    """The true one. The data do not state it."""
    tolerance: float = 0.01
    """How far above the best known cost still counts as finding it."""


Maker = Callable[[], Problem]


def simulated(
    model: fr.ODE,
    truth: Mapping[str, float],
    u: np.ndarray | int,
    dt: float,
    noise: float,
    hold: str = "zoh",
    colour: float = 0.0,
) -> Problem:
    """`u` is a number of samples where there is no input. `noise` is a share of each output's spread, and
    `colour` is its correlation from one sample to the next."""
    inputs, t = (None, dt * np.arange(u)) if isinstance(u, int) else (u, dt * np.arange(len(u)))
    clean = model.with_params(**truth).simulate(fr.Data(inputs, t=t, hold=hold))
    errors = scipy.signal.lfilter([1], [1, -colour], np.random.default_rng(1).normal(size=clean.shape), axis=0)
    measured = clean + noise * clean.std(axis=0) * errors / errors.std(axis=0)
    return Problem(model, fr.Data(inputs, measured, t=t), truth, hold)


def tones(samples: int, lowest: float, highest: float, seed: int = 0) -> np.ndarray:
    """Forty sines of unit total power. The frequencies are in cycles a sample."""
    random = np.random.default_rng(seed)
    phases = np.outer(np.arange(samples), random.uniform(lowest, highest, 40)) + random.random(40)
    return np.sin(2 * np.pi * phases).sum(axis=1) / np.sqrt(20)


def levels(samples: int, length: int, low: float, high: float, seed: int = 0) -> np.ndarray:
    return np.repeat(np.random.default_rng(seed).uniform(low, high, samples // length + 1), length)[:samples]
