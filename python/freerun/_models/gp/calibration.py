"""The width of a process's bands: from sampled trajectories, checked against held-out errors."""

from collections.abc import Sequence

import numpy as np

from ..._base.arrays import Array, Mask
from ..._engine.bands import deviations
from .member import Member, averaged
from .selection import Selection

_TRAJECTORIES, _LONGEST_CALIBRATION = 64, 3000
# The fits were picked for their held-out errors, which are therefore a little small.
_MARGIN = 1.1
# An error in the function persists while the lags stay near to where they were.
_PERSISTENCE = 0.9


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


def calibrated(members: Sequence[Member], selection: Selection, held_out: Array) -> tuple[Array, Array, Array]:
    """The free run through the records, the one-step noise, and the widening that the held-out errors call for."""
    training, lead, count = selection.training, selection.lead, held_out.shape[1]
    runs, steps = training.split(selection.signals.copy()), training.split(selection.signals[:, :count].copy())
    for run, step, shares in zip(runs, steps, training.split(training.shares), strict=True):
        step[lead:] = averaged(members, run, shares > 0, lead)
        run[lead:, :count] = np.nan_to_num(averaged(members, run, np.zeros(shares.shape, bool), lead), nan=1e3).clip(
            -1e3, 1e3
        )
    errors = (np.concatenate(steps) - selection.targets)[training.after(lead)]
    sample = max(runs, key=len)[:_LONGEST_CALIBRATION]
    # A fit follows this share of the noise in its own samples.
    followed = sum(each.share * np.array([own.leverage for own in each.posteriors]) for each in members)
    noise = np.sqrt(np.nanmean(errors**2, axis=0) / np.maximum(1 - followed, 0.1)) + 1e-12
    spread = sampled_spread(members, sample, np.zeros((len(sample), count), bool), lead, noise, 0)
    misses = np.nan_to_num(np.nanquantile(np.abs(held_out - selection.targets), 0.95, axis=0), nan=2.0)
    return np.concatenate(runs)[:, :count], noise, _MARGIN * misses / (deviations(0.95) * np.median(spread, axis=0))
