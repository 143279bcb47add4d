"""The `x`, `u` and `p` that a user's equations receive."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.errors import unknown_name
from .listing import Listing
from .value import Traced


class Variables:
    """Traced values by name: `x.level`, `x["level"]`, or all in order as `a, b = x` and `A @ x`."""

    def __init__(self, listing: Listing, kind: str, names: Sequence[str], extras: Mapping[str, str] = {}) -> None:
        """`extras` are names outside the order, each with the kind of its node."""
        self.__listing, self.__kind, self.__names = listing, kind, tuple(names)
        self.__kinds = {**extras, **dict.fromkeys(names, kind)}

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer | slice):
            return np.asarray(self)[key]
        if key not in self.__kinds:
            raise unknown_name(self.__kind.replace("param", "parameter"), key, self.__kinds)
        return Traced(self.__listing, self.__listing.add((self.__kinds[key], key)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __len__(self) -> int:
        return len(self.__names)

    def __iter__(self) -> Iterator[Traced]:
        return (self[name] for name in self.__names)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        return np.array(list(self), dtype=object)
