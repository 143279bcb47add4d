"""Linear state-space systems, and the ways that they are put together."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError

# In samples. The matrices are dense, and take 32 MB at this size.
_LONGEST_DELAY = 2000


class StateSpace(NamedTuple):
    a: Array
    b: Array
    c: Array
    d: Array


def from_jacobian(jacobian: Array, states: int) -> StateSpace:
    """`jacobian` has rows for the updates and the outputs, and columns for the states and the inputs."""
    return StateSpace(
        jacobian[:states, :states], jacobian[:states, states:], jacobian[states:, :states], jacobian[states:, states:]
    )


def series(first: StateSpace, then: StateSpace) -> StateSpace:
    a = np.block([[first.a, np.zeros((len(first.a), len(then.a)))], [then.b @ first.c, then.a]])
    return StateSpace(a, np.r_[first.b, then.b @ first.d], np.c_[then.d @ first.c, then.c], then.d @ first.d)


def fed_by(lines: StateSpace, system: StateSpace) -> StateSpace:
    """The two in series, with the system's own states first."""
    whole = series(lines, system)
    order = np.roll(np.arange(len(whole.a)), len(system.a))
    return StateSpace(whole.a[np.ix_(order, order)], whole.b[order], whole.c[:, order], whole.d)


def from_lags(table: Array) -> StateSpace:
    """The observer form of a difference equation, whose coefficients are shaped (lags from zero, outputs, signals)."""
    table = table[: 1 + np.flatnonzero(table.any(axis=(1, 2))).max(initial=0)]
    count = table.shape[1]
    size, direct = count * (len(table) - 1), table[0, :, count:]
    past, c = table[1:].reshape(size, table.shape[2]), np.eye(count, size)
    return StateSpace(
        np.eye(size, k=count) + past[:, :count] @ c, past[:, count:] + past[:, :count] @ direct, c, direct
    )


def delayed(lags: Sequence[tuple[int, int]], inputs: int) -> StateSpace:
    """Gives each (input, lag) from a shift register of that input."""
    depths = [max([0, *(lag for own, lag in lags if own == which)]) for which in range(inputs)]
    if max(depths) > _LONGEST_DELAY:
        raise FreerunError(
            f"A delay of {max(depths):,} samples is over the limit of {_LONGEST_DELAY:,}. Give a longer dt."
        )
    held = [(which, lag) for which, depth in enumerate(depths) for lag in range(1, depth + 1)]
    columns = {pair: place for place, pair in enumerate([*held, *((which, 0) for which in range(inputs))])}
    rows = [*(columns[which, lag - 1] for which, lag in held), *(columns[pair] for pair in lags)]
    return from_jacobian(np.eye(len(columns))[rows], len(held))


def gains_at(system: StateSpace, points: Any) -> Any:
    """C (zI - A)^-1 B + D at each complex point, shaped (points, outputs, inputs). A's Schur form makes each cheap."""
    from scipy.linalg import schur, solve_triangular

    triangle, basis = schur(system.a, output="complex")
    b, c, identity = basis.conj().T @ system.b, system.c @ basis, np.eye(len(triangle))
    return np.array([c @ solve_triangular(z * identity - triangle, b) + system.d for z in points])


def sampled(system: StateSpace, dt: float, delays: Sequence[float]) -> StateSpace:
    """Exactly, for inputs that are held between samples and arrive late by any time."""
    from scipy.linalg import expm

    states, inputs = system.b.shape

    def after(time: float) -> Array:
        return expm(time * np.r_[np.c_[system.a, system.b], np.zeros((inputs, states + inputs))])[:states]

    whole = after(dt)
    lags, b, d = list[tuple[int, int]](), list[Array](), list[Array]()
    for which, time in enumerate(delays):
        late = math.floor(time / dt + 1e-9)
        lags.append((which, late))
        b.append(whole[:, states + which])
        d.append(system.d[:, which])
        if (share := time / dt - late) > 1e-9:
            # For the first part of an interval the older sample still acts, and it is what the outputs see.
            newer = after((1 - share) * dt)[:, states + which]
            lags.append((which, late + 1))
            b[-1:], d[-1:] = [newer, b[-1] - newer], [0 * d[-1], d[-1]]
    return fed_by(delayed(lags, inputs), StateSpace(whole[:, :states], np.array(b).T, system.c, np.array(d).T))
