"""`Param`: a value to be estimated."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from .errors import FreerunError, finite_number, positive_number, unknown_name

# A range whose ends differ by this factor or more spans decades.
_WIDE = 30


@dataclass(frozen=True)
class Normal:
    """A prior for `Param`, which its range cuts off."""

    mean: float
    std: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", finite_number(self.mean, "mean"))
        object.__setattr__(self, "std", positive_number(self.std, "std"))


@dataclass(frozen=True)
class LogNormal:
    """A prior for `Param`. Two times in three, the value is within `factor` times its median either way."""

    median: float
    factor: float

    def __post_init__(self) -> None:
        for name in ("median", "factor"):
            object.__setattr__(self, name, finite_number(getattr(self, name), name))
        if self.factor <= 1:
            raise FreerunError(f"factor must be above one, not {self.factor:g}.")


@dataclass(frozen=True)
class Param:
    """A range to estimate a value within. A plain `(low, high)` pair means `Param(low, high)`.

    Parameters
    ----------
    low, high
        The range, which the estimate never leaves.
    guess
        A value that the search tries first, beside its own.
    scale
        "log" spreads the search evenly over ratios, and "linear" over differences. Left out, it is "log" where the ends
        have one sign and differ by a factor of 30 or more.
    per_record
        Whether each record has a value of its own, as it has for an initial state.
    prior
        For `posterior`, an `fr.Normal` or `fr.LogNormal`, which also sets the scale. Left out, the prior is even over
        the range on its scale. A fit ignores it.

    Examples
    --------
    >>> import freerun as fr
    >>> fr.Param(1e-15, 1e-6, guess=1e-12).is_log
    True
    """

    low: float
    high: float
    guess: float | None = None
    scale: Literal["linear", "log"] | None = None
    per_record: bool = False
    prior: Normal | LogNormal | None = None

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
        if not isinstance(self.prior, Normal | LogNormal | None):
            raise FreerunError(f"prior must be an fr.Normal or an fr.LogNormal, not {self.prior!r}.")
        if self.prior and self.scale and self.is_log != (self.scale == "log"):
            raise FreerunError(f"{self.prior} does not go with a {self.scale} scale. Leave the scale out.")
        if self.prior and not self.low <= astuple(self.prior)[0] <= self.high:
            raise FreerunError(f"{self.prior} is centred outside the range ({self.low:g}, {self.high:g}).")
        if self.is_log and self.low <= 0 <= self.high:
            raise FreerunError(f"The range ({self.low:g}, {self.high:g}) includes zero, so it has no log scale.")

    @property
    def is_log(self) -> bool:
        if self.prior:
            return isinstance(self.prior, LogNormal)
        spans_decades = 0 < _WIDE * self.low <= self.high or self.low <= _WIDE * self.high < 0
        return spans_decades if self.scale is None else self.scale == "log"

    @property
    def prior_in_box(self) -> tuple[float, float] | None:
        """The prior's mean and standard deviation, where the range runs from zero to one."""
        if isinstance(self.prior, LogNormal):
            span = math.log(self.high / self.low)
            return math.log(self.prior.median / self.low) / span, math.log(self.prior.factor) / abs(span)
        span = self.high - self.low
        return ((self.prior.mean - self.low) / span, self.prior.std / span) if self.prior else None

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        prior = saved.get("prior")
        return cls(**{**saved, "prior": prior and (Normal if "mean" in prior else LogNormal)(**prior)})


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
