"""Which past samples a model reads."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from .._base.errors import FreerunError, unknown_name, whole_number

LONGEST_LAG = 2000

_OneChannel: TypeAlias = int | Sequence[int]
LagsLike: TypeAlias = _OneChannel | Sequence[_OneChannel] | Mapping[str, _OneChannel] | None


class Lag(NamedTuple):
    signal: int
    """Counting the outputs, then the inputs, then each output's one-step error."""
    lag: int

    def name(self, signals: Sequence[str]) -> str:
        return f"{signals[self.signal]}[k-{self.lag}]" if self.lag else f"{signals[self.signal]}[k]"


@dataclass(frozen=True)
class Lags:
    """The lags of one kind of signal, as they were stated."""

    what: str
    stated: Any
    """None, a list for all channels, or a list or dict of such lists."""

    @classmethod
    def of(cls, given: LagsLike, what: str, least: int) -> Self:
        def one(lags: Any) -> list[int]:
            if not _is_list(lags):
                return list(range(least, whole_number(lags, what, 0, LONGEST_LAG) + 1))
            return sorted({whole_number(lag, f"A lag in {what}", least, LONGEST_LAG) for lag in lags})

        if given is None:
            return cls(what, None)
        if isinstance(given, Mapping):
            return cls(what, {str(name): one(lags) for name, lags in given.items()})
        if not isinstance(given, numbers.Number | int) and _is_list(given) and any(map(_is_list, given)):
            return cls(what, [one(lags) for lags in given])
        return cls(what, one(given))

    def each(self, names: Sequence[str]) -> list[list[int]] | None:
        """Each channel's lags, or None if they are to be chosen."""
        stated = self.stated
        if isinstance(stated, dict):
            for name in stated.keys() - set(names):
                raise unknown_name("channel", name, names)
            if missing := [name for name in names if name not in stated]:
                raise FreerunError(f"{self.what} says nothing of {missing}. Give [] for a channel that is not used.")
            return [stated[name] for name in names]
        if stated and isinstance(stated[0], list):
            if len(stated) != len(names):
                raise FreerunError(
                    f"{self.what} has {len(stated)} lists of lags, but the data has {len(names)} such channel(s) "
                    f"{list(names)}. Give a list for each, or one for all."
                )
            return list(stated)
        return None if stated is None else [stated] * len(names)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def lags_of(each: Sequence[Sequence[int]], first: int = 0) -> tuple[Lag, ...]:
    return tuple(Lag(first + channel, lag) for channel, lags in enumerate(each) for lag in lags)
