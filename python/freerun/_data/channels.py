"""Matching a record's channels to a model's: by name where the names agree, otherwise by position."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from .._base.errors import FreerunError
from .signals import Signals


@dataclass(frozen=True)
class Ports:
    """A model's inputs, or its outputs."""

    kind: str
    names: tuple[str, ...]
    aliases: tuple[str, ...] = ()
    """What the training data called them, so that those columns are known again in any order."""
    foreign: tuple[str, ...] = ()
    """The names of the model's other signals, which a column of this kind should not have."""

    def columns(self, signals: Signals | None) -> list[int]:
        """Where each port's channel is among `signals`."""
        given = signals.names if signals else ()
        if given == self.names and not self.aliases:
            return list(range(len(given)))
        is_named = signals is not None and signals.is_named
        vocabularies = [names for names in (self.names, self.aliases) if names] if is_named else []
        for names in vocabularies:
            if set(names) <= set(given):
                return [given.index(name) for name in names]

        if len(given) != len(self.names):
            raise FreerunError(
                f"The model has {len(self.names)} {self.kind}(s) {list(self.names)}, but the data has "
                f"{len(given)} {list(given)}. Give one column for each, or name the columns as the model does."
            )
        for name in set(given) & set(self.foreign) - {*self.names, *self.aliases} if is_named else ():
            raise FreerunError(
                f"The data gives {name!r} as an {self.kind}, but the model's {self.kind}s are {list(self.names)} and "
                f"{name!r} is another of its signals. Check which column is which, or rename it."
            )
        for names in vocabularies:
            plain = [folded(name) for name in names]
            for place, name in enumerate(given):
                if folded(name) in plain and plain[place] != folded(name):
                    raise FreerunError(
                        f"The data's {self.kind}s {list(given)} only partly match {list(names)}, and by "
                        f"position {name!r} would be taken for {names[place]!r}. Rename or reorder the columns."
                    )
        return list(range(len(given)))

    def remembering(self, records: Iterable[Signals | None]) -> Self:
        """With the names of the first record that has any."""
        for signals in records:
            if signals is not None and signals.is_named:
                return replace(self, aliases=tuple(signals.names[column] for column in self.columns(signals)))
        return self


def folded(name: str) -> str:
    return name.strip().casefold()
