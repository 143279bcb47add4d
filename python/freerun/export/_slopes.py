"""The slopes of a graph at a point, where it has any."""

import itertools
from collections.abc import Sequence

import numpy as np

from .. import _core
from .._base.arrays import Array, Mask
from .._base.errors import FreerunError


def is_affine(equations: _core.Equations, parameters: int) -> bool:
    """Whether it has the same slopes everywhere. Limits count against that."""
    moves: list[bool] = []
    for kind, detail in equations.stepped("discrete")[0][0]:
        if kind in ("number", "variable"):
            moves.append(kind == "variable" and detail >= parameters)
            continue
        own = [moves[argument] for argument in detail]
        is_scaled = (kind == "mul" and not all(own)) or (kind == "div" and not own[1])
        if any(own) and not (kind in ("add", "sub", "neg") or is_scaled or (kind == "select" and not own[0])):
            return False
        moves.append(any(own))
    return True


def checked_slopes(
    equations: _core.Equations, parameters: Sequence[float], point: Array, sizes: Array, names: Sequence[str]
) -> Array:
    """Refuses a jump, a corner or an infinite slope. `sizes` says how far each variable usually moves, if known."""
    slopes = np.array(equations.slopes_at([*parameters, *point]))

    if is_affine(equations, len(parameters)) and np.isfinite(slopes).all():
        return slopes
    here = np.array(equations.values_at([*parameters, *point]))
    rounding = 1e-12 * (np.abs(here) + np.abs(slopes) @ np.abs(point))

    def miss(column: int, step: float) -> Array:
        there = equations.values_at([*parameters, *(point + step * (np.arange(len(point)) == column))])
        return np.abs((there - here) / step - slopes[:, column])

    def closes_in(column: int, step: float, noise: Array | float) -> Mask:
        """A secant closes in on a true slope as it narrows."""
        return miss(column, step / 64) <= miss(column, step) / 2 + 1e-4 * np.abs(slopes[:, column]) + noise

    for (column, name), side in itertools.product(enumerate(names), (1, -1)):
        width = 1e-5 * (max(sizes[column], abs(point[column])) or 1.0)
        is_smooth = closes_in(column, side * width, 64 * rounding / width)
        # A curve can be smooth on a scale far below the usual size of its variable.
        for finer in (1e-4 * width, 1e-8 * width):
            is_smooth |= miss(column, side * finer) < 1e-4 * np.abs(slopes[:, column])
        if not is_smooth.all():
            raise FreerunError(
                f"The equations jump, bend sharply or have no finite slope at {name!r} = {point[column]:.6g}, so they "
                "have no linearisation there. Give another level= or, for a white box, state=."
            )
    return slopes
