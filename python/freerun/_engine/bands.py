"""Predictions, and how far a run or a prediction may be from what will be measured."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, finite_number
from .._data.experiment import Experiment
from .kalman import predictions
from .run import FreeRun, as_started, run_from
from .stepping import checked_to_simulate
from .system import System

# They give each standard deviation to within about a tenth.
_DRAWS = 64
# The share of each draw that is taken, since a whole one could leave a curved ridge or be unstable. Across a switch it
# has to be large enough that a change in the step on which the switch falls does not pass for the draw's effect.
_SHARE, _SHARE_ACROSS_SWITCHES = 1e-3, 0.03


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


def spread_of(system: System, experiment: Experiment, run: FreeRun | None, mean: Array, seed: int) -> Array:
    """The standard deviation of the measurements about `mean`, which is a free run's or else one step ahead.

    By the delta method, along random draws of the errors in the estimates and in the start, plus the residual's own.
    """
    if system.spread:
        return system.spread(system, experiment, run, mean, seed)
    assert system.training
    squares, counts = np.zeros(mean.shape), np.zeros(mean.shape)
    if system.covariance:
        names, factor = system.covariance()
        random, graph = np.random.default_rng(seed), system.graph
        share = _SHARE if graph.is_discrete and not system.simulator.switches else _SHARE_ACROSS_SWITCHES
        values, setup, centre = run.start.values if run else system.values, system.setup, mean
        if run:
            # One step for every draw, so that a change of step does not pass for a draw's effect.
            setup = checked_to_simulate(system.simulator, [as_started(run.experiment, run.start)], setup, values).setup
            centre = run_from(system, run.experiment, run.start, setup=setup).outputs
        for _ in range(_DRAWS):
            moved = dict(values)
            for name, change in zip(names, share * factor @ random.normal(size=factor.shape[1]), strict=True):
                moved[name] = min(max(moved[name] + change, graph.free[name].low), graph.free[name].high)
            if run:
                start = run.start._replace(values=moved)
                if start.sensitivity:
                    start = start._replace(values=start.sensitivity(moved, share * random.normal(size=len(values))))
                other = run_from(system, run.experiment, start, setup=setup).outputs
            else:
                other = predictions(replace(system, values=moved), experiment, 1)
            with np.errstate(all="ignore"):
                gaps = ((other - centre) / share) ** 2
            # A draw can cross a limit that the estimate only just keeps to, such as that of stability.
            squares += np.where(np.isfinite(gaps), gaps, 0)
            counts += np.isfinite(gaps)
    return np.sqrt(squares / np.maximum(counts, 1) + np.square(system.training.errors))
