"""How far a run may be from what will be measured."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Mask
from .._errors import FreerunError, finite_number
from .member import Member

_TRAJECTORIES = 64
# An error in the function persists while the lags stay near to where they were.
_PERSISTENCE = 0.9


class Bands(NamedTuple):
    """Each is shaped as `simulate`'s result is."""

    lower: Any
    mean: Any
    upper: Any


def deviations(level: float) -> float:
    """How many standard deviations to each side hold that share of a Gaussian."""
    if not 0 < finite_number(level, "level") < 1:
        raise FreerunError(f"level is a share between 0 and 1, such as 0.95, not {level!r}.")
    return NormalDist().inv_cdf(0.5 + level / 2)


def sampled_spread(
    members: Sequence[Member], signals: Array, is_fed: Mask, lead: int, noise: Array, seed: int
) -> Array:
    """The scatter of sampled trajectories about a run, which `signals` holds, from row `lead` on.

    Each is driven by the one-step noise and by the process's doubt along the run, and feeds them back.
    """
    from scipy.signal import lfilter

    random, mean = np.random.default_rng(seed), signals[lead:, : len(noise)]
    squares, count = np.zeros(mean.shape), 0
    for member in members:
        doubts = member.doubts(signals, lead)
        for _ in range(max(round(member.share * _TRAJECTORIES / 8), 1)):
            white, slow = random.normal(size=(2, 8, *mean.shape))
            slow[:, 0] /= (1 - _PERSISTENCE**2) ** 0.5
            slow = lfilter([(1 - _PERSISTENCE**2) ** 0.5], [1, -_PERSISTENCE], slow, axis=1)
            runs = member.disturbed(signals, is_fed, lead, noise * white + doubts * slow)
            squares, count = squares + (np.nan_to_num(runs - mean, nan=1e3).clip(-1e3, 1e3) ** 2).sum(axis=0), count + 8
    return np.sqrt(squares / count)
