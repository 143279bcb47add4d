"""`Param`: a value to be estimated."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ._errors import FreerunError, finite_number, unknown_name

# A range whose ends differ by this factor or more spans decades.
_WIDE = 30


@dataclass(frozen=True)
class Param:
    """A range to estimate a value within. A plain `(low, high)` pair means `Param(low, high)`.

    Args:
        low, high: The range, which the estimate never leaves.
        guess: A value that the search tries first, beside its own.
        scale: "log" spreads the search evenly over ratios, and "linear" over differences. Left out, it
            is "log" where the ends have one sign and differ by a factor of 30 or more.
        per_record: Whether each record has a value of its own, as it has for an initial state.

    >>> import freerun as fr
    >>> fr.Param(1e-15, 1e-6, guess=1e-12).is_log
    True
    """

    low: float
    high: float
    guess: float | None = None
    scale: Literal["linear", "log"] | None = None
    per_record: bool = False

    def __post_init__(self) -> None:
        for name in ("low", "high") + (() if self.guess is None else ("guess",)):
            object.__setattr__(self, name, finite_number(getattr(self, name), name))
        object.__setattr__(self, "per_record", bool(self.per_record))
        if not 0 < self.high - self.low < np.inf:
            raise FreerunError(f"The range ({self.low:g}, {self.high:g}) must rise. To fix a value, give one number.")
        if self.guess is not None and not self.low <= self.guess <= self.high:
            raise FreerunError(f"The guess {self.guess:g} is outside the range ({self.low:g}, {self.high:g}).")
        if self.scale not in (None, "linear", "log"):
            raise unknown_name("scale", self.scale, ["linear", "log"])
        if self.scale == "log" and self.low <= 0 <= self.high:
            raise FreerunError(f"The range ({self.low:g}, {self.high:g}) includes zero, so it has no log scale.")

    @property
    def is_log(self) -> bool:
        spans_decades = 0 < _WIDE * self.low <= self.high or self.low <= _WIDE * self.high < 0
        return spans_decades if self.scale is None else self.scale == "log"


Value: TypeAlias = float | Param
"""Fixed, or estimated."""
ValueLike: TypeAlias = float | tuple[float, float] | Param


def as_value(given: Any, what: str) -> Value:
    try:
        if isinstance(given, Param):
            return given
        if isinstance(given, list | tuple) or np.ndim(given) == 1:
            if len(given) != 2:
                raise FreerunError(f"Give a number, a (low, high) pair or a Param, not {given!r}.")
            return Param(*given)
        return finite_number(given, "A fixed value")
    except FreerunError as error:
        raise FreerunError(f"{what}: {error}") from None
