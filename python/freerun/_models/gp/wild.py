"""Finding the wild samples that a robust fit leaves out."""

import numpy as np

from ..._base.arrays import Array, Mask
from ..._data import Data, Records
from ..._estimation.robust import robust_spread
from ..lagged import Training
from ..narx import Linear

_WILD = 8


def without_wild(data: Records) -> Training:
    """With no weight on the samples that a robust linear model misses by far."""
    linear, training = Linear().fit(data, loss="huber", progress=False), Training.of(data)
    records = [
        Data(dict(zip(training.inputs, e.inputs, strict=True)) or None, t=np.arange(len(e)) * (training.dt or 1.0))
        for e in training.experiments
    ]
    errors = np.concatenate([run.reshape(len(run), -1) for run in linear.simulate(records)]) - training.measured
    return training.reweighted(np.where(is_wild(errors), 0.0, 1.0))


def is_wild(errors: Array) -> Mask:
    squares = np.nan_to_num(errors / robust_spread(errors)) ** 2
    # A wrong model misses whole stretches. A wild sample has neighbours that fit.
    beside = np.minimum(np.roll(squares, 3, axis=0), np.roll(squares, -3, axis=0))
    return np.asarray((squares > _WILD**2) & (beside < 0.05 * squares))
