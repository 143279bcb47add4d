"""What freerun raises and warns of, and the checks that many arguments share."""

import difflib
import math
import numbers
import os
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class FreerunError(ValueError):
    """Bad input. The message names the value, where it is, and what to do."""


class FreerunWarning(UserWarning):
    """A result was returned, but should not be taken on trust."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a search. `best` is its result so far, or None if nothing had been evaluated."""

    def __init__(self, best: Any) -> None:
        super().__init__("the best result so far is this exception's .best (at a prompt: sys.last_value.best)")
        self.best = best


_IS_MUTED = ContextVar("is_muted", default=False)


@contextmanager
def muted() -> Iterator[None]:
    """For fits that the user will not see. Unlike a filter on warnings, it leaves other threads alone."""
    token = _IS_MUTED.set(True)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    """Warns at the user's own line, however deep the call."""
    import inspect

    if _IS_MUTED.get():
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FreerunWarning, stacklevel=level)


def unknown_name(kind: str, name: object, known: Collection[str]) -> FreerunError:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = ", ".join(known) or "none"
    return FreerunError(f"There is no {kind} called {name!r} (there are: {choices}).{hint}")


def finite_number(value: object, what: str) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise FreerunError(f"{what} must be a finite number, not {value!r}.")
    return float(value)


def positive_number(value: object, what: str) -> float:
    if (number := finite_number(value, what)) <= 0:
        raise FreerunError(f"{what} must be above zero, not {value!r}.")
    return number


def whole_number(value: object, what: str, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise FreerunError(f"{what} must be a whole number {span}, not {value!r}.")
    return int(value)
