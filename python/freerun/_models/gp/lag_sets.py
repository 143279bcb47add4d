"""The sets of lags that a fit chooses among."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._base.errors import FreerunError
from ..lagged import Lag, Lags, Training
from ..lagged.lags import LONGEST_LAG, lags_of
from ..narx.delays import likely_delays

MOST_LAGS = 300
FEWEST_ROWS = 10
# How many lags of each output and input, and how far apart. The largest is that of Worden et al. The last
# two reach far back, for a slow state that the output hides.
_SHAPES = [(2, 2, 1), (4, 4, 1), (8, 8, 1), (4, 4, 3), (16, 15, 2), (6, 8, 6), (1, 8, 4), (0, 2, 2), (0, 8, 4)]
_SHAPES += [(2, 15, 4), (1, 12, 8)]
# With few lags of an output, more samples have them all measured.
_SHAPES_FOR_GAPS = [(1, 2), (1, 8), (2, 4), (0, 8), (0, 16)]
_MOST_CHOSEN = 48


@dataclass(frozen=True)
class LagForm:
    y_lags: Lags
    u_lags: Lags
    multiplier: int | None


def lag_sets(
    form: LagForm, training: Training, fixed: Mapping[str, list[int]], threads: int | None
) -> list[tuple[Lag, ...]]:
    """The inputs in `fixed` are read at those lags, unless theirs are given by name."""
    y_lags, u_lags = form.y_lags.each(training.outputs), form.u_lags.each(training.inputs)
    delays = likely_delays(training, threads) if u_lags is None else []

    def shaped(outputs: list[int], inputs: int, step: int, is_delayed: bool = True) -> tuple[Lag, ...]:
        own = form.multiplier or 1
        each = (
            [outputs] * len(training.outputs)
            if y_lags is None
            else [[1 + own * (lag - 1) for lag in lags] for lags in y_lags]
        )
        if u_lags is None:
            firsts = [delay - step * inputs // 2 if is_delayed and delay > step * inputs else 0 for delay in delays]
            others = [[first + step * n for n in range(inputs + 1)] for first in firsts]
        else:
            others = [[own * lag for lag in lags] for lags in u_lags]
        if not isinstance(form.u_lags.stated, dict):
            others = [fixed.get(name, lags) for name, lags in zip(training.inputs, others, strict=True)]
        return lags_of(each) + lags_of(others, len(training.outputs))

    def is_modest(lags: tuple[Lag, ...]) -> bool:
        return 0 < len(lags) <= _MOST_CHOSEN and 6 * max(lag for _, lag in lags) < max(training.lengths)

    found: list[tuple[Lag, ...]] = []
    # A delay is judged by a linear model, which an even function hides it from.
    for (outputs, inputs, step), is_delayed in [*((shape, True) for shape in _SHAPES), ((8, 8, 1), False)]:
        step = form.multiplier or step
        lags = shaped([1 + step * n for n in range(outputs)], inputs, step, is_delayed)
        if lags and (not found or is_modest(lags)):
            found.append(lags)
    if not found or len(found[0]) > MOST_LAGS or max(lag for _, lag in found[0]) > LONGEST_LAG:
        raise FreerunError(
            f"A GPNARX reads from 1 to {MOST_LAGS} lagged signals, up to {LONGEST_LAG} samples back. Change the lags."
        )
    if len(_measured(found, training)) < len(found):
        # An output that is measured only every so often can be read only at multiples of that.
        stride = _stride(training)
        for outputs, inputs in _SHAPES_FOR_GAPS:
            lags = shaped([stride * (n + 1) for n in range(outputs)], inputs, form.multiplier or 1)
            found += [lags] * is_modest(lags)
    return _measured(list(dict.fromkeys(found)), training) or found[:1]


def _stride(training: Training) -> int:
    """The usual number of samples from one measurement to the next, for the output that is measured least often."""
    gaps = (np.diff(np.flatnonzero(shares)) for shares in training.shares.T)
    return max((int(np.bincount(own).argmax()) for own in gaps if len(own)), default=1)


def _measured(sets: list[tuple[Lag, ...]], training: Training) -> list[tuple[Lag, ...]]:
    """Those that the gaps in the outputs leave enough samples for."""
    counts = (training.shares > 0) & training.after(max(lag for lags in sets for _, lag in lags))[:, None]
    return [lags for lags in sets if counts[training.is_complete(lags)].sum(axis=0).min() >= FEWEST_ROWS]
