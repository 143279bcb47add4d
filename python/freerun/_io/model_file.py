"""A model's description as versioned JSON, and that as a file. docs/model-files.md gives the format."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from .. import _core
from .._base.errors import FreerunError
from .files import PathLike, write_atomically
from .json import check_texts

T = TypeVar("T")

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
