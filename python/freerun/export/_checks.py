"""What every export checks first."""

import importlib
from typing import Any

from .._base.errors import FreerunError, positive_number
from .._data.timing import _DRIFT
from .._models.base import Model
from .._models.greybox import GreyBox
from .._models.whitebox.model import WhiteBox


def as_model(model: Any) -> Model:
    """A grey box whose black part was left out is its white box."""
    if not isinstance(model, Model):
        raise FreerunError(
            f"Only a model can be exported, not a {type(model).__name__}. "
            "Read a file with fr.load, and take a ranking's .best."
        )
    if isinstance(model, GreyBox) and model._fitted and not model._corrections:
        return model._white
    return model


def is_continuous(model: Model) -> bool:
    return isinstance(model, WhiteBox) and not model._graph.is_discrete


def sample_time(model: Model, dt: float | None) -> float | None:
    """The one asked for, which only a differential equation can change, or else the model's."""
    own = model._dt
    if dt is None:
        return own
    dt = positive_number(dt, "dt")
    if own and not is_continuous(model) and abs(dt - own) > _DRIFT * own:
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
