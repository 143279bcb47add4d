"""Calling a user's function on traced values."""

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import FreerunError


def call_traced(function: Callable[..., Any], arguments: Sequence[Any], what: str, signature: str) -> Any:
    try:
        return function(*arguments)
    except FreerunError:
        raise
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        # NumPy reports a value that would not become a float in words of its own.
        if isinstance(error.__cause__, FreerunError):
            raise error.__cause__ from error
        raise FreerunError(
            f"{what} could not be traced: {error}. Give a function of {signature} that uses "
            "only arithmetic and NumPy's elementwise functions on them."
        ) from error
