"""Named channels, and how those of a record meet a model's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError

# More channels than this, and than there are samples, is an array on its side.
_MOST_CHANNELS_IN_A_WIDE_ARRAY = 64


@dataclass(frozen=True, eq=False)
class Signals:
    """The inputs of a record, or its outputs."""

    values: Array
    """Read-only, of shape (samples, channels), with each channel contiguous."""
    names: tuple[str, ...]
    is_named: bool
    """Whether the names are the user's own."""
    is_flat: bool
    """Whether a single channel is given back in one dimension."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, values=self.values[rows])

    def with_channels(self, channels: list[Array]) -> "Signals":
        return _frozen(np.stack(channels, axis=1), self.names, self.is_named, self.is_flat)

    def as_given(self) -> Array:
        return self.values[:, 0] if self.is_flat else self.values

    def first_where(self, marked: Any) -> str | None:
        """Names the first marked cell."""
        if not marked.any():
            return None
        row, channel = np.argwhere(marked)[0]
        return f"{self.names[channel]!r} is {self.values[row, channel]} at row {row}"


def as_signals(source: Any, symbol: str) -> Signals:
    """`symbol` is "u" or "y", which also names unnamed channels."""
    if hasattr(source, "columns"):
        labels = list(source.columns)
        if len(set(labels)) < len(labels):
            raise FreerunError(f"{symbol} has repeated column names ({labels}); rename or drop one.")
        # A frame made from a bare array has numbers for labels.
        is_named = any(isinstance(label, str) for label in labels)
        source = {label: source[label] for label in labels} if is_named else np.asarray(source)
    elif isinstance(getattr(source, "name", None), str) and source.name:
        source = {source.name: source}

    if isinstance(source, Mapping):
        columns = {str(name): _as_column(column, f"{symbol}[{name!r}]") for name, column in source.items()}
        if len({len(column) for column in columns.values()}) != 1:
            lengths = {name: len(column) for name, column in columns.items()}
            raise FreerunError(f"{symbol} needs at least one channel, all of one length, but has {lengths}.")
        return _frozen(np.stack(list(columns.values()), axis=1), tuple(columns), True, len(columns) == 1)

    values = as_floats(source, symbol)
    if values.ndim not in (1, 2):
        raise FreerunError(f"{symbol} must have shape (samples,) or (samples, channels), not {values.shape}.")
    table = values[:, None] if values.ndim == 1 else values
    rows, count = table.shape
    if count > rows and (rows == 1 or count > _MOST_CHANNELS_IN_A_WIDE_ARRAY):
        raise FreerunError(
            f"{symbol} has shape {values.shape}, but each row must be one sample. Pass its transpose, {symbol}.T."
        )
    names = (symbol,) if count == 1 else tuple(f"{symbol}{channel + 1}" for channel in range(count))
    return _frozen(table, names, False, values.ndim == 1)


def as_floats(source: Any, what: str) -> Array:
    """Masked values become NaN."""
    try:
        values = np.asarray(source)
        if values.dtype.kind not in "biufO":
            raise TypeError(f"it holds values of type {values.dtype}")
        values = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise FreerunError(f"{what} must be an array of real numbers: {error}.") from None
    return np.where(source.mask, np.nan, values) if hasattr(source, "filled") else values


def _as_column(source: Any, what: str) -> Array:
    values = as_floats(source, what)
    if values.ndim == 0 or values.size != len(values):
        raise FreerunError(f"{what} must be one channel, of shape (samples,), not {values.shape}.")
    return values.ravel()


def _frozen(table: Array, names: tuple[str, ...], is_named: bool, is_flat: bool) -> Signals:
    values = np.array(table, order="F")
    values.flags.writeable = False
    return Signals(values, names, is_named, is_flat)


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
        foreign = set(given) & set(self.foreign) if is_named else set()
        for name in foreign - {*self.names, *self.aliases}:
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
