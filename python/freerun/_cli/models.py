"""What `--model` names."""

import contextlib
import inspect
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from .. import catalog
from .._base.errors import FreerunError, unknown_name
from .._data import Data
from .._models.base import Model
from .._models.registry import load
from .._workflows.identification import BLACK_BOXES


def model_file(name: str) -> str | None:
    path = name.rpartition(":")[0] if ".py:" in name else name
    return path if path.lower().endswith((".py", ".json")) else None


def model_named(name: str, records: list[Data]) -> Any:
    if path := model_file(name):
        return _from_python(path, name[len(path) + 1 :], records) if path.lower().endswith(".py") else load(path)
    makers = {re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in BLACK_BOXES} | {
        own: getattr(catalog, own) for own in catalog.__all__
    }
    for known, maker in makers.items():
        if known.replace("_", "") == name.lower().replace("-", "").replace("_", ""):
            return _made(maker, records)
    raise unknown_name("model", name, makers)


def _made(maker: Any, records: list[Data]) -> Any:
    return maker(records) if "data" in inspect.signature(maker).parameters else maker()


def _from_python(path: str, variable: str, records: list[Data]) -> Model:
    """The file is the user's own program. Its `model` is a model, or a function that gives one."""
    if not Path(path).is_file():
        raise FreerunError(f"There is no file {path!r}.")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        # What it prints is no part of the result.
        with contextlib.redirect_stdout(sys.stderr):
            names = runpy.run_path(path)
            models = [value for value in names.values() if isinstance(value, Model)]
            found = names.get(variable or "model", models[0] if len(models) == 1 and not variable else None)
            found = _made(found, records) if inspect.isfunction(found) else found
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise FreerunError(f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None
    if not isinstance(found, Model):
        raise FreerunError(
            f"{path} must set `{variable or 'model'}` to a model such as fr.ODE(...), or name one as {path}:name."
        )
    return found
