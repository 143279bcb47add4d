"""Finely sampled records with their noise smoothed away, for least squares to start from.

Noise swamps the small differences between neighbouring samples, so that least squares finds a false low-order model.
Smoothing the inputs and the outputs alike leaves a linear system's coefficients as they are.
"""

from typing import NamedTuple

import numpy as np

from ... import _core
from ..._base.arrays import Array
from .equation import table
from .problem import Problem

_WIDTHS = (1.5, 4.0, 10.0, 25.0)
# A smoothing must keep this share of the outputs' variance.
_KEPT = 0.7


class Smoothed(NamedTuple):
    regression: _core.Regression
    starts: list[float]


def smoothings(problem: Problem) -> list[Smoothed]:
    """None unless the outputs move slowly."""
    training, found = problem.training, []
    for width in (width for width in _WIDTHS if 30 * width < max(training.lengths)):
        reach = int(4 * width)
        window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        signals = np.concatenate([_smoothed(part, window / window.sum()) for part in training.split(training.signals)])
        outputs = signals[:, : problem.outputs]
        if (outputs.var(axis=0) < _KEPT * training.variances).any():
            break
        is_inside = training.after(problem.library.lead + reach) & np.roll(training.after(reach), -reach)
        weights = np.sqrt(training.shares / training.variances) * is_inside[:, None]
        regression = problem.made(table(problem.library.words, signals.T, weights, True))
        found.append(Smoothed(regression, problem.starts_of(outputs)))
    return found


def _smoothed(signals: Array, window: Array) -> Array:
    padded = np.pad(signals, ((len(window) // 2,) * 2, (0, 0)), "mean", stat_length=len(window) // 4)
    return np.array([np.convolve(signal, window, "valid") for signal in padded.T]).T
