"""Checks on what a plot is given."""

from collections.abc import Sequence
from typing import TypeVar

from .._base.errors import FreerunError, unknown_name

T = TypeVar("T")


def expected(value: object, kind: type[T], source: str) -> T:
    if not isinstance(value, kind):
        raise FreerunError(f"This plot takes the {kind.__name__} that {source} gives, not this {type(value).__name__}.")
    return value


def chosen(kind: str, name: str | None, names: Sequence[str]) -> list[str]:
    """The one that was named, or else all."""
    if not names:
        raise FreerunError(f"This plot needs an {kind}, and there is none.")
    if name is not None and name not in names:
        raise unknown_name(kind, name, names)
    return list(names) if name is None else [name]
