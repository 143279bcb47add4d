"""The sets of lags that a fit chooses among."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._base.errors import FreerunError
from ..._estimation.training import Training
from ..lags import LONGEST_LAG, Lag, Lags, lags_of

_MOST_CHOSEN = 48  # Each lag has a length scale to fit, and a few hundred samples cannot settle many more.
_MOST_STATED = 300  # One for every two samples that those are fitted to.
FEWEST_ROWS = 10
"""Two for each held-out block."""
_SHAPES = [(2, 2, 1), (4, 4, 1), (4, 4, 3), (16, 15, 2), (6, 8, 6), (2, 15, 4)]
"""Each output's number of lags, each input's number beyond the first, and the step between lags.

The fourth is that of Worden et al., and the last two are for slow plants.
Without any one of them, some simulated plant's error rose by a quarter or more.
Sets with no past outputs, or with lags up to 96, gained nothing.
"""
_UNDELAYED_SHAPE = (8, 8, 1)  # The dead time is judged by a linear model, which an inverse response can mislead.
_SHAPES_FOR_GAPS = [(1, 2), (1, 8), (0, 16)]  # With few lags of an output, more samples have them all measured.


@dataclass(frozen=True)
class LagForm:
    y_lags: Lags
    u_lags: Lags
    multiplier: int | None


def lag_sets(
    form: LagForm, training: Training, fixed: Mapping[str, list[int]], delays: Sequence[int]
) -> list[tuple[Lag, ...]]:
    """The inputs in `fixed` are read at those lags, unless theirs are given by name. `delays` are their dead times."""
    y_lags = form.y_lags.each(training.outputs)
    u_lags = form.u_lags.each(training.inputs)
    multiplier = form.multiplier or 1

    def shaped(outputs: int, inputs: int, step: int, delays: Sequence[int], stride: int = 0) -> tuple[Lag, ...]:
        step = form.multiplier or step
        if y_lags is not None:
            of_outputs = [[1 + multiplier * (lag - 1) for lag in lags] for lags in y_lags]
        elif stride:
            of_outputs = [[stride * (n + 1) for n in range(outputs)]] * len(training.outputs)
        else:
            of_outputs = [[1 + step * n for n in range(outputs)]] * len(training.outputs)
        if u_lags is not None:
            of_inputs = [[multiplier * lag for lag in lags] for lags in u_lags]
        else:
            # Lags that would not reach the dead time are centred on it.
            firsts = [delay - step * inputs // 2 if delay > step * inputs else 0 for delay in delays]
            of_inputs = [[first + step * n for n in range(inputs + 1)] for first in firsts]
        if not isinstance(form.u_lags.stated, dict):
            of_inputs = [fixed.get(name, lags) for name, lags in zip(training.inputs, of_inputs, strict=True)]
        return lags_of(of_outputs) + lags_of(of_inputs, len(training.outputs))

    def is_modest(lags: tuple[Lag, ...]) -> bool:
        # The history that a run starts from must be shorter than one of the five held-out blocks.
        return 0 < len(lags) <= _MOST_CHOSEN and 6 * longest_lag([lags]) < max(training.lengths)

    smallest, *others = (shaped(*shape, delays) for shape in _SHAPES)
    if not 0 < len(smallest) <= _MOST_STATED or longest_lag([smallest]) > LONGEST_LAG:
        limits = f"from 1 to {_MOST_STATED} lagged signals, up to {LONGEST_LAG} samples back"
        raise FreerunError(f"A GPNARX reads {limits}. Change the lags.")
    others.append(shaped(*_UNDELAYED_SHAPE, [0] * len(delays)))
    found = [smallest, *filter(is_modest, others)]
    if len(_measured(found, training)) < len(found):
        # An output that is measured only every so often can be read only at multiples of that.
        stride = _stride(training)
        found += filter(is_modest, (shaped(*shape, 1, delays, stride) for shape in _SHAPES_FOR_GAPS))
    return _measured(list(dict.fromkeys(found)), training) or [smallest]


def longest_lag(sets: Sequence[tuple[Lag, ...]]) -> int:
    return max(lag for lags in sets for _, lag in lags)


def _stride(training: Training) -> int:
    """The usual number of samples from one measurement to the next, for the output that is measured least often."""
    gaps = (np.diff(np.flatnonzero(shares)) for shares in training.shares.T)
    return max((int(np.bincount(own).argmax()) for own in gaps if len(own)), default=1)


def _measured(sets: list[tuple[Lag, ...]], training: Training) -> list[tuple[Lag, ...]]:
    """Those that the gaps in the outputs leave enough samples for."""
    counts = (training.shares > 0) & training.after(longest_lag(sets))[:, None]
    return [lags for lags in sets if counts[training.is_complete(lags)].sum(axis=0).min() >= FEWEST_ROWS]
