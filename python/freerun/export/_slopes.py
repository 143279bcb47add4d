"""The slopes of a graph at a point, where it has any."""

from collections.abc import Sequence

import numpy as np

from .. import _core
from .._arrays import Array
from .._errors import FreerunError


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

    def values(at: Array) -> Array:
        return np.array(equations.values_at([*parameters, *at]))

    with np.errstate(all="ignore"):
        here = values(point)
        rounding = 1e-12 * (np.abs(here) + np.abs(slopes) @ np.abs(point))
        for column, name in enumerate(names):
            width = 1e-5 * (max(sizes[column], abs(point[column])) or 1.0)
            for side in (width, -width):
                # A secant closes in on a true slope as it narrows.
                wide, narrow = (
                    np.abs((values(point + step * (np.arange(len(point)) == column)) - here) / step - slopes[:, column])
                    for step in (side, side / 64)
                )
                allowed = wide / 2 + 1e-4 * np.abs(slopes[:, column]) + 64 * rounding / width
                if not (narrow <= allowed).all():
                    raise FreerunError(
                        f"The equations jump, bend sharply or have no finite slope at {name!r} = {point[column]:.6g}, "
                        "so they have no linearisation there. Choose another operating point with level=."
                    )
    return slopes
