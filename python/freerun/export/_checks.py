"""What every export checks first."""

import importlib
from typing import Any

from .._base.errors import FreerunError, positive_number
from .._data.experiment import DRIFT
from .._engine.system import System


def sample_time(system: System, dt: float | None) -> float | None:
    """The one asked for, which only a differential equation can change, or else the system's."""
    own = system.dt
    if dt is None:
        return own
    dt = positive_number(dt, "dt")
    if own and system.needs_even_samples and abs(dt - own) > DRIFT * own:
        raise FreerunError(f"This discrete model steps by {own:g}, not {dt:g}. Fit it to a resampled record.")
    return dt


def optional(package: str, function: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise FreerunError(f"{function} needs the package {package}. Run: pip install {package}") from error


def escaped(text: str) -> str:
    """With each character that cannot be shown, such as a newline, written as Python would."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
