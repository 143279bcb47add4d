"""What a user says of a block model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from ..._base.errors import FreerunError, whole_number
from ..lags import LONGEST_LAG
from .curves import Shape, Spline, restored_shape

HIGHEST_ORDER = 30
"""Beyond it, polynomial coefficients no longer give the roots in double precision."""

Order: TypeAlias = tuple[int, int]
"""Poles and zeros."""
OrderLike: TypeAlias = int | tuple[int, int]


@dataclass(frozen=True)
class Form:
    layout: str
    """An L for each linear block, and a C for each curve."""
    orders: list[Order] | None
    shapes: dict[int, Shape | None]
    """By place."""
    delay: int | None
    process_noise: bool

    @classmethod
    def checked(cls, layout: str, orders: Any, shapes: Sequence[Any], delay: Any, process_noise: Any) -> Self:
        if orders is not None and (not isinstance(orders, list | tuple) or len(orders) != layout.count("L")):
            raise FreerunError(f"orders needs an entry for each of the two filters, such as (3, 3), not {orders!r}.")
        placed = dict(zip((place for place, kind in enumerate(layout) if kind == "C"), shapes, strict=True))
        for place, shape in placed.items():
            if not isinstance(shape, Shape | None):
                kinds = "fr.Polynomial(), fr.Sigmoids(), fr.Spline() or fr.Curve(...)"
                raise FreerunError(f"nonlinearity must be {kinds}, not {shape!r}.")
            if place and isinstance(shape, Spline) and isinstance(shape.knots, tuple):
                raise FreerunError("After a linear block the curve's input has no set scale. Give the number of knots.")
        delay = None if delay is None else whole_number(delay, "delay", 0, LONGEST_LAG)
        return cls(layout, None if orders is None else [*map(_as_order, orders)], placed, delay, bool(process_noise))

    @property
    def has_choices(self) -> bool:
        return self.orders is None or any(shape is None or len(shape.options()) > 1 for shape in self.shapes.values())

    def describe(self) -> dict[str, Any]:
        shapes = [shape and shape.describe() for shape in self.shapes.values()]
        return {"orders": self.orders, "curves": shapes, "delay": self.delay, "process_noise": self.process_noise}

    @classmethod
    def restore(cls, layout: str, saved: Mapping[str, Any]) -> Self:
        shapes = [None if shape is None else restored_shape(shape) for shape in saved["curves"]]
        return cls.checked(layout, saved["orders"], shapes, saved["delay"], saved["process_noise"])


def _as_order(order: Any) -> Order:
    pair = order if isinstance(order, list | tuple | np.ndarray) else (order, order)
    if len(pair) != 2:
        raise FreerunError(f"An order is a whole number, or a pair (poles, zeros), not {order!r}.")
    return whole_number(pair[0], "An order", 0, HIGHEST_ORDER), whole_number(pair[1], "An order", 0, HIGHEST_ORDER)
