"""A model file's strict JSON, and reading it back into the dataclasses that it was written from."""

import contextlib
import dataclasses
import json
import math
import os
import re
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from .. import _core
from .._base.errors import FreerunError
from .files import PathLike, write_atomically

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


@dataclass(frozen=True)
class Source:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """Each is a column's name, or its position as digits."""
    time: str | None
    dt: float | None
    """As stated, where there is no column of times."""
    formats: dict[str, str] = field(default_factory=dict)
    """The format options without which such a file would be misread in silence."""


FORMAT, VERSION = "freerun-model", 2
LARGEST_FILE = 250_000_000
_SIZE_LIMIT = f"A model file holds up to {LARGEST_FILE // 10**6} MB."


def as_text(description: dict[str, Any]) -> str:
    whole = {"format": FORMAT, "version": VERSION, "freerun": _core.__version__} | description
    return (
        "{\n  " + ",\n  ".join(f"{json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in whole.items()) + "\n}"
    )


def write(path: PathLike, text: str) -> None:
    content = (text + "\n").encode()
    if len(content) > LARGEST_FILE:
        raise FreerunError(f"The model is too large to save. {_SIZE_LIMIT} Pickle it instead.")
    write_atomically(path, content)


def read(path: PathLike, restore: Callable[[dict[str, Any]], T]) -> T:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FreerunError(f"load takes the path of a model file, not {path!r:.80}.")
    try:
        with open(path, "rb") as file:
            # A pipe has no size to ask for.
            pieces = list(islice(iter(partial(file.read, 10**6), b""), LARGEST_FILE // 10**6 + 1))
        if sum(map(len, pieces)) > LARGEST_FILE:
            raise FreerunError(f"It is too large. {_SIZE_LIMIT}")
        description = parsed(b"".join(pieces))
        with as_damage():
            check_texts(description)
        return restore(description)
    except OSError as error:
        raise FreerunError(f"Cannot read {os.fspath(path)!r}: {error.strerror}.") from error
    except FreerunError as error:
        raise FreerunError(f"Cannot load {os.fspath(path)!r}. {error}") from None


def parsed(text: str | bytes) -> dict[str, Any]:
    try:
        description = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FreerunError(f"It is cut short, or is not JSON: {error}.") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise FreerunError("It is not a freerun model file.")
    if description.get("version") not in range(1, VERSION + 1):
        raise FreerunError(
            f"It has format version {description.get('version')!r}, and this freerun reads up to {VERSION}. "
            "Upgrade freerun."
        )
    return description


@contextlib.contextmanager
def as_damage() -> Iterator[None]:
    try:
        yield
    except FreerunError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise FreerunError(f"It is damaged ({type(error).__name__}: {error!s:.200}).") from None
