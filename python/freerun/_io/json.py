"""Writing strict JSON, and reading it back into the dataclasses that it was written from."""

import dataclasses
import math
import re
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")


def strict_number(value: float) -> float | str:
    """JSON has no infinity, so a number that is not finite is written as text."""
    return value if math.isfinite(value) else str(value)


def restored(kind: type[T], saved: Any) -> T:
    """Raises TypeError or KeyError unless every value has the type that `kind` declares for it."""
    return typing.cast(T, _restored(kind, saved))


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


def _restored(kind: Any, saved: Any) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if saved is None else _restored(members[0], saved)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        # A field with a default may be left out, so that a format can gain one.
        given = (field for field in dataclasses.fields(kind) if field.name in saved or _is_required(field))
        return kind(**{field.name: _restored(field.type, saved[field.name]) for field in given})
    if origin is dict and isinstance(saved, dict):
        return {key: _restored(members[1], value) for key, value in saved.items()}
    if origin in (list, tuple) and isinstance(saved, list):
        return origin(_restored(members[0], value) for value in saved)
    if kind is float and type(saved) in (int, float) and math.isfinite(saved):
        return float(saved)
    if kind is not float and type(saved) is kind:
        return saved
    raise TypeError(f"{saved!r} is not of type {getattr(kind, '__name__', kind)}")


def check_texts(tree: Any) -> None:
    """Raises ValueError for a NUL or half a surrogate pair, which JSON can spell but which cannot be printed."""
    pending = [tree]
    while pending:
        if isinstance(part := pending.pop(), str) and _UNPRINTABLE.search(part):
            raise ValueError(f"{part!r:.80} is not printable text")
        pending += [*part, *part.values()] if isinstance(part, dict) else part if isinstance(part, list) else ()
