"""Linear state-space systems, and the ways that linearisations are put together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError

_LONGEST_DELAY = 2000


class System(NamedTuple):
    a: Array
    b: Array
    c: Array
    d: Array


def from_slopes(slopes: Array, states: int) -> System:
    """`slopes` has rows for the updates and the outputs, and columns for the states and the inputs."""
    return System(
        slopes[:states, :states], slopes[:states, states:], slopes[states:, :states], slopes[states:, states:]
    )


def gain(matrix: Array) -> System:
    return from_slopes(matrix, 0)


def series(first: System, *rest: System) -> System:
    for then in rest:
        a = np.block([[first.a, np.zeros((len(first.a), len(then.a)))], [then.b @ first.c, then.a]])
        first = System(a, np.r_[first.b, then.b @ first.d], np.c_[then.d @ first.c, then.c], then.d @ first.d)
    return first


def stacked(systems: Sequence[System]) -> System:
    """They share their inputs, and their outputs come one after another."""
    from scipy.linalg import block_diag

    a, b, c, d = zip(*systems, strict=True)
    return System(block_diag(*a), np.vstack(b), block_diag(*c), np.vstack(d))


def from_lags(table: Array) -> System:
    """The observer form of a difference equation, whose coefficients are shaped (lags from zero, outputs, signals)."""
    table = table[: 1 + np.flatnonzero(table.any(axis=(1, 2))).max(initial=0)]
    count = table.shape[1]
    size, direct = count * (len(table) - 1), table[0, :, count:]
    past, c = table[1:].reshape(size, table.shape[2]), np.eye(count, size)
    return System(np.eye(size, k=count) + past[:, :count] @ c, past[:, count:] + past[:, :count] @ direct, c, direct)


def delay(samples: int, inputs: int = 1, which: int = 0) -> System:
    """Gives one of some inputs that many samples late."""
    if samples > _LONGEST_DELAY:
        raise FreerunError(f"A delay of {samples:,} samples is over the limit of {_LONGEST_DELAY:,}. Give a longer dt.")
    table = np.zeros((samples + 1, 1, 1 + inputs))
    table[samples, 0, 1 + which] = 1
    return from_lags(table)


def sampled(system: System, dt: float, delays: Sequence[float]) -> System:
    """Exactly, for inputs that are held between samples and arrive late by any time."""
    from scipy.linalg import expm

    states, inputs = system.b.shape

    def after(time: float) -> Array:
        return expm(time * np.r_[np.c_[system.a, system.b], np.zeros((inputs, states + inputs))])[:states]

    whole, lines, b, d = after(dt), list[System](), list[Array](), list[Array]()
    for which, time in enumerate(delays):
        late = math.floor(time / dt + 1e-9)
        lines.append(delay(late, inputs, which))
        b.append(whole[:, states + which])
        d.append(system.d[:, which])
        if (share := time / dt - late) > 1e-9:
            # For the first part of an interval the older sample still acts, and it is what the outputs see.
            newer = after((1 - share) * dt)[:, states + which]
            lines[-1] = series(lines[-1], stacked([delay(0), delay(1)]))
            b[-1:], d[-1:] = [newer, b[-1] - newer], [0 * d[-1], d[-1]]
    held = series(stacked(lines), System(whole[:, :states], np.array(b).T, system.c, np.array(d).T))
    # The model's own states come first.
    order = np.roll(np.arange(len(held.a)), states)
    return System(held.a[np.ix_(order, order)], held.b[order], held.c[:, order], held.d)
