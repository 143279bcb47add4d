"""How far a run may be from what will be measured."""

from statistics import NormalDist
from typing import Any, NamedTuple

from .._base.errors import FreerunError, finite_number


class Bands(NamedTuple):
    """Each is shaped as `simulate`'s result is."""

    lower: Any
    mean: Any
    upper: Any


def deviations(level: float) -> float:
    """How many standard deviations to each side hold that share of a Gaussian."""
    if not 0 < finite_number(level, "level") < 1:
        raise FreerunError(f"level is a share between 0 and 1, such as 0.95, not {level!r}.")
    return NormalDist().inv_cdf(0.5 + level / 2)
