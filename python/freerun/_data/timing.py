"""Whether a record's times suit a model."""

from dataclasses import replace

import numpy as np

from .._base.errors import FreerunError
from .clock import from_interval
from .experiment import Experiment

# How far a discrete model's intervals may stray: singly, as a logger's do, and on average.
_JITTER, DRIFT = 0.1, 0.01


def timed_for_ode(experiment: Experiment, fitted_dt: float | None) -> Experiment:
    """A record with no times is taken to be sampled as the training data were."""
    if experiment.clock.is_stated:
        return experiment
    if fitted_dt is None:
        raise FreerunError("A differential equation needs the sample times. Give the Data dt= or t=.")
    return replace(experiment, clock=from_interval(fitted_dt * experiment.clock.stride, len(experiment)))


def discrete_interval(experiment: Experiment, expected: float | None) -> float | None:
    """The record's sample time, which must be steady, and `expected` if there is one."""
    clock = experiment.clock
    interval = clock.dt
    if interval is None and clock.stamps is not None and len(experiment) > 1:
        intervals = np.diff(clock.stamps)
        usual = np.median(intervals)
        if len(stray := np.flatnonzero(np.abs(intervals - usual) > _JITTER * usual)):
            raise FreerunError(
                f"A discrete model needs even samples (within {_JITTER:.0%}), but row {stray[0] + 1} comes "
                f"{intervals[stray[0]]:g} after the last, where {usual:g} is usual. Resample the record, or split it."
            )
        interval = float(intervals.mean())
    if interval and expected and abs(interval - expected) > DRIFT * expected:
        raise FreerunError(
            f"This discrete model steps by {expected:g}, but the record's sample time is {interval:g}. Resample it."
        )
    return interval or expected
